"""A family's config.json to ModelConfig, and back."""

import re
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig, RopeScaling
from workbench.core.model.families import FAMILIES, Family

_ACTIVATIONS = {  # theirs: ours; the first name of each is the one written
    "gelu": "gelu",
    "relu": "relu",
    "relu2": "relu_squared",
    "silu": "silu",
    "swish": "silu",
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu_tanh"),
}
# Checkpoints carry all kinds of notes. An unknown key is refused if it is switched on and speaks of the maths.
_MATHS = re.compile(
    "attn|attention|rope|rotary|alibi|position|norm|scal|multiplier|window|bias|logit|cap|clip|expert|moe"
    "|quant|resid|act|emb|layer|head|mlp|hidden|qk|kv|parallel|auto_map"
)
_HARMLESS = re.compile(
    r"^_|^summary_|drop|_version$|^transformers\.js|^(reorder_and_upcast_attn|attn_implementation"
    "|output_attentions|output_hidden_states|sliding_window|max_window_layers)$"
)
_LLAMA3_KEYS = {
    "factor": "factor",
    "original_context": "original_max_position_embeddings",
    "low_freq_factor": "low_freq_factor",
    "high_freq_factor": "high_freq_factor",
}


def read_hub_config(stored: dict[str, Any]) -> tuple[Family, ModelConfig]:
    family = FAMILIES.get(str(stored.get("model_type")))
    if family is None:
        raise WorkbenchError(
            f"The architecture {stored.get('model_type')!r} is not supported. "
            "LM Workbench opens GPT-2, GPT-J, GPT-NeoX (Pythia), Llama (SmolLM2), Qwen2 and Qwen3."
        )
    unread = dict(stored)
    values = {ours: stored.get(theirs, default) for ours, (theirs, default) in family.settings.items()}
    for theirs, _ in family.settings.values():
        unread.pop(theirs, None)
    if "rotary_base" in values:
        scaling, parameters = unread.pop("rope_scaling", None), unread.pop("rope_parameters", None)
        rope = dict(scaling or parameters or {})
        values["rotary_base"] = rope.pop("rope_theta", values["rotary_base"])
        if "rotary_fraction" in values:
            values["rotary_fraction"] = rope.pop("partial_rotary_factor", values["rotary_fraction"])
        values["rope_scaling"] = _read_scaling(rope)
        for ours, alias in (("rotary_base", "rope_theta"), ("rotary_fraction", "partial_rotary_factor")):
            if unread.get(alias) == values.get(ours):  # transformers 4 saved Pythia's under two names
                unread.pop(alias, None)
    _refuse_unfollowed(unread, family)

    for ours in ("vocab_size", "layers", "width", "heads"):
        if not (isinstance(values[ours], int) and values[ours] > 0):
            raise WorkbenchError(f"config.json needs a positive number for {family.settings[ours][0]}.")
    if str(values["activation"]) not in _ACTIVATIONS:
        raise WorkbenchError(f"The activation {values['activation']!r} in config.json is not supported.")
    values["activation"] = _ACTIVATIONS[values["activation"]]
    values["kv_heads"] = values.get("kv_heads") or values["heads"]
    values["head_width"] = values.get("head_width") or values["width"] // values["heads"]
    values["mlp_width"] = values["mlp_width"] or 4 * values["width"]
    if rotary_width := values.pop("rotary_width", None):
        values["rotary_fraction"] = rotary_width / values["head_width"]
    return family, ModelConfig(**values, **family.design)


def _read_scaling(rope: dict[str, Any]) -> RopeScaling | None:
    kind = rope.get("rope_type", rope.get("type", "default"))
    if rope.get("partial_rotary_factor", 1) == 1:
        if kind == "default":
            return None
        if kind == "linear" and "factor" in rope:
            return RopeScaling(factor=rope["factor"])
        if kind == "llama3" and rope.keys() >= set(_LLAMA3_KEYS.values()):
            return RopeScaling(**{ours: rope[theirs] for ours, theirs in _LLAMA3_KEYS.items()})
    raise WorkbenchError(f"The rope_scaling {rope} in config.json is not supported; linear and llama3 are.")


def _refuse_unfollowed(unread: dict[str, Any], family: Family) -> None:
    for key, value in unread.items():
        if key in family.fixed:
            followed = value == family.fixed[key]
        elif key == "layer_types":
            followed = all(kind == "full_attention" for kind in value or ())
        else:
            followed = not value or not _MATHS.search(key) or bool(_HARMLESS.search(key))
        if not followed:
            raise WorkbenchError(
                f"config.json sets {key} to {value!r}, which changes the maths in a way "
                "that LM Workbench does not implement."
            )


def write_hub_config(config: ModelConfig) -> tuple[Family, dict[str, Any]]:
    """The first family whose config reads back as exactly this one."""
    for model_type, family in FAMILIES.items():
        stored: dict[str, Any] = {"model_type": model_type, "architectures": [family.architecture]}
        stored |= {theirs: getattr(config, ours) for ours, (theirs, _) in family.settings.items()}
        stored[family.settings["activation"][0]] = next(
            theirs for theirs, ours in _ACTIVATIONS.items() if ours == config.activation
        )
        if (scaling := config.rope_scaling) and scaling.original_context:
            llama3 = {theirs: getattr(scaling, ours) for ours, theirs in _LLAMA3_KEYS.items()}
            stored["rope_scaling"] = {"rope_type": "llama3", **llama3}
        elif scaling:
            stored["rope_scaling"] = {"rope_type": "linear", "factor": scaling.factor}
        try:
            if read_hub_config(stored)[1] == config:
                return family, stored
        except WorkbenchError:
            continue
    raise WorkbenchError("No transformers architecture can express this model's design.")
