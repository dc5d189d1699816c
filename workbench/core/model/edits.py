"""Edits, which are held beside the weights as low-rank factors."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Update:
    """A change to one feed-forward output matrix: W + values.T @ keys."""

    layer: int
    keys: Tensor  # [rank, mlp_width]
    values: Tensor  # [rank, width]
    guarded: Tensor | None = None  # [n, mlp_width]: the keys that later edits steer clear of


class Statement(NamedTuple):
    prompt: str
    subject: str
    target: str


@dataclass(frozen=True, eq=False)
class Edit:
    """One step of a model's history: a fact, or a file of them."""

    updates: tuple[Update, ...]
    label: str = ""
    variant: str = ""  # the method and preset that made it
    statements: tuple[Statement, ...] = ()
    on: bool = True

    @property
    def layers(self) -> list[int]:
        return sorted({update.layer for update in self.updates})

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.layers).encode())
        for update in self.updates:
            for factor in (update.keys, update.values):
                digest.update(factor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:16]
