"""Hub families. Each is a config mapping and a weight-name table, and both are used in both directions."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Family:
    architecture: str
    settings: dict[str, tuple[str, Any]]  # our config field: (their key, their default)
    design: dict[str, Any]  # our config fields that the family does not vary
    fixed: dict[str, Any] = field(default_factory=dict)  # their keys of which we follow one value
    prefix: str  # before every weight name but the head's; some checkpoints leave it out
    blocks: str
    # Ours: theirs. A block's names follow `blocks` and its number. Three names mean q, k and v apart.
    modules: dict[str, str | tuple[str, str, str]]
    tensors: dict[str, str]
    layout: Literal["plain", "transposed", "qkv_by_head"] = "plain"


_GPT_SETTINGS: dict[str, tuple[str, Any]] = {
    "vocab_size": ("vocab_size", None),
    "layers": ("n_layer", None),
    "width": ("n_embd", None),
    "heads": ("n_head", None),
    "mlp_width": ("n_inner", None),
    "activation": ("activation_function", "gelu_new"),
    "norm_eps": ("layer_norm_epsilon", 1e-5),
}
_SIZES: dict[str, tuple[str, Any]] = {
    "vocab_size": ("vocab_size", None),
    "layers": ("num_hidden_layers", None),
    "width": ("hidden_size", None),
    "heads": ("num_attention_heads", None),
    "mlp_width": ("intermediate_size", None),
    "context": ("max_position_embeddings", 2048),
    "tied": ("tie_word_embeddings", False),
}
_ATTENTION_BIAS: dict[str, tuple[str, Any]] = dict.fromkeys(("qkv_bias", "attn_out_bias"), ("attention_bias", False))
_QWEN_CONTEXT: dict[str, tuple[str, Any]] = {"context": ("max_position_embeddings", 32768)}
_LAYER_NORMED = {"norm": "layer", "qk_norm": False, "mlp_bias": True}


def _qkv_under(parent: str) -> tuple[str, str, str]:
    return f"{parent}.q_proj", f"{parent}.k_proj", f"{parent}.v_proj"


def _llama_like(architecture: str, settings: dict[str, tuple[str, Any]], **design: Any) -> Family:
    return Family(
        architecture=architecture,
        settings={
            **_SIZES,
            "kv_heads": ("num_key_value_heads", None),
            "head_width": ("head_dim", None),
            "activation": ("hidden_act", "silu"),
            "norm_eps": ("rms_norm_eps", 1e-6),
            "rotary_base": ("rope_theta", 10000.0),
            **settings,
        },
        design={"gated": True, "qk_norm": False, **design},
        fixed={"use_sliding_window": False, "partial_rotary_factor": 1.0},
        prefix="model.",
        blocks="layers",
        modules={
            "attn_norm": "input_layernorm",
            "attn.qkv": _qkv_under("self_attn"),
            "attn.q_norm": "self_attn.q_norm",
            "attn.k_norm": "self_attn.k_norm",
            "attn.out": "self_attn.o_proj",
            "mlp_norm": "post_attention_layernorm",
            "mlp.up": "mlp.up_proj",
            "mlp.gate": "mlp.gate_proj",
            "mlp.down": "mlp.down_proj",
            "final_norm": "norm",
        },
        tensors={"token_table": "embed_tokens.weight", "head": "lm_head.weight"},
    )


FAMILIES = {
    "gpt2": Family(
        architecture="GPT2LMHeadModel",
        settings={**_GPT_SETTINGS, "context": ("n_positions", 1024), "tied": ("tie_word_embeddings", True)},
        design={**_LAYER_NORMED, "positions": "learned", "qkv_bias": True, "attn_out_bias": True},
        fixed={"scale_attn_weights": True},
        prefix="transformer.",
        blocks="h",
        modules={
            "attn_norm": "ln_1",
            "attn.qkv": "attn.c_attn",
            "attn.out": "attn.c_proj",
            "mlp_norm": "ln_2",
            "mlp.up": "mlp.c_fc",
            "mlp.down": "mlp.c_proj",
            "final_norm": "ln_f",
        },
        tensors={"token_table": "wte.weight", "position_table": "wpe.weight", "head": "lm_head.weight"},
        layout="transposed",
    ),
    "gptj": Family(
        architecture="GPTJForCausalLM",
        settings={
            **_GPT_SETTINGS,
            "context": ("n_positions", 2048),
            "tied": ("tie_word_embeddings", False),
            "rotary_width": ("rotary_dim", 64),
        },
        design={
            **_LAYER_NORMED,
            **dict.fromkeys(("rotary_interleaved", "parallel", "shared_norm", "head_bias"), True),
        },
        fixed={"scale_attn_weights": True, "rotary": True},
        prefix="transformer.",
        blocks="h",
        modules={
            "attn_norm": "ln_1",
            "attn.qkv": _qkv_under("attn"),
            "attn.out": "attn.out_proj",
            "mlp.up": "mlp.fc_in",
            "mlp.down": "mlp.fc_out",
            "final_norm": "ln_f",
        },
        tensors={"token_table": "wte.weight", "head": "lm_head.weight", "head_bias": "lm_head.bias"},
    ),
    "gpt_neox": Family(
        architecture="GPTNeoXForCausalLM",
        settings={
            **_SIZES,
            **dict.fromkeys(_ATTENTION_BIAS, ("attention_bias", True)),
            "activation": ("hidden_act", "gelu"),
            "norm_eps": ("layer_norm_eps", 1e-5),
            "rotary_base": ("rotary_emb_base", 10000.0),
            "rotary_fraction": ("rotary_pct", 0.25),
            "parallel": ("use_parallel_residual", True),
        },
        design=_LAYER_NORMED,
        prefix="gpt_neox.",
        blocks="layers",
        modules={
            "attn_norm": "input_layernorm",
            "attn.qkv": "attention.query_key_value",
            "attn.out": "attention.dense",
            "mlp_norm": "post_attention_layernorm",
            "mlp.up": "mlp.dense_h_to_4h",
            "mlp.down": "mlp.dense_4h_to_h",
            "final_norm": "final_layer_norm",
        },
        tensors={"token_table": "embed_in.weight", "head": "embed_out.weight"},
        layout="qkv_by_head",
    ),
    "llama": _llama_like("LlamaForCausalLM", {**_ATTENTION_BIAS, "mlp_bias": ("mlp_bias", False)}),
    "qwen2": _llama_like("Qwen2ForCausalLM", _QWEN_CONTEXT, qkv_bias=True),
    "qwen3": _llama_like(
        "Qwen3ForCausalLM",
        {**_ATTENTION_BIAS, **_QWEN_CONTEXT, "head_width": ("head_dim", 128)},
        qk_norm=True,
    ),
}
