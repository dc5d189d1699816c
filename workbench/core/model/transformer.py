"""The transformer. Models trained here and every hub family run through this forward pass.

Tokens become vectors, which form the residual stream. Each block adds to it twice: attention brings in what earlier
positions hold, and a feed-forward layer looks each position up in a memory. The head turns the result into logits.

Shapes: B rows, T new positions, S all positions (those in the KV cache, then the new ones), D width.

`call` holds what belongs to one pass, such as its KV cache and dropout. `call.site(name, x)` is x, unless a hook or
an intervention at that name changes it. That is how every panel looks inside.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from workbench.core.model.abilities import Ability, Declares
from workbench.core.model.activation_functions import ACTIVATIONS
from workbench.core.model.config import ModelConfig
from workbench.core.model.experts import route
from workbench.core.model.masks import DISTANCES, additive, attention_mask, causal_mask
from workbench.core.model.passes import Pass
from workbench.core.model.positions import apply_rope, rope_table, sinusoids
from workbench.core.model.products import Linear, Product, blank, linear
from workbench.core.model.sites import check_sites

Places = Tensor | slice  # some of the T positions
ALL = slice(None)


class Norm(nn.Module):
    """RMSNorm divides each vector by its root mean square. LayerNorm takes out its mean first, and has a bias."""

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__()
        self.eps = config.norm_eps
        self.weight = blank(width)  # a parameter with a shape and no storage, until weights are loaded
        self.bias = blank(width) if config.norm == "layer" else None

    def forward(self, x: Tensor, call: Pass | None = None, site: str = "") -> Tensor:
        if call and call.reaches(site):
            centred = x.float() if self.bias is None else x.float() - x.float().mean(-1, keepdim=True)
            scale = call.site(site, (centred.square().mean(-1, keepdim=True) + self.eps).sqrt())
            return (centred / scale * self.weight + (0 if self.bias is None else self.bias)).to(x.dtype)
        if self.bias is None:  # the same, in one step
            return functional.rms_norm(x, self.weight.shape, self.weight.to(x.dtype), self.eps)
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


def attention_scores(q: Tensor, k: Tensor, mask: Tensor | None) -> Tensor:
    """q·k / √head_width [..., heads, T, S], and -inf where a position may not look. No mask means the causal one."""
    if (group := q.shape[-3] // k.shape[-3]) > 1:  # grouped-query attention: these many heads share a key
        k = k.repeat_interleave(group, dim=-3)
    mask = causal_mask(q.shape[-2], k.shape[-2], q.device) if mask is None else mask
    return ((q.float() * q.shape[-1] ** -0.5) @ k.float().mT).add_(additive(mask))


class Attention(nn.Module):
    """Each head compares a position's query with every key, and takes the mean of the values by how well they match."""

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.config, self.layer, self.name = config, layer, f"blocks.{layer}.attn"
        self.qkv = Linear(config.width, sum(config.qkv_widths), config.qkv_bias)
        self.q_norm = Norm(config.head_width, config) if config.qk_norm else None
        self.k_norm = Norm(config.head_width, config) if config.qk_norm else None
        self.out = Linear(config.heads * config.head_width, config.width, config.attn_out_bias)

    def forward(
        self, x: Tensor, norm: Callable[..., Tensor], rope: Tensor | None, mask: Tensor | None, call: Pass, only: Places
    ) -> Tensor:
        q, k, v = self.project(x, norm, call)
        if self.q_norm and self.k_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        if rope is not None:  # RoPE rotates both by their position, so that q·k depends on the distance between them
            q, k = apply_rope(q, rope, self.config), apply_rope(k, rope, self.config)
        q = call.site(f"{self.name}.q", q.transpose(1, 2))  # [B, heads, T, head_width]
        k = call.site(f"{self.name}.k", k.transpose(1, 2))
        v = call.site(f"{self.name}.v", v.transpose(1, 2))
        if call.cache is not None:
            k, v = call.cache.write(self.layer, k, v)  # now of all S positions
        z = call.site(f"{self.name}.z", self.attend(q, k, v, mask, call))
        return call.site(f"{self.name}.out", call.drop(self.write(z.transpose(1, 2)[:, only], call)))

    def project(self, x: Tensor, norm: Callable[..., Tensor], call: Pass) -> list[Tensor]:
        """Queries, keys and values, each [B, T, heads, head_width]."""
        heads, kv_heads = self.config.heads, self.config.kv_heads
        together = self.qkv(norm(x)).reshape(*x.shape[:2], heads + 2 * kv_heads, self.config.head_width)
        return list(together.split([heads, kv_heads, kv_heads], dim=2))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, call: Pass) -> Tensor:
        scores = call.site(f"{self.name}.scores", attention_scores(q, k, mask))
        pattern = call.site(f"{self.name}.pattern", scores.softmax(-1))  # each row sums to 1
        return call.drop(pattern).to(v.dtype) @ v.repeat_interleave(q.shape[1] // v.shape[1], dim=1)

    def write(self, z: Tensor, call: Pass) -> Tensor:
        """What the heads' outputs [B, T, heads, head_width] add to the residual."""
        out: Tensor = self.out(z.flatten(2))
        return out


class FeedForward(nn.Module):
    """A key-value memory. A neuron fires as far as its key, a row of `up`, matches, and adds its column of `down`."""

    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.layer, self.name = layer, f"blocks.{layer}.mlp"
        self.activation = ACTIVATIONS[config.activation]
        bias = config.mlp_bias and config.mlp_width > 0  # a layer with no neurons adds nothing at all
        self.up = Linear(config.width, config.mlp_width, bias)
        self.gate = Linear(config.width, config.mlp_width, bias) if config.gated else None
        self.router = Linear(config.width, config.experts, False) if config.experts > 1 else None
        self.down = Linear(config.mlp_width, config.width, bias)

    def forward(self, x: Tensor, call: Pass) -> Tensor:
        post = self.activation(call.site(f"{self.name}.pre", (self.gate or self.up)(x)))  # [B, T, neurons]
        if self.gate:  # as in SwiGLU
            post = post * self.up(x)
        if self.router:  # a mixture of experts: all groups of neurons but the chosen ones are zeroed
            weights = route(self.router(x), call.on_imbalance)
            post = (post.unflatten(-1, (weights.shape[-1], -1)) * weights[..., None].to(post.dtype)).flatten(-2)
        post = call.site(f"{self.name}.post", post)
        out = self.down(post)
        for update in call.updates:  # an edit is a low-rank matrix that is added to `down`
            if update.layer == self.layer:
                out = out + (post.float() @ update.keys.t() @ update.values).to(out.dtype)
        return call.site(f"{self.name}.out", call.drop(out))


class Block(nn.Module):
    def __init__(self, config: ModelConfig, layer: int, attention: type[Attention]) -> None:
        super().__init__()
        self.name, self.parallel, self.design = f"blocks.{layer}", config.parallel, config.layer_designs[layer]
        self.attn_norm = Norm(config.width, config)
        self.attn = attention(config, layer)
        self.mlp_norm = None if config.shared_norm else Norm(config.width, config)
        self.mlp = FeedForward(config, layer)

    def forward(self, x: Tensor, rope: Tensor | None, mask: Tensor | None, call: Pass, only: Places) -> Tensor:
        """The residual after this block at `only` these positions. Their queries read the keys of all."""
        attn_norm = partial(self.attn_norm, call=call, site=f"{self.name}.attn_norm.scale")
        mlp_norm = partial(self.mlp_norm or self.attn_norm, call=call, site=f"{self.name}.mlp_norm.scale")
        x = call.site(f"{self.name}.resid_pre", x)
        if self.design.norms == "after":  # as in the first transformer: each sum is normed
            mid = attn_norm(x[:, only] + self.attn(x, lambda x: x, rope, mask, call, only))
            mid = call.site(f"{self.name}.resid_mid", mid)
            end = mlp_norm(mid + self.mlp(call.site(f"{self.name}.mlp.in", mid), call))
        else:  # since GPT-2: each part reads a normed copy, so the residual stays a plain sum of what they wrote
            mid = self.attn(x, attn_norm, rope, mask, call, only) + x[:, only]
            mid = call.site(f"{self.name}.resid_mid", mid)
            read = call.site(f"{self.name}.mlp.in", x[:, only] if self.parallel else mid)
            end = mid + self.mlp(mlp_norm(read), call)
        return call.site(f"{self.name}.resid_post", end)


class Transformer(nn.Module, Declares):
    def __init__(self, config: ModelConfig, attention: type[Attention] = Attention) -> None:
        super().__init__()
        self.config = config
        self.token_table = blank(config.vocab_size, config.width)
        self.position_table = blank(config.context, config.width) if config.positions == "learned" else None
        self.distance_table = blank(config.heads, DISTANCES) if config.positions == "relative" else None
        self.blocks = nn.ModuleList(Block(config, layer, attention) for layer in range(config.layers))
        self.final_norm = Norm(config.width, config)
        self.head = None if config.tied else blank(config.vocab_size, config.width)
        self.head_bias = blank(config.vocab_size) if config.head_bias else None
        self.head_product: Product = linear  # x @ weight.T + bias

        self.abilities = {Ability.ATTENTION}  # jobs and panels ask for what they need
        if config.mlp_width:
            self.abilities.add(Ability.NEURONS)
        if all(each.attention != "bidirectional" for each in config.layer_designs):
            self.abilities |= {Ability.CAUSAL, Ability.CUTTABLE_CACHE}
        if all(each.norms == "before" for each in config.layer_designs):
            self.abilities.add(Ability.ADDITIVE_RESIDUAL)

    @property
    def device(self) -> torch.device:
        return self.token_table.device

    @property
    def unembedding(self) -> Tensor:
        """[vocab, D]. A tied head is the token table itself."""
        return self.token_table if self.head is None else self.head

    def forward(self, ids: Tensor, call: Pass | None = None, logits_at: slice = ALL) -> Tensor:
        """Logits [B, chosen positions, vocab] for ids [B, T]."""
        call = call or Pass()
        early, late = (ALL, logits_at) if call.hooks else (logits_at, ALL)  # a hook expects every position
        residual = self.run(self.embed(ids, call), call, only=early)
        if call.cache is not None:
            call.cache.length += ids.shape[1]
        return self.unembed(residual[:, late], call)

    def embed(self, ids: Tensor, call: Pass, embeddings: Tensor | None = None) -> Tensor:
        """The residual's start [B, T, D]. `embeddings` of that shape take the place of the tokens' own."""
        x = functional.embedding(ids, self.token_table) if embeddings is None else embeddings
        if self.position_table is not None:
            x = x + functional.embedding(call.positions_of(x), self.position_table)
        elif self.config.positions == "sinusoidal":
            x = x + sinusoids(call.positions_of(x), self.config.width).to(x.dtype)
        return call.site("embed", call.drop(x))

    def run(self, residual: Tensor, call: Pass, start: int = 0, stop: int | None = None, only: Places = ALL) -> Tensor:
        """Take a residual [B, T, D] through blocks start to stop - 1, and return it at `only` these positions."""
        config, layers = self.config, range(self.config.layers)[start:stop]
        check_sites(call.hooked_in_network, config)
        rope = rope_table(config, call.positions_of(residual)) if config.positions == "rotary" else None
        # A mask says where each position may look: at all earlier ones, at a sliding window of them, or everywhere.
        kinds = {config.layer_designs[layer].attention for layer in layers}
        masks = {kind: attention_mask(config, kind, self.distance_table, call, residual) for kind in kinds}
        for layer in layers:
            block, mask = self.blocks[layer], masks[config.layer_designs[layer].attention]
            if layer == layers[-1] and not call.is_positional:  # no later block reads the other positions
                residual, only = block(residual, rope, mask, call, only), ALL
            else:
                residual = block(residual, rope, mask, call, ALL)
        return residual[:, only]

    def unembed(self, residual: Tensor, call: Pass | None = None) -> Tensor:
        """Logits [..., vocab] in float32, for residuals [..., D]."""
        normed = self.final_norm(residual, call, "final_norm.scale")
        return self.head_product(normed, self.unembedding, self.head_bias).float()
