"""Attention patterns, raw or weighted by how much each position's value adds."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from workbench.core.events import Job, Progress
from workbench.core.inspection.reading import Reading, read
from workbench.core.inspection.views import Attention, Floats
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit
from workbench.core.text.prompts import Prompt

_THUMBNAIL_SIDE = 48


def output_matrices(model: Model, layer: int) -> Tensor:
    """[heads, head_width, width]: how each head writes to the residual."""
    matrix = model.network.get_parameter(f"blocks.{layer}.attn.out.weight").float()
    return matrix.T.unflatten(0, (model.network.config.heads, -1))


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
    pattern = _patterns(model, reading, head.layer, head.index, weighted)[0].cpu().numpy()
    return Attention(head, reading.labels, pattern, (q * q.shape[-1] ** -0.5).numpy(), k.numpy().copy())


def attention_thumbnails(model: Model, prompt: Prompt, weighted: bool = False) -> Job[Floats]:
    """[layers, heads, t, t]: every pattern, max-pooled if it is large."""
    reading, thumbnails = (yield from read(model, prompt)), []
    pool = -(-len(reading.ids) // _THUMBNAIL_SIDE)
    for layer in reading.layers:
        for head in range(model.network.config.heads) if pool > 4 else [None]:  # long ones yield often
            yield Progress("Drawing heads", layer, len(reading.layers))
            patterns = _patterns(model, reading, layer, head, weighted)
            thumbnails.append(functional.max_pool2d(patterns, pool, ceil_mode=True).cpu().numpy())
    joined = np.concatenate(thumbnails)
    return joined.reshape(len(reading.layers), -1, *joined.shape[1:])
