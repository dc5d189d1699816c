"""SAELens's layout of a dictionary: cfg.json beside sae_weights.safetensors."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.features.options import HOOK_NAMES, parsed_site
from workbench.core.model.dictionary import Dictionary
from workbench.core.model.quality import Quality
from workbench.core.model.tensor_files import write_tensors
from workbench.core.storage import FORMAT_VERSION, check_version, write_json

CFG, SAE_LENS_WEIGHTS = "cfg.json", "sae_weights.safetensors"
_NORMALIZATIONS = {"none": "none", "layer_norm": "standardized", "constant_norm_rescale": "rescaled"}
_ARCHITECTURES = {
    "standard",
    "topk",
    "jumprelu",
    *(f"{x}{y}transcoder" for x in ("", "topk_", "jumprelu_") for y in ("", "skip_")),
}


def _hook_name(site: str, normed: bool = False) -> str:
    _, layer, name = site.split(".", 2)
    return f"blocks.{layer}.{HOOK_NAMES[name][normed]}"


def write_sae_lens(dictionary: Dictionary, folder: Path) -> None:
    own, is_transcoder = dictionary, dictionary.reads != dictionary.writes
    activation = "topk" if own.k else "jumprelu" * (own.threshold is not None)
    kind = "_".join(filter(None, [activation, "skip" * (own.skip is not None), "transcoder" * is_transcoder]))
    tensors = {"W_enc": own.encoder.T, "b_enc": own.encoder_bias, "W_dec": own.decoder, "b_dec": own.decoder_bias}
    tensors |= {name: x for name, x in (("threshold", own.threshold), ("W_skip", own.skip)) if x is not None}
    ours = {name: getattr(own, name) for name in ("scaling", "fingerprint", "precision")}
    metadata = {
        "sae_lens_version": "6.0.0",  # of the layout. Without it, SAELens reads the file as an older one.
        "model_name": Path(own.model_name).name if Path(own.model_name).is_absolute() else own.model_name,
        "hook_name": _hook_name(own.reads, own.scaling.endswith("-normed")),
        **({"hook_name_out": _hook_name(own.writes)} if is_transcoder else {}),
        **({"model_from_pretrained_kwargs": {"center_writing_weights": True}} if own.scaling == "centred" else {}),
        "context_size": own.context or None,
        "prepend_bos": False,
        "lm_workbench": {"format_version": FORMAT_VERSION, **ours, "quality": own.quality and asdict(own.quality)},
    }
    config = {
        "architecture": kind or "standard",
        "d_in": own.encoder.shape[1],
        "d_sae": own.size,
        **({"d_out": own.decoder.shape[1]} if is_transcoder else {}),
        **({"k": own.k} if own.k else {}),
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": False,
        "normalize_activations": next((x for x, y in _NORMALIZATIONS.items() if y == own.scaling), "none"),
        "reshape_activations": "hook_z" if own.reads.endswith("attn.z") else "none",
        "metadata": metadata,
    }
    write_tensors(folder / SAE_LENS_WEIGHTS, tensors)
    write_json(folder / CFG, config)


def from_sae_lens(config: dict[str, Any], tensors: dict[str, Tensor], site: str) -> tuple[Dictionary, bool]:
    """The dictionary, and whether the file says how its input is scaled. What is used is taken out of both."""
    config |= config.pop("metadata", None) or {}  # before version 6, all was on one level

    def take(*names: str, default: Any = None) -> Any:
        return next((x for x in [config.pop(name, None) for name in names] if x is not None), default)

    activation, arguments = take("activation_fn_str", "activation_fn", default="relu"), take("activation_fn_kwargs")
    kind, k = take("architecture", default="standard"), take("k") or (arguments or {}).get("k", 0)
    normalization = take("normalize_activations") or "none"
    if kind not in _ARCHITECTURES or activation not in ("relu", "topk") or (arguments or {}).get("signed"):
        raise WorkbenchError(
            f"It is a {kind} dictionary with {activation}. ReLU, top-k and JumpReLU ones can be opened."
        )
    if normalization not in _NORMALIZATIONS:
        raise WorkbenchError(f"Its scaling, {normalization}, is not in its weights. Fold it in with SAELens first.")
    if take("hook_head_index", "hook_point_head_index") is not None:
        raise WorkbenchError("It reads a single head, and a dictionary here reads all of a layer's.")
    hook, hook_out = take("hook_name", "hook_point", default=site), take("hook_name_out")
    if not hook:
        raise WorkbenchError("It does not say which site it reads. Give the site.")
    reads = writes = parsed_site(hook)
    if "transcoder" in kind:
        writes = parsed_site(hook_out) if hook_out else f"blocks.{reads.split('.')[1]}.mlp.out"
        reads = reads if hook != site else writes.replace(".out", ".in")

    encoder, bias, decoder, decoder_bias = (tensors.pop(name) for name in ("W_enc", "b_enc", "W_dec", "b_dec"))
    if take("apply_b_dec_to_input", default=reads == writes):
        bias = bias - decoder_bias @ encoder
    if take("rescale_acts_by_decoder_norm"):
        norms = decoder.norm(dim=1)
        encoder, bias, decoder = encoder * norms, bias * norms, decoder / norms.clamp(min=1e-30)[:, None]
    for name in ("scaling_factor", "finetuning_scaling_factor"):
        decoder = decoder * tensors.pop(name)[:, None] if name in tensors else decoder
    centred = (take("model_from_pretrained_kwargs") or {}).get("center_writing_weights")
    scaling = _NORMALIZATIONS[normalization] if normalization != "none" or not centred else "centred"
    if ours := take("lm_workbench", default={}):
        check_version(ours, Path(CFG))
    take("d_in", "d_sae", "d_out", "dtype", "device", "reshape_activations", "sae_lens_version")  # the tensors tell
    dictionary = Dictionary(
        reads=reads,
        writes=writes,
        encoder=encoder.T.contiguous(),
        encoder_bias=bias,
        decoder=decoder,
        decoder_bias=decoder_bias,
        k=k if "topk" in kind or activation == "topk" else 0,
        threshold=tensors.pop("threshold", None),
        skip=tensors.pop("W_skip", None),
        scaling=ours.get("scaling", scaling),
        context=int(take("context_size", default=0)),
        model_name=str(take("model_name", default="")),
        fingerprint=str(ours.get("fingerprint", "")),
        precision=str(ours.get("precision", "")),
        quality=Quality(**ours["quality"]) if ours.get("quality") else None,
    )
    return dictionary, bool(ours) or centred is not None or normalization != "none"
