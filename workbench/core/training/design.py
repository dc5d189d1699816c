"""The architecture of a new model, as a user chooses it. No torch here."""

from dataclasses import asdict, dataclass
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.settings import Checked, one_of, setting

HEAD_WIDTH = 32
_MODERN = {"positions": "rotary", "norm": "rms", "norm_place": "before", "activation": "relu_squared"}
_GPT = {"positions": "learned", "norm": "layer", "norm_place": "before", "activation": "gelu"}
_PRESETS: dict[str, dict[str, Any]] = {
    "modern": _MODERN,
    "gpt-1": {**_GPT, "norm_place": "after"},
    "gpt-2": _GPT,
    "gpt-3": _GPT,  # with a sliding window in every other layer
    "llama": {**_MODERN, "activation": "swiglu"},
}


@dataclass(frozen=True, kw_only=True)
class Design(Checked):
    """Whatever is None comes from the preset."""

    preset: str = one_of("modern", "Preset", "A known design, at small size.", *_PRESETS)
    positions: str | None = one_of(
        None, "Positions", "How it knows order; rotary is RoPE.", "learned", "sinusoidal", "relative", "rotary", "alibi"
    )
    norm: str | None = one_of(None, "Norm", "LayerNorm or RMSNorm.", "layer", "rms")
    norm_place: str | None = one_of(
        None, "Norm goes", "Before each sublayer, or after each addition.", "before", "after"
    )
    activation: str | None = one_of(
        None, "Activation", "Of the feed-forward layers.", "gelu", "relu", "relu_squared", "swiglu"
    )
    heads: int | None = setting(None, "Heads", "In each layer. They share the width evenly.", 1, 256)
    mlp_width: int | None = setting(
        None, "Neurons", "The width of each feed-forward layer. With 0, the model has attention only.", 0, 65536
    )
    kv_heads: int | None = setting(
        None, "KV heads", "Fewer than there are heads gives grouped-query attention.", 1, 256
    )
    window: int | None = setting(None, "Sliding window", "Every other layer reads only this many tokens.", 1, 8192)
    experts: int | None = setting(
        None, "Experts", "Split the neurons among experts, two of which serve each token.", 1, 64
    )

    def config(self, vocab_size: int, context: int, layers: int, width: int) -> ModelConfig:
        chosen = _PRESETS[self.preset] | {name: value for name, value in asdict(self).items() if value is not None}
        gpt, gated, experts = self.preset.startswith("gpt"), chosen["activation"] == "swiglu", self.experts or 1
        neurons = (8 * width // 3 if gated else 4 * width) // (8 * experts) * 8 * experts  # equal weights either way
        heads = self.heads or width // HEAD_WIDTH
        if width % heads:
            raise WorkbenchError(f"A width of {width} cannot be shared evenly among {heads} heads.")
        activations: dict[str, Any] = {"gelu": "gelu_tanh", "swiglu": "silu"}
        return ModelConfig(
            vocab_size=vocab_size,
            context=context,
            layers=layers,
            width=width,
            heads=heads,
            kv_heads=self.kv_heads or heads,
            head_width=width // heads,
            mlp_width=max(neurons, experts) if self.mlp_width is None else self.mlp_width,
            positions=chosen["positions"],
            rotary_interleaved=chosen["positions"] == "rotary",
            norm=chosen["norm"],
            post_norm=chosen["norm_place"] == "after",
            qk_norm=self.preset == "modern",
            window=self.window or (max(1, context // 4) if self.preset == "gpt-3" else None),
            experts=experts,
            activation=activations.get(chosen["activation"], chosen["activation"]),
            gated=gated,
            qkv_bias=gpt,
            attn_out_bias=gpt,
            mlp_bias=gpt,
            tied=gpt,
        )
