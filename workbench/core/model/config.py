"""The shape and design of a transformer."""

from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin

from workbench.core.errors import WorkbenchError


@dataclass(frozen=True, kw_only=True)
class RotaryStretch:
    """Slows rotary frequencies by `factor`: all of them, or as Llama 3 does, only the slow ones."""

    factor: float
    original_context: int = 0  # 0 slows all
    low_turns: float = 0.0  # fewer turns than this over the original context: fully slowed
    high_turns: float = 0.0  # more turns than this: untouched


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The defaults are the design that is trained here."""

    vocab_size: int
    context: int
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_width: int
    mlp_width: int
    positions: Literal["learned", "rotary"] = "rotary"
    rotary_fraction: float = 1.0
    rotary_base: float = 10000.0
    rotary_interleaved: bool = False  # rotate channels (0, 1), (2, 3)... instead of (i, i + half)
    rotary_stretch: RotaryStretch | None = None
    norm: Literal["layer", "rms"] = "rms"
    norm_eps: float = 1e-6
    qk_norm: bool = True
    activation: Literal["gelu", "gelu_tanh", "relu", "relu_squared", "silu"] = "relu_squared"
    gated: bool = False
    parallel: bool = False  # attention and feed-forward both read the block's input
    shared_norm: bool = False  # and through one norm
    qkv_bias: bool = False
    attn_out_bias: bool = False
    mlp_bias: bool = False
    head_bias: bool = False
    tied: bool = False

    def __post_init__(self) -> None:
        for each in fields(self):
            if not _is_valid(getattr(self, each.name), each.type):
                raise WorkbenchError(f"The model's {each.name} cannot be {getattr(self, each.name)!r}.")
        if self.heads % self.kv_heads:
            raise WorkbenchError(f"{self.heads} heads cannot share {self.kv_heads} key/value heads evenly.")
        if self.positions == "rotary" and (self.rotary_width % 2 or self.rotary_fraction > 1):
            raise WorkbenchError(f"Rotary positions cannot turn {self.rotary_width} channels of a head.")

    @property
    def rotary_width(self) -> int:
        return int(self.head_width * self.rotary_fraction + 1e-9)

    @property
    def qkv_widths(self) -> list[int]:
        return [count * self.head_width for count in (self.heads, self.kv_heads, self.kv_heads)]

    @property
    def block_parameters(self) -> int:
        """Matrix entries in all blocks. Norms and biases, well under 1%, are left out."""
        attention = sum(self.qkv_widths) + self.heads * self.head_width
        return self.layers * self.width * (attention + self.mlp_width * (3 if self.gated else 2))

    @property
    def parameters(self) -> int:
        rows = self.vocab_size * (1 if self.tied else 2) + self.context * (self.positions == "learned")
        return self.block_parameters + rows * self.width


def _is_valid(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if kind in (int, float):
        return type(value) in (int, kind) and value > 0
    return isinstance(value, kind)
