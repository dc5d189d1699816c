"""Heads and neurons, and changes to their activity that leave the weights alone. Importable without torch."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig


@dataclass(frozen=True)
class Unit:
    kind: Literal["head", "neuron"]
    layer: int
    index: int

    def __str__(self) -> str:
        return f"L{self.layer}.{self.kind[0].upper()}{self.index}"

    @classmethod
    def parse(cls, name: str, kind: str | None = None) -> "Unit":
        match = re.fullmatch(r"L(\d{1,9})\.?([HN])(\d{1,9})", name.strip().upper())
        unit = match and cls("head" if match[2] == "H" else "neuron", int(match[1]), int(match[3]))
        if not unit or kind not in (None, unit.kind):
            raise WorkbenchError(f"{name!r} does not name a {kind or 'unit'}: L4.H11 is a head, and L4.N200 a neuron.")
        return unit

    @property
    def site(self) -> str:
        return f"blocks.{self.layer}.{'attn.z' if self.kind == 'head' else 'mlp.post'}"

    def check(self, config: ModelConfig) -> None:
        count = config.heads if self.kind == "head" else config.mlp_width
        whole = self.kind in ("head", "neuron") and type(self.layer) is type(self.index) is int
        if not (whole and 0 <= self.layer < config.layers and 0 <= self.index < count):
            raise WorkbenchError(f"There is no {self}: this model has {config.layers} layers of {count} {self.kind}s.")


@dataclass(frozen=True)
class Intervention:
    """At every position, the unit's activity is multiplied by `level`, or replaced by `level` times `held`."""

    unit: Unit
    level: float
    held: tuple[float, ...] | None = None  # (1,) for a neuron; an output vector for a head

    def check(self, config: ModelConfig) -> None:
        self.unit.check(config)
        size = config.head_width if self.unit.kind == "head" else 1
        if not all(map(math.isfinite, (self.level, *(self.held or ())))) or len(self.held or [0] * size) != size:
            raise WorkbenchError(f"The intervention on {self.unit} needs finite numbers that fit the model.")

    def __str__(self) -> str:
        return f"{self.unit}{'*' if self.held is None else '='}{self.level:g}"
