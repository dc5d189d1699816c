"""Keys and values of the positions already read."""

from collections.abc import Sequence

from torch import Tensor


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
        """Store the new columns, and return all columns so far."""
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

    def cut(self, length: int) -> None:
        """Forget every position from `length` on."""
        self.length = min(self.length, length)
