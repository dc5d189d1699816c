"""The one decoder. Models trained here and every hub family run through this forward pass.

Sites, in the order they are reached (B rows, T new positions, S all positions, D width):

    embed                      [B, T, D]  tokens and learned positions
    blocks.N.resid_pre         [B, T, D]
    blocks.N.attn.q, .k, .v    [B, heads, T, head_width]  after QK-norm and rotation
    blocks.N.attn.pattern      [B, heads, T, S]
    blocks.N.attn.z            [B, heads, T, head_width]
    blocks.N.attn.out          [B, T, D]
    blocks.N.resid_mid         [B, T, D]
    blocks.N.mlp.post          [B, T, mlp_width]  the memory coefficients
    blocks.N.mlp.out           [B, T, D]
    blocks.N.resid_post        [B, T, D]
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from workbench.core.errors import WorkbenchError
from workbench.core.model.activation_functions import ACTIVATIONS
from workbench.core.model.cache import Cache
from workbench.core.model.config import ModelConfig
from workbench.core.model.edits import Update
from workbench.core.model.experts import route
from workbench.core.model.interventions import Intervention
from workbench.core.model.positions import DISTANCES, distance_bias, rotary_turns, rotate, sinusoids
from workbench.core.model.products import linear

Hook = Callable[[Tensor], Tensor | None]  # returns a replacement, or None after only reading
Places = Tensor | slice
_ALL = slice(None)
TASK_HEAD = ("task_head.", "markers")  # how the names of its weights start

_BLOCK_SITES = (
    *("resid_pre", "attn.q", "attn.k", "attn.v", "attn.pattern", "attn.z", "attn.out"),
    *("resid_mid", "mlp.post", "mlp.out", "resid_post"),
)


@dataclass(frozen=True, kw_only=True)
class Pass:
    """Everything that holds for one call only, so nothing stays attached to the network."""

    hooks: Mapping[str, Hook] = field(default_factory=dict)
    updates: Sequence[Update] = ()
    interventions: Sequence[Intervention] = ()
    cache: Cache | None = None
    positions: Tensor | None = None  # [B or 1, T]; by default they follow the cache
    columns: Tensor | None = None  # [S]: each column's position, where texts are packed; the mask is then final
    mask: Tensor | None = None  # bool [B or 1, T or 1, S]: True where a position may be read, if causal
    dropout: float = 0.0
    # Is given each layer of experts' load-balancing loss. A list would not do: FSDP2 copies the lists in its arguments.
    on_imbalance: Callable[[Tensor], None] | None = None

    def site(self, name: str, x: Tensor) -> Tensor:
        for each in self.interventions:
            if each.unit.site == name:  # a hook then sees what the rest of the model sees
                x = x.clone()
                part = x[:, each.unit.index] if each.unit.kind == "head" else x[..., each.unit.index, None]
                part.copy_(part * each.level if each.held is None else x.new_tensor(each.held) * each.level)
        hook = self.hooks.get(name)
        changed = hook(x) if hook else None
        return x if changed is None else changed

    def drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.dropout) if self.dropout else x


def _placeholder(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, device="meta"), requires_grad=False)


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.weight = _placeholder(outputs, inputs)
        self.bias = _placeholder(outputs) if bias else None
        self.product: Callable[[Tensor], Tensor] | None = None  # a faster way to the same result

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x) if self.product else linear(x, self.weight, self.bias)


class Norm(nn.Module):
    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__()
        self.eps = config.norm_eps
        self.weight = _placeholder(width)
        self.bias = _placeholder(width) if config.norm == "layer" else None

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return functional.rms_norm(x, self.weight.shape, self.weight.to(x.dtype), self.eps)
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


def attention_scores(q: Tensor, k: Tensor, allowed: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """Scaled products [..., heads, T, S] in float32, and -inf where not allowed. The queries are the last T."""
    if (groups := q.shape[-3] // k.shape[-3]) > 1:
        k = k.repeat_interleave(groups, dim=-3)
    allowed = _causal(q.shape[-2], k.shape[-2], q.device) if allowed is None else allowed
    return ((q.float() * q.shape[-1] ** -0.5) @ k.float().mT).add_(
        torch.where(allowed, 0.0 if bias is None else bias, -torch.inf)
    )


class Attention(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.config, self.layer = config, layer
        self.qkv = Linear(config.width, sum(config.qkv_widths), config.qkv_bias)
        self.q_norm = Norm(config.head_width, config) if config.qk_norm else None
        self.k_norm = Norm(config.head_width, config) if config.qk_norm else None
        self.out = Linear(config.heads * config.head_width, config.width, config.attn_out_bias)
        self.prefix = _placeholder(2, config.kv_heads, config.prefix, config.head_width) if config.prefix else None

    def shares(self, scores: Tensor, q: Tensor, head: int | None = None) -> tuple[Tensor, Tensor | None]:
        """The pattern [..., heads, T, S] for the scores of all heads or one, and the part that a prefix takes."""
        if self.prefix is None:
            return scores.softmax(-1), None
        keys = self.prefix[0].repeat_interleave(self.config.heads // self.config.kv_heads, dim=0)
        keys = keys if head is None else keys[head, None]
        whole = torch.cat([scores, attention_scores(q, keys, keys.new_ones(1, dtype=torch.bool))], -1).softmax(-1)
        return whole[..., : scores.shape[-1]], whole[..., scores.shape[-1] :]

    def forward(self, x: Tensor, turns: Tensor | None, bias: Tensor | None, call: Pass, only: Places) -> Tensor:
        config, name = self.config, f"blocks.{self.layer}.attn"
        all_heads = self.qkv(x).reshape(*x.shape[:2], config.heads + 2 * config.kv_heads, config.head_width)
        q, k, v = all_heads.split([config.heads, config.kv_heads, config.kv_heads], dim=2)
        if self.q_norm and self.k_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        if turns is not None:
            q, k = (rotate(part, turns, config) for part in (q, k))
        q = call.site(f"{name}.q", q.transpose(1, 2))
        k = call.site(f"{name}.k", k.transpose(1, 2))
        v = call.site(f"{name}.v", v.transpose(1, 2))
        if call.cache is not None:
            k, v = call.cache.write(self.layer, k, v)

        groups = config.heads // config.kv_heads
        mask = None if call.mask is None else call.mask[:, None]
        if f"{name}.pattern" in call.hooks:
            pattern, on_prefix = self.shares(attention_scores(q, k, mask, bias), q)
            z = call.drop(call.site(f"{name}.pattern", pattern)).to(v.dtype) @ v.repeat_interleave(groups, dim=1)
            if self.prefix is not None and on_prefix is not None:
                z = z + on_prefix.to(v.dtype) @ self.prefix[1].repeat_interleave(groups, dim=0)
        else:
            if bias is not None or self.prefix is not None:
                allowed = _causal(q.shape[2], k.shape[2], q.device) if mask is None else mask
                mask = torch.where(allowed, 0.0 if bias is None else bias, -torch.inf).to(q.dtype)
            if self.prefix is not None and mask is not None:
                k, v = (
                    torch.cat([x, self.prefix[n].to(x.dtype).expand(x.shape[0], -1, -1, -1)], 2)
                    for n, x in enumerate((k, v))
                )
                mask = functional.pad(mask, (0, config.prefix or 0))
            causal = mask is None and q.shape[2] > 1
            z = functional.scaled_dot_product_attention(
                q, k, v, mask, call.dropout, is_causal=causal, enable_gqa=groups > 1
            )
        z = call.site(f"{name}.z", z)
        return call.site(f"{name}.out", call.drop(self.out(z.transpose(1, 2)[:, only].flatten(2))))


class FeedForward(nn.Module):
    """A key-value memory: rows of `up` (and `gate`) are the keys, columns of `down` the values."""

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.layer = layer
        self.activation = ACTIVATIONS[config.activation]
        self.up = Linear(config.width, config.mlp_width, config.mlp_bias)
        self.gate = Linear(config.width, config.mlp_width, config.mlp_bias) if config.gated else None
        self.router = Linear(config.width, config.experts, False) if config.experts > 1 else None
        self.down = Linear(config.mlp_width, config.width, config.mlp_bias)

    def forward(self, x: Tensor, call: Pass) -> Tensor:
        name = f"blocks.{self.layer}.mlp"
        post = self.activation(self.gate(x)) * self.up(x) if self.gate else self.activation(self.up(x))
        if self.router:  # every expert is computed and the others are zeroed, so shapes never depend on the data
            shares = route(self.router(x), call.on_imbalance)
            post = (post.unflatten(-1, (shares.shape[-1], -1)) * shares[..., None].to(post.dtype)).flatten(-2)
        post = call.site(f"{name}.post", post)
        out = self.down(post)
        for update in call.updates:
            if update.layer == self.layer:
                out = out + (post.float() @ update.keys.t() @ update.values).to(out.dtype)
        return call.site(f"{name}.out", call.drop(out))


class Block(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.name, self.parallel = f"blocks.{layer}", config.parallel
        self.post_norm = config.post_norm
        self.attn_norm = Norm(config.width, config)
        self.attn = Attention(config, layer)
        self.mlp_norm = None if config.shared_norm else Norm(config.width, config)
        self.mlp = FeedForward(config, layer)

    def forward(self, x: Tensor, turns: Tensor | None, bias: Tensor | None, call: Pass, only: Places) -> Tensor:
        x = call.site(f"{self.name}.resid_pre", x)
        if self.post_norm and self.mlp_norm:
            mid = call.site(
                f"{self.name}.resid_mid", self.attn_norm(x[:, only] + self.attn(x, turns, bias, call, only))
            )
            return call.site(f"{self.name}.resid_post", self.mlp_norm(mid + self.mlp(mid, call)))
        normed = self.attn_norm(x)
        mid = call.site(f"{self.name}.resid_mid", x[:, only] + self.attn(normed, turns, bias, call, only))
        normed = self.mlp_norm(x[:, only] if self.parallel else mid) if self.mlp_norm else normed[:, only]
        return call.site(f"{self.name}.resid_post", mid + self.mlp(normed, call))


class Transformer(nn.Module):
    """Built without storage; `with_weights` gives a usable one. Weights take no gradient unless asked to."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.token_table = _placeholder(config.vocab_size, config.width)
        learned = config.positions == "learned"
        self.position_table = _placeholder(config.context, config.width) if learned else None
        self.distance_table = _placeholder(config.heads, DISTANCES) if config.positions == "relative" else None
        self.blocks = nn.ModuleList(Block(config, layer) for layer in range(config.layers))
        self.final_norm = Norm(config.width, config)
        self.head = None if config.tied else _placeholder(config.vocab_size, config.width)
        self.head_bias = _placeholder(config.vocab_size) if config.head_bias else None
        self.task_head = Linear(config.width, config.outputs, True) if config.outputs else None
        self.markers = _placeholder(3, config.width) if config.outputs else None  # start, delimiter and extract
        self.head_product: Callable[[Tensor], Tensor] | None = None

    @classmethod
    def with_weights(cls, config: ModelConfig, weights: Mapping[str, Tensor]) -> "Transformer":
        """A network that uses these tensors themselves, not copies."""
        network = cls(config)
        network.load_state_dict(weights, assign=True)
        return network

    @property
    def device(self) -> torch.device:
        return self.token_table.device

    @property
    def unembedding(self) -> Tensor:
        return self.token_table if self.head is None else self.head

    @cached_property
    def sites(self) -> frozenset[str]:
        layers = range(self.config.layers)
        return frozenset({"embed", *(f"blocks.{n}.{site}" for n in layers for site in _BLOCK_SITES)})

    def forward(self, ids: Tensor, call: Pass | None = None, logits_at: slice = _ALL) -> Tensor:
        """Logits [B, chosen positions, vocab] for ids [B, T]. Advances the cache."""
        call = call or Pass()
        shortcut = not call.hooks  # a hook on the last layer expects every position
        residual = self.run(self.embed(ids, call), call, only=logits_at if shortcut else _ALL)
        if call.cache is not None:
            call.cache.length += ids.shape[1]
        return self.unembed(residual if shortcut else residual[:, logits_at])

    def embed(self, ids: Tensor, call: Pass) -> Tensor:
        x = functional.embedding(ids, self.token_table)
        if self.position_table is not None:
            x = x + functional.embedding(_positions(x, call), self.position_table)
        elif self.config.positions == "sinusoidal":
            x = x + sinusoids(_positions(x, call), self.config.width).to(x.dtype)
        return call.site("embed", call.drop(x))

    def run(self, residual: Tensor, call: Pass, start: int = 0, stop: int | None = None, only: Places = _ALL) -> Tensor:
        """Take a residual [B, T, D] through blocks start to stop - 1. The last finishes `only` these positions."""
        if unknown := call.hooks.keys() - self.sites:
            raise WorkbenchError(f"This model has no site named {min(unknown)}.")
        rotary = self.config.positions == "rotary"
        turns = rotary_turns(self.config, _positions(residual, call)) if rotary else None
        count, past = residual.shape[1], call.cache.length if call.cache else 0
        if call.columns is None and (call.mask is not None or (past and count > 1)):
            allowed = _causal(count, past + count, residual.device)[None]
            if call.mask is not None:  # a padding position reads itself, so that no softmax is over nothing
                allowed = allowed & (call.mask | ~_causal(count, past + count, residual.device, strict=True))
            call = replace(call, mask=allowed)
        layers = range(self.config.layers)[start:stop]
        for layer in layers:
            bias = self.score_bias(layer, count, past + count, call.columns)
            residual = self.blocks[layer](residual, turns, bias, call, only if layer == layers[-1] else _ALL)
        return residual if layers else residual[:, only]

    def score_bias(self, layer: int, new: int, total: int, columns: Tensor | None = None) -> Tensor | None:
        return distance_bias(self.config, self.distance_table, layer, new, total, self.device, columns)

    def unembed(self, residual: Tensor) -> Tensor:
        """Float32 logits for residuals [..., D]. Index the residual first to pay only for chosen places."""
        normed = self.final_norm(residual)
        if self.head_product:
            return self.head_product(normed)
        return linear(normed, self.unembedding, self.head_bias).float()


def _positions(x: Tensor, call: Pass) -> Tensor:
    if call.positions is not None:
        return call.positions
    past = call.cache.length if call.cache else 0
    return torch.arange(past, past + x.shape[1], device=x.device)[None]


def _causal(new: int, total: int, device: torch.device, strict: bool = False) -> Tensor:
    columns = torch.arange(total, device=device)
    return columns < columns[total - new :, None] if strict else columns <= columns[total - new :, None]
