"""From logits to a drawn token."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.plugins import added
from workbench.core.sampling.options import SampleOptions

_GREEDY_BELOW = 1e-5


def penalized(scores: Tensor, history: np.ndarray, penalty: float) -> Tensor:
    """Scores [B, V] with those of the ids in history [B, T] pushed down. -1 pads the history."""
    if penalty == 1:
        return scores
    ids = torch.as_tensor(np.where(history < 0, history[:, -1:], history), device=scores.device)
    seen = scores.gather(1, ids)
    return scores.scatter(1, ids, torch.where(seen < 0, seen * penalty, seen / penalty))


def adjusted(scores: Tensor, history: np.ndarray, options: SampleOptions) -> Tensor:
    """What depends on the text so far: a plugin's filter, then the repetition penalty."""
    if options.filter != "none":
        scores = added("filter")[options.filter](scores.clone(), history)
    return penalized(scores, history, options.repetition_penalty)


def filtered(logits: Tensor, options: SampleOptions) -> Tensor:
    """Weights [B, V] in proportion to the chance of being drawn: temperature, top-k, top-p, then min-p."""
    if options.temperature < _GREEDY_BELOW:
        return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1.0)
    weights = (logits if options.temperature == 1 else logits / options.temperature).softmax(-1)
    if 0 < options.top_k < logits.shape[-1]:
        weights = weights * (logits >= logits.topk(options.top_k).values[:, -1:])
    if options.top_p < 1:
        # NumPy sorts a vocabulary ten times as fast as torch does on a CPU.
        rising = torch.from_numpy(np.sort(weights.numpy())) if weights.is_cpu else weights.sort().values
        below = rising.cumsum(-1)
        dropped = torch.searchsorted(below, (1 - options.top_p) * below[:, -1:], right=True)
        weights = weights * (weights >= rising.gather(1, dropped.clamp(max=logits.shape[-1] - 1)))
    if options.min_p:
        weights = weights * (weights >= options.min_p * weights.amax(-1, keepdim=True))
    return weights


def noise_source(seed: int, rows: int, vocabulary: int) -> Callable[[int], Tensor]:
    """The noise [rows, 2, side] for each step. It is made on the CPU, so a seed means the same on every device."""
    shape = rows, 2, math.isqrt(vocabulary - 1) + 1
    return lambda step: torch.from_numpy(
        np.random.default_rng([seed, step]).standard_exponential(shape) + 1e-30
    ).float()


def draw(weights: Tensor, noise: Tensor) -> Tensor:
    """One id a row, by a race among groups of ids and then one within the winner.

    With the same noise, two models that nearly agree nearly always draw the same id. That lets a draft
    guess the exact model's draws, and keeps two compared models on one text until they really differ.
    """
    side, noise = noise.shape[-1], noise.to(weights.device, non_blocking=weights.is_cuda)
    groups = functional.pad(weights, (0, side * side - weights.shape[-1])).view(-1, side, side)
    group = (groups.sum(-1) / noise[:, 0]).argmax(-1)
    members = groups.gather(1, group[:, None, None].expand(-1, 1, side))[:, 0]
    return group * side + (members / noise[:, 1]).argmax(-1)
