"""Routing in a mixture of experts."""

from collections.abc import Callable

import torch
from torch import Tensor


def route(logits: Tensor, on_imbalance: Callable[[Tensor], None] | None) -> Tensor:
    """Each expert's weight [..., experts]: its probability where it is chosen, and otherwise 0."""
    probabilities, experts = logits.float().softmax(-1), logits.shape[-1]
    count = min(2, experts - 1)
    chosen = torch.zeros_like(probabilities).scatter_(-1, probabilities.topk(count).indices, 1.0)
    if on_imbalance is not None:  # Switch Transformer's loss: 1 when the load is even, more when it is not
        load, mean = chosen.flatten(0, -2).mean(0) / count, probabilities.flatten(0, -2).mean(0)
        on_imbalance(experts * (load * mean).sum())
    return probabilities * chosen
