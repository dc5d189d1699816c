"""What was computed from one set of base weights, kept in memory. Edited versions of a model share it."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Shelf[T]:
    """A kind of value. Once their sizes pass the capacity, those that were used longest ago go."""

    capacity: int = 1
    size: Callable[[T], int] = lambda _: 1


class Memo:
    def __init__(self) -> None:
        self._shelves: dict[Shelf[Any], dict[Hashable, Any]] = defaultdict(dict)

    def items[T](self, shelf: Shelf[T]) -> list[tuple[Any, T]]:
        return list(self._shelves[shelf].items())

    def get[T](self, shelf: Shelf[T], key: Hashable = None) -> T | None:
        kept: dict[Hashable, T] = self._shelves[shelf]
        return self.put(shelf, kept[key], key) if key in kept else None

    def put[T](self, shelf: Shelf[T], value: T, key: Hashable = None) -> T:
        kept = self._shelves[shelf]
        kept.pop(key, None)
        kept[key] = value
        while len(kept) > 1 and sum(map(shelf.size, kept.values())) > shelf.capacity:
            del kept[next(iter(kept))]
        return value

    def once[T](self, shelf: Shelf[T], compute: Callable[[], T], key: Hashable = None) -> T:
        found = self.get(shelf, key)
        return self.put(shelf, compute(), key) if found is None else found

    def clear(self) -> None:
        self._shelves.clear()
