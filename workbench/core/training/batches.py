"""Which windows of a corpus each step learns from."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from workbench.core.text.token_store import Stored
from workbench.core.training.recipe import Recipe


def window_starts(tokens: int, context: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Windows laid nearly end to end.

    Exactly so, all would start at one place in a line whose length divides the context, and the model would learn
    positions in place of the text. So each slips by up to two tokens more than the last.
    """
    windows = _windows_in_epoch(tokens, context)
    slack = tokens - windows * context
    slips = (rng.integers(slack) + rng.integers(3, size=windows).cumsum()) % slack
    return np.arange(windows) * context + slips


@lru_cache(maxsize=2)
def _epoch_starts(tokens: int, context: int, seed: int, epoch: int, staggered: bool) -> NDArray[np.int64]:
    rng = np.random.default_rng([seed, epoch])
    order = rng.permutation(windows := _windows_in_epoch(tokens, context))
    if staggered:
        return window_starts(tokens, context, rng)[order]
    return order * context + rng.integers(tokens - windows * context)


def _windows_in_epoch(tokens: int, context: int) -> int:
    return max(1, tokens // context - 1)


def batch_at(ids: Stored, recipe: Recipe, step: int) -> Tensor:
    """[batch, context + 1]. It depends on the step alone, so a resumed run needs no state for it."""
    windows = _windows_in_epoch(len(ids), recipe.context)
    places = (divmod(step * recipe.batch + row, windows) for row in range(recipe.batch))
    starts = [_epoch_starts(len(ids), recipe.context, recipe.seed, epoch, recipe.staggered)[n] for epoch, n in places]
    return torch.from_numpy(ids[np.add.outer(starts, np.arange(recipe.context + 1))].astype(np.int64))
