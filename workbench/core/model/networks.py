"""The network for a config: the plain transformer, with what speed, research and tuning add to it."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.model.config import ModelConfig
from workbench.core.model.masks import additive, attention_mask, causal_mask
from workbench.core.model.passes import Pass
from workbench.core.model.products import Linear, blank
from workbench.core.model.transformer import Attention, Transformer, attention_scores

TASK_HEAD = ("task_head.", "markers")  # how the names of its weights start


class FastAttention(Attention):
    """One fused kernel, unless the scores are wanted. Heads get inputs and results of their own only if those are."""

    def project(self, x: Tensor, norm: Callable[..., Tensor], call: Pass) -> list[Tensor]:
        parts, sites = super().project(x, norm, call), [f"{self.name}.{part}_input" for part in "qkv"]
        for n, site in enumerate(sites):
            if call.reaches(site):
                rows, shape = slice(sum(self.config.qkv_widths[:n]), None), parts[n].shape[2:]
                inputs = norm(call.site(site, x[:, None].repeat(1, shape[0], 1, 1)))
                weight = self.qkv.weight[rows][: shape.numel()].unflatten(0, shape)
                bias = 0 if self.qkv.bias is None else self.qkv.bias[rows][: shape.numel()].view(shape)
                parts[n] = (inputs @ weight.mT).transpose(1, 2).contiguous() + bias
        return parts

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, call: Pass) -> Tensor:
        if call.reaches(f"{self.name}.scores", f"{self.name}.pattern"):
            return super().attend(q, k, v, mask, call)
        mask = mask if mask is None or mask.dtype == torch.bool else mask.to(q.dtype)
        causal, grouped = mask is None and q.shape[2] > 1, self.config.heads > self.config.kv_heads
        return functional.scaled_dot_product_attention(q, k, v, mask, call.dropout, causal, enable_gqa=grouped)

    def write(self, z: Tensor, call: Pass) -> Tensor:
        if not call.reaches(site := f"{self.name}.result"):
            return super().write(z, call)
        results = call.site(
            site, z.transpose(1, 2).to(self.out.weight.dtype) @ self.out.weight.T.unflatten(0, z.shape[2:])
        )
        return results.sum(1) + (0 if self.out.bias is None else self.out.bias)


class PrefixAttention(FastAttention):
    """Prefix tuning: trained keys and values that every position also reads. Sites show only the text's columns."""

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__(config, layer)
        self.prefix = blank(2, config.kv_heads, config.prefix or 0, config.head_width)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, call: Pass) -> Tensor:
        columns = k.shape[2]

        def on_text(site: str, x: Tensor) -> Tensor:
            return torch.cat([call.site(site, x[..., :columns]), x[..., columns:]], -1)

        sites = filter(call.reaches, (f"{self.name}.scores", f"{self.name}.pattern"))
        inner = Pass(hooks={site: partial(on_text, site) for site in sites}, dropout=call.dropout)
        mask = additive(causal_mask(q.shape[2], columns, q.device) if mask is None else mask)
        keys, values = self.prefix.to(k.dtype)[:, None].expand(-1, k.shape[0], -1, -1, -1).unbind()
        k, v = torch.cat([k, keys], 2), torch.cat([v, values.to(v.dtype)], 2)
        return super().attend(q, k, v, functional.pad(mask, (0, self.config.prefix or 0)), inner)


class WithTaskHead(Transformer):
    """GPT-1's classifier: three more tokens frame the text, and a linear layer reads the last position."""

    def __init__(self, config: ModelConfig, attention: type[Attention]) -> None:
        super().__init__(config, attention)
        self.task_head = Linear(config.width, config.outputs or 0, True)
        self.markers = blank(3, config.width)  # start, delimiter and extract, whose ids are -1, -2 and -3

    def embed(self, ids: Tensor, call: Pass, embeddings: Tensor | None = None) -> Tensor:
        table = functional.embedding(ids.clamp(min=0), self.token_table)
        own = table.where((ids >= 0)[..., None], functional.embedding((-1 - ids).clamp(min=0), self.markers))
        return super().embed(ids, call, own if embeddings is None else embeddings)


def blank_network(config: ModelConfig) -> Transformer:
    """Its parameters have names and shapes, and no storage."""
    attention = PrefixAttention if config.prefix else FastAttention
    return WithTaskHead(config, attention) if config.outputs else Transformer(config, attention)


def network_with(config: ModelConfig, weights: Mapping[str, Tensor]) -> Transformer:
    """It uses these tensors themselves, not copies. They take no gradient unless asked to."""
    network = blank_network(config)
    network.load_state_dict(weights, assign=True)
    return network


def pattern_of(network: Transformer, layer: int, q: Tensor, k: Tensor, head: int | None) -> Tensor:
    """[heads or 1, T, S] from the queries of the last T positions and all keys, of every head or of this one."""
    config, attention = network.config, network.get_submodule(f"blocks.{layer}.attn")
    kind, earlier = config.layer_designs[layer].attention, k.shape[1] - q.shape[1]
    mask = attention_mask(config, kind, network.distance_table, Pass(), q, earlier)
    heads = slice(None) if head is None else slice(head, head + 1)
    scores = attention_scores(q, k, None if mask is None else mask[0, heads] if mask.shape[1] > 1 else mask[0])
    if not isinstance(attention, PrefixAttention):
        return scores.softmax(-1)
    keys = attention.prefix[0].repeat_interleave(config.heads // config.kv_heads, dim=0)[heads]
    return torch.cat([scores, attention_scores(q, keys, keys.new_zeros(1))], -1).softmax(-1)[..., : len(k[0])]
