"""Reading a prompt: the next-token prediction, attention patterns and feed-forward activations."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.inspection.views import Attention, Prediction
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import write_tensors
from workbench.core.model.transformer import Hook
from workbench.core.sampling.decoding import likeliest

MAX_TOKENS = 1024  # patterns grow with the square of this
_THUMBNAIL_SIDE = 48


def visible_ids(model: Model, prompt: str) -> tuple[list[int], int]:
    """The end of the prompt that is inspected, and how many tokens before it are left out."""
    ids = model.encode(prompt)
    kept = ids[-min(model.network.config.context, MAX_TOKENS) :]
    return kept, len(ids) - len(kept)


def read_through(model: Model, ids: list[int], hooks: dict[str, Hook]) -> Job[Tensor]:
    """The final residual [T, D], a layer at a time so that a long prompt can be cancelled."""
    network, call = model.network, model.call(hooks=hooks)
    residual = network.embed(model.tensor([ids]), call)
    for layer in range(network.config.layers):
        yield Progress("Reading the prompt", layer, network.config.layers)
        residual = network.run(residual, call, layer, layer + 1)
    return residual[0]


def at_every_layer(model: Model, site: str) -> list[str]:
    return [f"blocks.{layer}.{site}" for layer in range(model.network.config.layers)]


def record(model: Model, ids: list[int], sites: list[str]) -> Job[tuple[Tensor, dict[str, Tensor]]]:
    """The final residual, and the value at each site in float32, without the batch axis."""
    seen: dict[str, Tensor] = {}

    def keep(name: str, value: Tensor) -> None:
        seen[name] = value[0].float()

    return (yield from read_through(model, ids, {name: partial(keep, name) for name in sites})), seen


def predict(model: Model, prompt: str) -> Job[Prediction]:
    ids, dropped = visible_ids(model, prompt)
    residual = yield from read_through(model, ids, {})
    candidates = likeliest(model, model.network.unembed(residual[-1]).softmax(-1))
    return Prediction(ids, [model.tokenizer.label(token) for token in ids], dropped, candidates)


def attention(model: Model, prompt: str, layer: int) -> Job[Attention]:
    """Every head in small, and one layer's in full: all of them in full can take gigabytes."""
    ids, _ = visible_ids(model, prompt)
    thumbnails: list[Tensor] = []
    chosen: list[Tensor] = []

    def keep(pattern: Tensor) -> None:
        if len(thumbnails) == layer:
            chosen.append(pattern[0].cpu())
        thumbnails.append(functional.max_pool2d(pattern[0], -(-len(ids) // _THUMBNAIL_SIDE), ceil_mode=True))

    yield from read_through(model, ids, dict.fromkeys(at_every_layer(model, "attn.pattern"), keep))
    labels = [model.tokenizer.label(token) for token in ids]
    return Attention(labels, torch.stack(thumbnails).cpu().numpy(), layer, chosen[0].numpy())


def inspect(model: Model, prompt: str, out: str | Path | None = None) -> Job[dict[str, Tensor]]:
    """`ids` [T], `logits` [T, V], `blocks.N.attn.pattern` [H, T, T] and `blocks.N.mlp.post` [T, F]."""
    ids, dropped = visible_ids(model, prompt)
    if dropped:
        raise WorkbenchError(f"The prompt has {len(ids) + dropped:,} tokens, and {len(ids):,} can be inspected.")
    sites = at_every_layer(model, "attn.pattern") + at_every_layer(model, "mlp.post")
    residual, seen = yield from record(model, ids, sites)
    tensors = {"ids": torch.tensor(ids), "logits": model.network.unembed(residual), **seen}
    if out:
        write_tensors(Path(out), tensors)
    return {name: tensor.cpu() for name, tensor in tensors.items()}
