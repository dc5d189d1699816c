"""An engine at work on a batch of texts. It is given the whole window, and computes only what is new."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from workbench.core.model.abilities import Ability
from workbench.core.model.cache import KVCache
from workbench.core.model.cuda_graphs import CapturedStep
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


class _Slots:
    """A cache whose shapes never change: a step writes one column, named by a tensor, and reads them all."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.length, self.column = capacity - 1, torch.zeros(1, dtype=torch.long, device=device)
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}

    def write(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        all_keys, all_values = self.layers[layer]
        return all_keys.index_copy_(2, self.column, keys), all_values.index_copy_(2, self.column, values)


class CapturedEngine(TorchEngine):
    """For one text. The step for one token is captured as a CUDA graph, which runs with no Python between kernels."""

    label = "CUDA graph"

    def __init__(self, model: Model, capacity: int) -> None:
        super().__init__(model, capacity)
        device = model.network.device
        self._slots, self._columns = _Slots(capacity, device), torch.arange(capacity, device=device)
        self._id = torch.zeros(1, 1, dtype=torch.long, device=device)
        self._logits = torch.zeros(1, 1, model.network.config.vocab_size, device=device)
        self._captured: CapturedStep | None = None

    @staticmethod
    def supports(model: Model) -> bool:
        config = model.network.config
        by_distance = config.window or config.positions in ("relative", "alibi")
        return not by_distance and all(x.value is None and not x.is_positional for x in model.interventions)

    def _step(self) -> None:
        column = self._slots.column
        layout = {"positions": column[None], "columns": self._columns, "mask": (self._columns <= column)[None, None]}
        network, call = self._model.network, self._model.call(cache=self._slots, **layout)
        self._logits.copy_(network.unembed(network.run(network.embed(self._id, call), call)))

    def _advance(self, ids: np.ndarray, positions: np.ndarray, real: np.ndarray, count: int) -> Tensor:
        known = real.shape[1] - ids.shape[1]
        if ids.shape[1] > 1 or not known or self.label == TorchEngine.label:
            logits = super()._advance(ids, positions, real, count)
            if self.label != TorchEngine.label:  # the cache may have moved, and a graph knows only addresses
                self._slots.layers, self._captured = self._cache.cleared_ahead(), None
            return logits
        self._id.fill_(int(ids[0, 0]))
        self._slots.column.fill_(known)
        self._cache.length = known + 1
        if self._id.is_cuda:
            self._captured = self._captured or CapturedStep([self._logits], eager_steps=1)
            self._captured.run(self._step)
        else:
            self._step()
        if self._captured and self._captured.failure:
            self.fallback = f"Sampling goes on without a CUDA graph, more slowly: the graph {self._captured.failure}."
            self.label, self._captured = TorchEngine.label, None
        return self._logits.clone()
