"""What kind of head each is, from where it looks on random tokens that are said twice."""

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.inspection.views import HEAD_KINDS, Floats
from workbench.core.model.abilities import Ability
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model

_ROWS, _LENGTH = 4, 50
_SCORES = Shelf[dict[str, Floats]](2)


def head_scores(model: Model) -> Job[dict[str, Floats]]:
    """For each kind, [layers, heads]: the mean attention that goes where such a head would look."""
    model.network.require("Scoring heads", Ability.ATTENTION)
    if known := model.memo.get(_SCORES, model.changes):
        return dict(known)
    network, start = model.network, model.encode("")[:1]
    length = min(_LENGTH, (network.config.context - 1) // 2, model.tokenizer.vocab_size)
    if length < 2:
        raise WorkbenchError("This model's context is too short to say a sequence twice.")
    generator = torch.Generator().manual_seed(0)
    rows = [
        start + torch.randperm(model.tokenizer.vocab_size, generator=generator)[:length].tolist() * 2
        for _ in range(_ROWS)
    ]
    by_layer: list[Tensor] = []

    def score(pattern: Tensor) -> None:
        def back(distance: int, queries: int) -> Tensor:
            return pattern.diagonal(-distance, -2, -1)[..., -queries:]

        looks = back(length - 1, length - 1), back(1, 2 * length - 1), back(length, length), pattern[..., 1:, 0]
        by_layer.append(torch.stack([each.mean((0, 2)) for each in looks]))

    layers = range(network.config.layers)
    call = model.call(hooks={f"blocks.{layer}.attn.pattern": score for layer in layers})
    residual = network.embed(model.tensor(rows), call)
    for layer in layers:
        yield Progress("Scoring heads", layer, len(layers))
        residual = network.run(residual, call, layer, layer + 1)
    scores = dict(zip(HEAD_KINDS, torch.stack(by_layer, dim=1).cpu().numpy(), strict=True))
    return dict(model.memo.put(_SCORES, scores, model.changes))
