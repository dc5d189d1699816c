"""The places in a pass at which a value can be read or changed. docs/python.md describes each. No torch here."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig


@lru_cache(maxsize=16)
def site_shapes(config: ModelConfig) -> dict[str, tuple[int, int]]:
    """A site's value is [B, heads, T, size]. This gives both: 0 heads means no such axis, and size 0 means S."""
    width, heads, kv_heads = config.width, config.heads, config.kv_heads
    in_a_block = {
        **dict.fromkeys(("resid_pre", "resid_mid", "resid_post", "attn.out", "mlp.in", "mlp.out"), (0, width)),
        **dict.fromkeys(("attn_norm.scale", "mlp_norm.scale"), (0, 1)),
        **dict.fromkeys(("attn.q_input", "attn.result"), (heads, width)),
        **dict.fromkeys(("attn.k_input", "attn.v_input"), (kv_heads, width)),
        **dict.fromkeys(("attn.q", "attn.z"), (heads, config.head_width)),
        **dict.fromkeys(("attn.k", "attn.v"), (kv_heads, config.head_width)),
        **dict.fromkeys(("attn.scores", "attn.pattern"), (heads, 0)),
        **dict.fromkeys(("mlp.pre", "mlp.post"), (0, config.mlp_width)),
    }
    in_blocks = {f"blocks.{n}.{name}": shape for n in range(config.layers) for name, shape in in_a_block.items()}
    return {"embed": (0, width), **in_blocks, "final_norm.scale": (0, 1)}


def check_sites(names: Collection[str], config: ModelConfig) -> None:
    if names and (unknown := set(names).difference(site_shapes(config))):
        raise WorkbenchError(f"This model has no site named {min(unknown)}.")


def site_width(name: str, config: ModelConfig) -> int:
    """How many numbers a token has there, over all heads."""
    check_sites([name], config)
    heads, size = site_shapes(config)[name]
    return max(1, heads) * size


Kind = Literal["head", "neuron", "feature"]
UNIT_SITES: dict[Kind, str] = {"head": "attn.z", "neuron": "mlp.post", "feature": "features"}


@dataclass(frozen=True)
class Unit:
    kind: Kind
    layer: int
    index: int

    def __str__(self) -> str:
        return f"L{self.layer}.{self.kind[0].upper()}{self.index}"

    @classmethod
    def parse(cls, name: str, kind: str | None = None) -> "Unit":
        match = re.fullmatch(r"L(\d{1,9})\.?([HNF])(\d{1,9})", name.strip().upper())
        unit = match and cls(next(x for x in UNIT_SITES if x[0] == match[2].lower()), int(match[1]), int(match[3]))
        if not unit or kind not in (None, unit.kind):
            raise WorkbenchError(
                f"{name!r} does not name a {kind or 'unit'}: L4.H11 is a head, L4.N200 a neuron, and L4.F7 a feature."
            )
        return unit

    @property
    def site(self) -> str:
        return f"blocks.{self.layer}.{UNIT_SITES[self.kind]}"

    def check(self, config: ModelConfig) -> None:
        """For a head or neuron. A model's `check` knows its features too."""
        count = config.heads if self.kind == "head" else config.mlp_width
        whole = self.kind in ("head", "neuron") and type(self.layer) is type(self.index) is int
        if not (whole and 0 <= self.layer < config.layers and 0 <= self.index < count):
            has = f"{config.layers} layers of {count} {self.kind}s" if count else "attention only"
            raise WorkbenchError(f"There is no {self}: this model has {has}.")
