"""What a head's weights do, whatever the prompt (Elhage et al. 2021)."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.core.circuits.cases import MAX_TOKENS
from workbench.core.circuits.runs import Sites, site_name
from workbench.core.circuits.views import Grid, HeadWeights
from workbench.core.events import Job
from workbench.core.inspection.attention import output_matrices
from workbench.core.inspection.readout import value_logits
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.model.passes import Pass
from workbench.core.model.sites import Unit
from workbench.core.text.prompts import Prompt

_PROMOTED = 5


def _projected(model: Model, head: Unit, ids: list[int]) -> list[Tensor]:
    """The query, key and value [n, head_width] of each token by itself, with no position and no context.

    Above the first layer, a token also has what the first feed-forward layer adds to it. Models use that layer as
    a part of the embedding, and without it most heads look like noise.
    """
    network, seen = model.network, Sites()
    x = network.token_table[ids][:, None]
    if head.layer:
        x = network.run(x, Pass(updates=model.updates, hooks={"blocks.0.attn.out": torch.zeros_like}), 0, 1)
    hooks = {site_name(head.layer, f"attn.{part}"): partial(seen.__setitem__, part) for part in "qkv"}
    network.run(x, Pass(hooks=hooks), head.layer, head.layer + 1, only=slice(0))
    return [seen[part][:, head.index * seen[part].shape[1] // network.config.heads, 0].float() for part in "qkv"]


def _input_matrices(model: Model, layer: int) -> list[Tensor]:
    """W_Q, W_K and W_V, each [heads, D, head_width], with the norms' gains and centring folded in."""
    config, weights = model.network.config, dict(model.network.get_submodule(f"blocks.{layer}").named_parameters())
    matrix, matrices = weights["attn.qkv.weight"].float(), []
    if config.layer_designs[layer].norms == "before":
        matrix = matrix * weights["attn_norm.weight"].float()
        matrix = matrix - matrix.mean(-1, keepdim=True) if config.norm == "layer" else matrix
    for part, rows in zip("qkv", matrix.split(config.qkv_widths), strict=True):
        heads = rows.unflatten(0, (-1, config.head_width)).mT
        heads = heads * weights[gain].float() if (gain := f"attn.{part}_norm.weight") in weights else heads
        matrices.append(heads.repeat_interleave(config.heads // len(heads), dim=0))
    return matrices


def _product_norm(left: Tensor, middle: Tensor, right: Tensor) -> Tensor:
    """‖A M Bᵀ‖ from AᵀA, M and BᵀB, which are only as wide as a head."""
    return ((left @ middle) * (middle @ right)).sum((-2, -1)).sqrt()


def _composition(model: Model, head: Unit) -> Job[Tensor]:
    """[3, earlier layers, heads]: ‖OV · X‖ / (‖OV‖ ‖X‖), where X is this head's QK, its KQ, and its OV."""
    q, k, v = (each[head.index] for each in _input_matrices(model, head.layer))
    readers, scores = [(q, k), (k, q), (v, output_matrices(model, head.layer)[head.index].T)], []
    for layer in range(head.layer):
        yield None
        values, outputs = _input_matrices(model, layer)[2], output_matrices(model, layer)
        if model.network.config.norm == "layer":  # what no norm lets through would only thin the score
            outputs = outputs - outputs.mean(-1, keepdim=True)
        gram = values.mT @ values
        size = (gram * (outputs @ outputs.mT)).sum((-2, -1)).sqrt()
        for first, second in readers:
            own = ((first.T @ first) * (second.T @ second)).sum().sqrt()
            scores.append(_product_norm(gram, outputs @ first, second.T @ second) / (size * own).clamp(min=1e-30))
    return torch.stack(scores).unflatten(0, (-1, 3)).transpose(0, 1)


def head_weights(model: Model, prompt: Prompt, head: Unit) -> Job[HeadWeights]:
    """The QK and OV circuits over the prompt's tokens, and the head's composition with each earlier head."""
    config = model.network.config
    model.network.require("A head's weights", Ability.ATTENTION)
    Unit.parse(str(head), "head").check(config)
    ids = list(dict.fromkeys(model.encode(prompt)))[-MAX_TOKENS:]
    labels, (q, k, v) = list(map(model.tokenizer.label, ids)), _projected(model, head, ids)
    scores, logits = (
        q @ k.T * config.head_width**-0.5,
        value_logits(model, v @ output_matrices(model, head.layer)[head.index]),
    )
    scores -= scores.mean(-1, keepdim=True)  # softmax ignores what a query's scores share
    top = logits.topk(min(_PROMOTED, logits.shape[1])).indices.tolist()
    grids = {
        "QK": Grid(
            "QK", ("query token", "key token", "score, less its row's mean"), labels, labels, scores.cpu().numpy()
        ),
        "OV": Grid(
            "OV", ("token read", "token predicted", "rise in its logit"), labels, labels, logits[:, ids].cpu().numpy()
        ),
    }
    if head.layer:
        rows, columns = list(map(str, range(head.layer))), list(map(str, range(config.heads)))
        for part, values in zip("QKV", (yield from _composition(model, head)).cpu().numpy(), strict=True):
            grids[f"{part}-composition"] = Grid(
                f"{part}-composition", ("layer", "head", "composition"), rows, columns, values
            )
    promotes = {label: list(map(model.tokenizer.label, row)) for label, row in zip(labels, top, strict=True)}
    copied = float(np.mean([token in row for token, row in zip(ids, top, strict=True)]))
    return HeadWeights(head, grids, promotes, copied, config.width**-0.5)
