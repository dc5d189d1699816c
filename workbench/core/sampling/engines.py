"""An engine at work on a batch of texts. It is given the whole window, and computes only what is new."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from workbench.core.model.abilities import Ability
from workbench.core.model.cache import KVCache
from workbench.core.model.model import Model


class Engine(ABC):
    label: str
    uses_torch_threads = True
    fallback: str | None = None  # something to tell the user, once

    def __init__(self) -> None:
        self._read = np.zeros((0, 0), np.int64)

    def logits(self, window: np.ndarray, count: int = 1) -> Tensor:
        """[B, count, V] at the last positions of a window [B, S], in which -1 pads on the left."""
        known = 0
        if len(self._read) == len(window):
            most = min(self._read.shape[1], window.shape[1] - count)
            differs = (self._read[:, :most] != window[:, :most]).any(0)
            known = int(differs.argmax()) if differs.any() else most
        alike = not known and len(window) > 1 and (window == window[0]).all()  # then one row is read for all
        rows = window[:1] if alike else window
        positions = np.maximum((rows >= 0).cumsum(1) - 1, 0)
        logits = self._advance(np.maximum(rows[:, known:], 0), positions[:, known:], rows >= 0, count)
        self._read = rows
        if alike:
            self.reorder([0] * len(window))
        return logits.expand(len(window), -1, -1)

    def reorder(self, rows: list[int]) -> None:
        self._read = self._read[rows]
        self._pick(rows)

    def release(self) -> None:  # noqa: B027  (most engines have nothing to hand on)
        """The sample is done with it."""

    @abstractmethod
    def _advance(self, ids: np.ndarray, positions: np.ndarray, real: np.ndarray, count: int) -> Tensor:
        """Read ids [B, T] as the last T of the columns `real` [B, S]. The cache holds at least the others."""

    @abstractmethod
    def _pick(self, rows: list[int]) -> None: ...


class TorchEngine(Engine):
    label = "torch"

    def __init__(self, model: Model, capacity: int) -> None:
        super().__init__()
        model.network.require("Going on from a text", Ability.CAUSAL, Ability.CUTTABLE_CACHE)
        self._model, self._cache = model, KVCache(capacity)

    def _advance(self, ids: np.ndarray, positions: np.ndarray, real: np.ndarray, count: int) -> Tensor:
        model, known = self._model, real.shape[1] - ids.shape[1]
        self._cache = self._cache if known else KVCache(self._cache.capacity)
        self._cache.cut(known)
        layout = {} if real.all() else {"mask": model.tensor(real[:, None]), "positions": model.tensor(positions)}
        return model.logits(ids, model.call(cache=self._cache, **layout), slice(-count, None))

    def _pick(self, rows: list[int]) -> None:
        self._cache = self._cache.fork(rows)
