"""EleutherAI's sparsify layout: cfg.json beside sae.safetensors, in a folder named after the module that it reads."""

import re
from typing import Any

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.features.options import parsed_site
from workbench.core.model.dictionary import Dictionary

SPARSIFY_WEIGHTS = "sae.safetensors"
_MODULE = re.compile(r"(?:\w+\.)?(?:layers|h)\.(\d{1,9})(?:\.(mlp|attn|attention|self_attn))?")


def from_sparsify(config: dict[str, Any], tensors: dict[str, Tensor], site: str, folder_name: str) -> Dictionary:
    """What is used is taken out of the config and the tensors."""
    if module := _MODULE.fullmatch(folder_name):
        site = (
            f"blocks.{module[1]}.{'resid_post' if not module[2] else 'mlp.out' if module[2] == 'mlp' else 'attn.out'}"
        )
    elif not site:
        raise WorkbenchError("Its folder's name, which should be like layers.6, does not say its site. Give the site.")
    if (activation := config.pop("activation", "topk")) != "topk" or config.pop("signed", False):
        raise WorkbenchError(f"Its activation is {activation} or signed, and only plain top-k can be opened.")
    reads = writes = parsed_site(site)
    encoder, bias, decoder_bias = (tensors.pop(name) for name in ("encoder.weight", "encoder.bias", "b_dec"))
    skip = tensors.pop("W_skip", None)
    if config.pop("transcode", False):
        if not writes.endswith("mlp.out"):
            raise WorkbenchError(f"A transcoder must stand for one feed-forward layer, and this is for {writes}.")
        reads = writes.replace(".out", ".in")
    else:
        bias = bias - encoder @ decoder_bias
    for told_by_the_tensors in ("d_in", "num_latents", "expansion_factor", "skip_connection"):
        config.pop(told_by_the_tensors, None)
    weights = {"encoder": encoder, "encoder_bias": bias, "decoder": tensors.pop("W_dec"), "decoder_bias": decoder_bias}
    return Dictionary(reads=reads, writes=writes, k=config.pop("k"), skip=skip, **weights)  # type: ignore[arg-type]
