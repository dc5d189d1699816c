"""What inspection returns, as NumPy arrays and plain values. Importable without torch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.core.sampling.options import Candidate

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Prediction:
    ids: list[int]
    labels: list[str]
    dropped: int  # tokens cut from the prompt's start, to fit the context or the inspection limit
    likeliest: tuple[Candidate, ...]


@dataclass(frozen=True)
class Attention:
    labels: list[str]
    thumbnails: Floats  # [layers, heads, t, t]: each pattern, max-pooled if it is large
    layer: int
    patterns: Floats  # [heads, T, T] of that layer: [query, key]


@dataclass(frozen=True)
class Neuron:
    layer: int
    index: int
    coefficients: Floats  # [T]
    value_norm: float
    promotes: list[tuple[str, float]]  # (token, its logit's rise for a unit of coefficient, before the norm's scale)
    suppresses: list[tuple[str, float]]


@dataclass(frozen=True)
class Memories:
    labels: list[str]
    token: int
    strongest: Floats  # [layers, T]: the largest |coefficient| x value norm
    fired: list[Neuron]  # at `token`, strongest first

    @property
    def typical_top(self) -> float:
        """The top of a colour scale. The first token is left out: its activations can be 100 times the rest."""
        rest = self.strongest[:, 1:] if self.strongest.shape[1] > 1 else self.strongest
        return float(np.nan_to_num(rest).max()) or 1.0
