"""Where each position may look. A mask is either True there, or what is added to the scores: a bias, or -inf."""

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.model.config import ModelConfig
from workbench.core.model.passes import Pass

DISTANCES = 32  # relative positions tell this many apart, and treat all further ones alike


def causal_mask(new: int, total: int, device: torch.device, strict: bool = False) -> Tensor:
    """[new, total] for the last `new` positions. With `strict`, a position does not read itself."""
    columns = torch.arange(total, device=device)
    return columns < columns[total - new :, None] if strict else columns <= columns[total - new :, None]


def additive(mask: Tensor) -> Tensor:
    return torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask


def attention_mask(
    config: ModelConfig, kind: str, table: Tensor | None, call: Pass, x: Tensor, cached: int | None = None
) -> Tensor | None:
    """[B or 1, heads or 1, T, S] for x [..., T, D], or None where the kernel's own causal mask will do."""
    new, device, cached = x.shape[-2], x.device, call.cached if cached is None else cached
    total, biased = cached + new, config.positions in ("relative", "alibi")
    if kind == "causal" and not biased and call.mask is None and not (cached and new > 1):
        return None
    if call.columns is not None and call.mask is not None:
        allowed = call.mask[:, None]
    else:
        causal = causal_mask(new, total, device)[None, None]
        allowed = torch.ones_like(causal) if kind == "bidirectional" else causal
        if call.mask is not None:  # a padding position reads itself, so that no softmax is over nothing
            itself = causal & ~causal_mask(new, total, device, strict=True)
            allowed = allowed & (call.mask[:, None] | itself)
    if kind != "sliding" and not biased:
        return allowed
    columns = torch.arange(total, device=device) if call.columns is None else call.columns
    distance = (columns[total - new :, None] - columns).abs()
    if kind == "sliding" and config.window:
        allowed = allowed & (distance < config.window)
    if table is not None:
        bias = functional.embedding(distance.clamp(max=DISTANCES - 1), table.t().float()).permute(2, 0, 1)
    elif biased:  # ALiBi: each head loses interest with distance at a rate of its own
        slopes = 2 ** (-8 * torch.arange(1, config.heads + 1, device=device) / config.heads)
        bias = slopes[:, None, None] * -distance
    return torch.where(allowed, bias, -torch.inf) if biased else allowed
