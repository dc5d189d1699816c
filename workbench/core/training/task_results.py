"""What is shown of a model that was trained on a task. No torch here."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.core.text.task_sets import Problem


@dataclass(frozen=True)
class Attempt:
    problem: Problem
    held_out: bool
    written: str  # by greedy decoding
    right: bool  # the whole answer, and then the end token


@dataclass(frozen=True)
class ByLength:
    """Accuracy on problems that it was not trained on."""

    model: str
    unit: str
    lengths: list[int]
    accuracy: list[float]
    counts: list[int]
    longest_trained: int


@dataclass(frozen=True)
class Spectrum:
    """The embeddings of 0 to p - 1, as a sum of waves that go round the clock 1, 2, ... (p - 1) / 2 times."""

    model: str
    shares: NDArray[np.float64]  # of the embeddings' variance, for frequency 1, 2, ...
    frequency: int  # the one that `circle` shows
    circle: NDArray[np.float64]  # [p, 2]: each number in the plane of that wave's cosine and sine

    def share_of_strongest(self, count: int) -> float:
        return float(np.sort(self.shares)[-count:].sum())
