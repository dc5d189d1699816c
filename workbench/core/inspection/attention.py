"""Attention patterns, raw or weighted by how much each position's value adds."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.events import Job, Progress
from workbench.core.inspection.reading import Reading, read
from workbench.core.inspection.views import Attention, Floats
from workbench.core.model.masks import additive, attention_mask, causal_mask
from workbench.core.model.model import Model
from workbench.core.model.passes import Pass
from workbench.core.model.sites import Unit
from workbench.core.text.prompts import Prompt

_THUMBNAIL_SIDE = 48


def output_matrices(model: Model, layer: int) -> Tensor:
    """[heads, head_width, width]: how each head writes to the residual."""
    matrix = model.network.get_parameter(f"blocks.{layer}.attn.out.weight").float()
    return matrix.T.unflatten(0, (model.network.config.heads, -1))


def mask_of(reading: Reading, layer: int, head: int = 0) -> Tensor:
    """[T, T], as it is added to a head's scores: -inf where a query may not look, else 0 or a bias for the distance."""
    network, x = reading.network, reading.sites["embed"]
    kind = network.config.layer_designs[layer].attention
    mask = attention_mask(network.config, kind, network.distance_table, Pass(), x)
    return additive(causal_mask(len(x), len(x), x.device) if mask is None else mask[0, head % mask.shape[1]])


def _patterns(model: Model, reading: Reading, layer: int, head: int | None, weighted: bool) -> Tensor:
    patterns = reading.patterns(layer, head)
    if not weighted:
        return patterns
    writers = output_matrices(model, layer)[slice(None) if head is None else slice(head, head + 1)]
    values = reading.of_head(layer, "attn.v", head).float()
    values = values.repeat_interleave(len(writers) // len(values), dim=0)
    return functional.normalize(patterns * (values @ writers).norm(dim=-1)[:, None], p=1, dim=-1)


def attention(model: Model, prompt: Prompt, head: Unit, weighted: bool = False) -> Job[Attention]:
    """One head. Weighted, each key's share is multiplied by the norm of what its value writes, then rescaled."""
    head.check(model.network.config)
    reading = yield from read(model, prompt)
    q, k = (reading.of_head(head.layer, site, head.index)[0].float().cpu() for site in ("attn.q", "attn.k"))
    pattern = _patterns(model, reading, head.layer, head.index, weighted)[0]
    masked = mask_of(reading, head.layer).isneginf() & (pattern == 0)  # an intervention can put a share there
    queries = (q * q.shape[-1] ** -0.5).numpy()
    return Attention(head, reading.labels, pattern.cpu().numpy(), queries, k.numpy().copy(), masked.cpu().numpy())


def attention_thumbnails(model: Model, prompt: Prompt, weighted: bool = False) -> Job[Floats]:
    """[layers, heads, t, t]: every pattern, max-pooled if it is large, and NaN where all of a cell is masked."""
    reading, thumbnails = (yield from read(model, prompt)), []
    pool, masked = -(-len(reading.ids) // _THUMBNAIL_SIDE), dict[str, Tensor]()
    for layer in reading.layers:
        if (kind := model.network.config.layer_designs[layer].attention) not in masked:
            masked[kind] = functional.max_pool2d(mask_of(reading, layer)[None], pool, ceil_mode=True).isneginf()
        for head in range(model.network.config.heads) if pool > 4 else [None]:  # long ones yield often
            yield Progress("Drawing heads", layer, len(reading.layers))
            pooled = functional.max_pool2d(_patterns(model, reading, layer, head, weighted), pool, ceil_mode=True)
            thumbnails.append(pooled.masked_fill(masked[kind] & (pooled == 0), torch.nan).cpu().numpy())
    joined = np.concatenate(thumbnails)
    return joined.reshape(len(reading.layers), -1, *joined.shape[1:])
