"""An engine for one text, whose step for one token is a CUDA graph: it runs with no Python between kernels."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from workbench.core.model.cuda_graphs import CapturedStep
from workbench.core.model.memo import Memo, Shelf
from workbench.core.model.model import Model
from workbench.core.sampling.engines import TorchEngine

_COLUMNS = 64  # a cache has a multiple of this, so that samples of about one length share a graph
_IDLE = Shelf[dict[Hashable, "CapturedEngine"]]()


class _Slots:
    """A cache whose shapes never change: a step writes one column, named by a tensor, and reads them all."""

    def __init__(self, capacity: int, column: Tensor) -> None:
        self.length, self._column = capacity - 1, column
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}

    def write(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        all_keys, all_values = self.layers[layer]
        return all_keys.index_copy_(2, self._column, keys), all_values.index_copy_(2, self._column, values)


class CapturedEngine(TorchEngine):
    label = "CUDA graph"

    def __init__(self, model: Model, capacity: int) -> None:
        super().__init__(replace(model, memo=Memo()), capacity)  # a memo keeps it, and a cycle would hold the memory
        device = model.network.device
        self._id, self._column = (torch.zeros(shape, dtype=torch.long, device=device) for shape in ((1, 1), (1,)))
        self._slots, self._columns = _Slots(capacity, self._column), torch.arange(capacity, device=device)
        self._logits = torch.zeros(1, 1, model.network.config.vocab_size, device=device)
        self._captured = CapturedStep([self._logits], eager_steps=1) if device.type == "cuda" else None
        self._idle: dict[Hashable, CapturedEngine] | None = None

    @staticmethod
    def supports(model: Model) -> bool:
        config = model.network.config
        by_distance = config.window or config.positions in ("relative", "alibi")
        return not by_distance and all(x.value is None and not x.is_positional for x in model.interventions)

    @staticmethod
    def lent(model: Model, capacity: int) -> "CapturedEngine":
        """The last sample's if it suits, since capturing takes as long as dozens of tokens. Else a new one."""
        idle, capacity = model.memo.once(_IDLE, dict), -(-capacity // _COLUMNS) * _COLUMNS
        engine = idle.pop((model.changes, capacity), None) or CapturedEngine(model, capacity)
        engine._idle, engine._read = idle, engine._read[:0]  # a seed's text must not depend on the sample before
        return engine

    def release(self) -> None:
        idle, self._idle = self._idle, None
        if idle is not None and self.label == CapturedEngine.label:
            idle.clear()
            idle[self._model.changes, self._cache.capacity] = self

    def _step(self) -> None:
        network, column = self._model.network, self._column
        mask = torch.where(self._columns <= column, 0.0, -torch.inf).to(network.token_table.dtype)  # once, not by layer
        call = self._model.call(cache=self._slots, positions=column[None], columns=self._columns, mask=mask[None, None])
        self._logits.copy_(network.unembed(network.run(network.embed(self._id, call), call)))

    def _advance(self, ids: np.ndarray, positions: np.ndarray, real: np.ndarray, count: int) -> Tensor:
        known = real.shape[1] - ids.shape[1]
        self._cache.length = known  # the buffers stay where they are, as a graph knows only addresses
        if ids.shape[1] > 1 or not known or self.label == TorchEngine.label:
            logits = self._model.logits(ids, self._model.call(cache=self._cache), slice(-count, None))
            self._slots.layers = self._cache.cleared_ahead()
            return logits
        self._id.fill_(int(ids[0, 0]))
        self._column.fill_(known)
        if not self._captured:
            self._step()
            return self._logits.clone()
        self._captured.run(self._step)
        if self._captured.failure:
            self.fallback = f"Sampling goes on without a CUDA graph, more slowly: the graph {self._captured.failure}."
            self.label, self._captured = TorchEngine.label, None
        return self._logits.clone()
