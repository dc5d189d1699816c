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
    positions: Literal["learned", "sinusoidal", "relative", "rotary", "alibi"] = "rotary"
    rotary_fraction: float = 1.0
    rotary_base: float = 10000.0
    rotary_interleaved: bool = False  # rotate channels (0, 1), (2, 3)... instead of (i, i + half)
    rotary_stretch: RotaryStretch | None = None
    norm: Literal["layer", "rms"] = "rms"
    norm_eps: float = 1e-6
    post_norm: bool = False  # norm after each addition to the residual, not before each sublayer
    qk_norm: bool = True
    window: int | None = None  # odd layers read only this many positions
    experts: int = 1  # the neurons form this many groups, and a router picks two of them (one of two) for a token
    activation: Literal["gelu", "gelu_tanh", "relu", "relu_squared", "silu"] = "relu_squared"
    gated: bool = False
    parallel: bool = False  # attention and feed-forward both read the block's input
    shared_norm: bool = False  # and through one norm
    qkv_bias: bool = False
    attn_out_bias: bool = False
    mlp_bias: bool = False
    head_bias: bool = False
    tied: bool = False
    prefix: int | None = None  # tuned keys and values that every position also reads
    outputs: int | None = None  # of a task head

    def __post_init__(self) -> None:
        for each in fields(self):
            if not _is_valid(getattr(self, each.name), each.type):
                raise WorkbenchError(f"The model's {each.name} cannot be {getattr(self, each.name)!r}.")
        if self.mlp_width % self.experts:
            raise WorkbenchError(f"{self.mlp_width} neurons cannot be shared evenly among {self.experts} experts.")
        if self.heads % self.kv_heads:
            raise WorkbenchError(f"{self.heads} heads cannot share {self.kv_heads} key/value heads evenly.")
        if self.positions == "rotary" and (self.rotary_width % 2 or self.rotary_fraction > 1):
            raise WorkbenchError(f"Rotary positions cannot turn {self.rotary_width} channels of a head.")

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ModelConfig":
        stretch = stored.get("rotary_stretch")
        return cls(**{**stored, "rotary_stretch": RotaryStretch(**stretch) if stretch else None})

    @property
    def signature(self) -> str:
        """What a model's fingerprint hashes. Stored patches and compressed files depend on every character.

        So the first release's fields are spelled as they were, and a later one only where it is not at its default.
        """
        return _spelled(self)

    @property
    def rotary_width(self) -> int:
        return int(self.head_width * self.rotary_fraction + 1e-9)

    @property
    def qkv_widths(self) -> list[int]:
        return [count * self.head_width for count in (self.heads, self.kv_heads, self.kv_heads)]

    @property
    def parts(self) -> dict[str, int]:
        """Matrix entries by part. Norms and biases, well under 1%, are left out."""
        rows = self.vocab_size * (1 if self.tied else 2) + self.context * (self.positions == "learned")
        columns = {
            "embeddings": rows,
            "attention": self.layers * (sum(self.qkv_widths) + self.heads * self.head_width),
            "feed-forward": self.layers * self.mlp_width * (3 if self.gated else 2),
        }
        return {part: count * self.width for part, count in columns.items()}

    @property
    def parameters(self) -> int:
        return sum(self.parts.values())

    @property
    def block_parameters(self) -> int:
        return self.parameters - self.parts["embeddings"]

    @property
    def is_small(self) -> bool:
        """Such a model knows few texts, learns a key's surroundings by heart, and is cheap to ask and to copy."""
        return self.parameters < 10_000_000

    def require_additive_residual(self, purpose: str) -> None:
        if self.post_norm:
            raise WorkbenchError(
                f"{purpose} needs a residual that is a plain sum, and this model norms it after each part."
            )


_FIRST_FIELDS = {
    "RotaryStretch": "factor original_context low_turns high_turns",
    "ModelConfig": "vocab_size context layers width heads kv_heads head_width mlp_width positions rotary_fraction "
    "rotary_base rotary_interleaved rotary_stretch norm norm_eps post_norm qk_norm window experts activation gated "
    "parallel shared_norm qkv_bias attn_out_bias mlp_bias head_bias tied",
}
_SHOWN_BY_WEIGHTS = ("prefix", "outputs")


def _spelled(value: Any) -> str:
    if not isinstance(value, ModelConfig | RotaryStretch):
        return repr(value)
    kind = "ModelConfig" if isinstance(value, ModelConfig) else "RotaryStretch"
    names = _FIRST_FIELDS[kind].split()
    later = [each for each in fields(value) if each.name not in (*names, *_SHOWN_BY_WEIGHTS)]
    names += [each.name for each in later if getattr(value, each.name) != each.default]
    return f"{kind}({', '.join(f'{name}={_spelled(getattr(value, name))}' for name in names)})"


def _is_valid(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if kind in (int, float):
        return type(value) in (int, kind) and value > 0
    return isinstance(value, kind)
