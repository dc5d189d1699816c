"""How much of a site a dictionary explains, and how much of the model's loss it keeps."""

import torch
from torch import Tensor

from workbench.core.evaluation.loss import token_losses
from workbench.core.events import Job, Progress
from workbench.core.model.dictionary import Dictionary, as_vectors
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.passes import Hook
from workbench.core.model.quality import Quality

_ROWS_A_PASS = 8
_BASELINES = Shelf[tuple[float, float]](8)


def _loss(model: Model, rows: Tensor, counted: Tensor, hooks: dict[str, Hook]) -> Job[float]:
    losses: list[Tensor] = []
    for part in model.tensor(rows).split(_ROWS_A_PASS):
        yield Progress("Measuring the dictionary", len(losses) * _ROWS_A_PASS, len(rows))
        losses.append(token_losses(model.logits(part[:, :-1], model.call(hooks=hooks)), part[:, 1:]))
    return float(torch.cat(losses)[counted.flatten()].mean())


def quality_of(
    model: Model, dictionary: Dictionary, rows: Tensor, text: str, counted: Tensor | None = None
) -> Job[Quality]:
    """On ids [rows, T + 1], for the base weights. Each row's first token is left as it is, and out of the figures.

    The loss is on the predictions [rows, T] that are `counted`, by default all. What follows a row's last is filling.
    """
    counted = model.tensor(torch.ones_like(rows[:, 1:], dtype=torch.bool) if counted is None else counted)
    is_text = counted.flip(1).cumsum(1).flip(1)[:, 1:] > 0
    model, (features_site, error_site) = model.base.with_dictionary(dictionary).rough, dictionary.sites
    errors, rebuilt, active = list[Tensor](), list[Tensor](), list[Tensor]()

    def drop(error: Tensor) -> None:
        errors.append(error[:, 1:].clone())
        error[:, 1:] = 0

    hooks: dict[str, Hook] = {
        error_site: drop,
        features_site: lambda x: active.append((x[:, 1:] > 0).sum(-1)),
        dictionary.writes: rebuilt.append,
    }
    spliced = yield from _loss(model, rows, counted, hooks)
    error = torch.cat(errors)[is_text]
    actual = as_vectors(torch.cat(rebuilt))[:, 1:][is_text] + error
    mean = actual.mean(0)

    def to_the_mean(x: Tensor) -> Tensor:
        shaped = mean.view(*x.shape[1:-2], 1, -1).to(x.dtype)
        return torch.cat([x[..., :1, :], shaped.expand_as(x[..., 1:, :])], -2)

    if (baselines := model.memo.get(_BASELINES, key := (dictionary.writes, rows.numpy().tobytes()))) is None:
        own = yield from _loss(model, rows, counted, {})
        found = own, (yield from _loss(model, rows, counted, {dictionary.writes: to_the_mean}))
        baselines = model.memo.put(_BASELINES, found, key)
    (own, ablated), unexplained = baselines, error.square().sum() / (actual - mean).square().sum().clamp(min=1e-12)
    recovered = (ablated - spliced) / ((ablated - own) or 1)
    return Quality(1 - float(unexplained), float(torch.cat(active)[is_text].float().mean()), recovered, text=text)
