"""From logits to a drawn token."""

import torch
from torch import Tensor

from workbench.core.sampling.options import SampleOptions

_GREEDY_BELOW = 1e-5
_NUCLEUS_FIRST_LOOK = 512


def filtered(logits: Tensor, options: SampleOptions) -> Tensor:
    """Weights [B, V] in proportion to the chance of being drawn: temperature, then top-k, then top-p."""
    if options.temperature < _GREEDY_BELOW:
        return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1.0)
    weights = (logits / options.temperature).softmax(-1)
    if 0 < options.top_k < logits.shape[-1]:
        weights = weights * (logits >= logits.topk(options.top_k).values[:, -1:])
    if options.top_p < 1:
        wanted = options.top_p * weights.sum(-1, keepdim=True)
        top, ids = weights.topk(min(_NUCLEUS_FIRST_LOOK, weights.shape[-1]))
        if (top.sum(-1, keepdim=True) < wanted).any():  # only then sort the whole vocabulary
            top, ids = weights.sort(descending=True)
        top[:, 1:] *= top.cumsum(-1)[:, :-1] < wanted
        weights = torch.zeros_like(weights).scatter_(-1, ids, top)
    return weights


def draw(weights: Tensor, generator: torch.Generator) -> Tensor:
    """One id a row, from a single uniform number made on the CPU: a seed means the same on every device."""
    cumulative = weights.cumsum(-1)
    uniform = 1 - torch.rand(len(weights), 1, generator=generator).to(weights.device)  # in (0, 1]
    return torch.searchsorted(cumulative, uniform * cumulative[:, -1:])[:, 0]
