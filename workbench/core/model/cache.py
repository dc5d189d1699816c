"""Keys and values of the positions already read."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor


class Cache(Protocol):
    length: int

    def write(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Take the new columns, and return all columns so far."""


class Past:
    """A cache that joins tensors and never writes into one, so gradients and graph exports pass through it.

    Its rows repeat to match a larger batch.
    """

    def __init__(self, layers: Mapping[int, tuple[Tensor, Tensor]] | None = None, keeps: bool = True) -> None:
        self.layers, self._keeps = dict(layers or {}), keeps
        self.length = next((keys.shape[2] for keys, _ in self.layers.values()), 0)

    def read_only(self) -> "Past":
        """The same columns for a pass that adds none to them."""
        return Past(self.layers, keeps=False)

    def write(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if layer in self.layers:
            keys, values = map(_joined, self.layers[layer], (keys, values))
        if self._keeps:
            self.layers[layer] = keys, values
        return keys, values


def _joined(old: Tensor, new: Tensor) -> Tensor:
    if old.shape[0] != new.shape[0]:
        old = old.repeat(new.shape[0] // old.shape[0], 1, 1, 1)
    return torch.cat([old, new], dim=2)


class KVCache:
    """Preallocated per layer as [rows, kv_heads, capacity, head_width]. It belongs to a call, not a model.

    `length` counts the filled columns. A pass writes after them, and `Transformer.forward` then
    advances it. A pass over some of the layers leaves it, so that the rest can follow.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def write(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        rows, heads, count, width = keys.shape
        end = self.length + count
        if end > self.capacity:
            raise ValueError(f"{end} positions do not fit a cache of {self.capacity}")
        if layer not in self._layers:
            shape = (rows, heads, self.capacity, width)
            self._layers[layer] = keys.new_empty(shape), values.new_empty(shape)
        all_keys, all_values = self._layers[layer]
        all_keys[:, :, self.length : end] = keys
        all_values[:, :, self.length : end] = values
        return all_keys[:, :, :end], all_values[:, :, :end]

    def fork(self, rows: Sequence[int] | None = None) -> "KVCache":
        """An independent copy. `rows` picks, repeats or reorders rows: [0, 0, 0] shares a prefix."""
        copy = KVCache(self.capacity)
        copy.length = self.length
        for layer, pair in self._layers.items():
            keys, values = (part.clone() if rows is None else part[list(rows)] for part in pair)
            copy._layers[layer] = keys, values
        return copy

    def cleared_ahead(self) -> dict[int, tuple[Tensor, Tensor]]:
        """Each layer's whole buffers, with zeros after the filled columns: a masked NaN would still spread."""
        for pair in self._layers.values():
            for part in pair:
                part[:, :, self.length :] = 0
        return self._layers

    def cut(self, length: int) -> None:
        """Forget every position from `length` on."""
        self.length = min(self.length, length)
