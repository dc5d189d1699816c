"""The shape and design of a transformer."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from workbench.core.errors import WorkbenchError


@dataclass(frozen=True, kw_only=True)
class RopeScaling:
    """Slows RoPE's frequencies by `factor`: all of them, or as Llama 3 does, only the slow ones."""

    factor: float
    original_context: int = 0  # 0 slows all
    low_freq_factor: float = 0.0  # fewer rotations than this over the original context: fully slowed
    high_freq_factor: float = 0.0  # more than this: untouched


@dataclass(frozen=True)
class LayerDesign:
    attention: Literal["causal", "sliding", "bidirectional"] = "causal"
    norms: Literal["before", "after"] = "before"  # each part, or after each addition to the residual

    def __post_init__(self) -> None:
        _check_fields(self)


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
    mlp_width: int  # 0 in a model that has attention only
    positions: Literal["learned", "sinusoidal", "relative", "rotary", "alibi"] = "rotary"
    rotary_fraction: float = 1.0
    rotary_base: float = 10000.0
    rotary_interleaved: bool = False  # rotate channels (0, 1), (2, 3)... instead of (i, i + half)
    rope_scaling: RopeScaling | None = None
    norm: Literal["layer", "rms"] = "rms"
    norm_eps: float = 1e-6
    post_norm: bool = False  # without a layer_pattern: every layer's norms come after
    qk_norm: bool = True
    window: int | None = None  # the positions that a sliding layer reads. Without a layer_pattern, odd layers slide.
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
    layer_pattern: tuple[LayerDesign, ...] = ()  # repeats up through the layers

    def __post_init__(self) -> None:
        _check_fields(self)
        if not self.window and any(each.attention == "sliding" for each in self.layer_pattern):
            raise WorkbenchError("A layer with a sliding window needs the window's size.")
        if self.mlp_width % self.experts or (self.experts > 1 and not self.mlp_width):
            raise WorkbenchError(f"{self.mlp_width} neurons cannot be shared evenly among {self.experts} experts.")
        if self.heads % self.kv_heads:
            raise WorkbenchError(f"{self.heads} heads cannot share {self.kv_heads} key/value heads evenly.")
        if self.positions == "rotary" and (self.rotary_width % 2 or self.rotary_fraction > 1):
            raise WorkbenchError(f"RoPE cannot rotate {self.rotary_width} channels of a head.")

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ModelConfig":
        stored = _renamed(stored)
        scaling = stored.get("rope_scaling") and RopeScaling(**_renamed(stored["rope_scaling"]))
        pattern = tuple(LayerDesign(**each) for each in stored.get("layer_pattern", ()))
        return cls(**{**stored, "rope_scaling": scaling or None, "layer_pattern": pattern})

    @cached_property
    def layer_designs(self) -> tuple[LayerDesign, ...]:
        plain = LayerDesign("causal", "after" if self.post_norm else "before")
        pattern = self.layer_pattern or (plain, replace(plain, attention="sliding") if self.window else plain)
        return (pattern * self.layers)[: self.layers]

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


_NEW_NAMES = {"rotary_stretch": "rope_scaling", "low_turns": "low_freq_factor", "high_turns": "high_freq_factor"}
_FIRST_FIELDS = {
    "RotaryStretch": "factor original_context low_turns high_turns",
    "ModelConfig": "vocab_size context layers width heads kv_heads head_width mlp_width positions rotary_fraction "
    "rotary_base rotary_interleaved rotary_stretch norm norm_eps post_norm qk_norm window experts activation gated "
    "parallel shared_norm qkv_bias attn_out_bias mlp_bias head_bias tied",
}
_SHOWN_BY_WEIGHTS = ("prefix", "outputs")


def _renamed(stored: dict[str, Any]) -> dict[str, Any]:
    return {_NEW_NAMES.get(name, name): value for name, value in stored.items()}


def _spelled(value: Any) -> str:
    if not isinstance(value, ModelConfig | RopeScaling):
        return repr(value)
    kind = "ModelConfig" if isinstance(value, ModelConfig) else "RotaryStretch"
    names = {_NEW_NAMES.get(name, name): name for name in _FIRST_FIELDS[kind].split()}
    later = [each for each in fields(value) if each.name not in (*names, *_SHOWN_BY_WEIGHTS)]
    names |= {each.name: each.name for each in later if getattr(value, each.name) != each.default}
    return f"{kind}({', '.join(f'{old}={_spelled(getattr(value, name))}' for name, old in names.items())})"


def _check_fields(design: ModelConfig | LayerDesign) -> None:
    for each in fields(design):
        if not _is_valid(value := getattr(design, each.name), each.type) and (each.name, value) != ("mlp_width", 0):
            raise WorkbenchError(f"The model's {each.name} cannot be {value!r}.")


def _is_valid(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if kind in (int, float):
        return type(value) in (int, kind) and value > 0
    return isinstance(value, tuple if get_origin(kind) is tuple else kind)
