"""Learning a task: the loss is on the answers alone, and a checkpoint counts those that are wholly right."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from workbench.core.events import Job, Progress
from workbench.core.model.model import Model
from workbench.core.training.history import HELD_OUT_ACCURACY, TRAINING_ACCURACY
from workbench.core.training.loop import Scores
from workbench.core.training.probes import probe
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Controls, Metrics, Recipe
from workbench.core.training.step import prediction_loss, training_step
from workbench.core.training.task_rows import IGNORED, Rows
from workbench.core.training.trainer import Trainer

_LEAST_SAMPLE, _LOGITS_AT_ONCE = 256, 2**23


@lru_cache(maxsize=4)
def _epoch_order(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)


def score_rows(model: Model, rows: Rows, chosen: NDArray[np.int64]) -> Job[tuple[float, float]]:
    """The loss on their answers' tokens, and the share of answers whose every token is the likeliest.

    Those are exactly the answers that greedy decoding would write, so one pass stands in for decoding.
    """
    first, length = int(rows.spans[:, 0].min()) - 1, int(rows.spans[chosen, 1].max()) - 1
    at_once = max(1, _LOGITS_AT_ONCE // (length * max(model.network.config.vocab_size, 1024)))
    nats, tokens, right = 0.0, 0, 0
    for start in range(0, len(chosen), at_once):
        yield Progress("Checking answers", start, len(chosen))
        inputs, targets = model.tensor(rows.batch(chosen[start : start + at_once], length)).unbind(1)
        logits, targets = model.network(inputs, model.call(), slice(first, None)), targets[:, first:]
        nats += functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum").item()
        tokens += int((targets != IGNORED).sum())
        right += int(((logits.argmax(-1) == targets) | (targets == IGNORED)).all(1).sum())
    return nats / tokens, right / len(chosen)


class TaskLearner(Trainer):
    checkpoints = 30

    def __init__(
        self, recipe: Recipe, rows: Rows, ranks: Ranks, bf16: bool, weights: dict[str, Tensor] | None = None
    ) -> None:
        super().__init__(recipe, rows.ids.ravel(), ranks, bf16, weights)
        self._rows, self._first = rows, int(rows.spans[:, 0].min()) - 1  # no earlier position has a target
        self._batch = self._batch.new_zeros(len(self._batch), 2, recipe.context)
        sample = max(_LEAST_SAMPLE, 4 * recipe.batch)
        self._sides = np.arange(rows.trained_on)[:sample], np.arange(rows.trained_on, len(rows.ids))[:sample]

    @property
    def steps_of_validating(self) -> float:
        """What all checkpoints cost, at a third of a step for each batch."""
        return self.checkpoints * sum(map(len, self._sides)) / self.recipe.batch / 3

    def _next_batch(self) -> Tensor:
        """Epoch after epoch, each in an order of its own."""
        recipe, count = self.recipe, self._rows.trained_on
        epochs, places = np.divmod(self.steps_done * recipe.batch + np.arange(recipe.batch), count)
        chosen = [_epoch_order(count, recipe.seed, int(each))[places[epochs == each]] for each in np.unique(epochs)]
        return torch.from_numpy(self._rows.batch(np.concatenate(chosen), recipe.context))

    def _learn(self, update: Callable[[], None]) -> tuple[Tensor, Tensor]:
        inputs, targets = self._batch[:, 0], self._batch[:, 1, self._first :]
        forward = partial(prediction_loss, self._forward, inputs, targets, self.recipe.dropout, None, self._bf16)
        return training_step(self._forward, forward, update)

    def validate(self, model: Model) -> Job[tuple[float, Scores]]:
        _, trained_on = yield from score_rows(model, self._rows, self._sides[0])
        loss, held_out = yield from score_rows(model, self._rows, self._sides[1])
        return loss, {TRAINING_ACCURACY: trained_on, HELD_OUT_ACCURACY: held_out}

    def probe(self, model: Model, metrics: Metrics, controls: Controls) -> Job[Metrics]:
        """With no prompt, a task model has nothing to write."""
        return probe(model, metrics, replace(controls, prompts=tuple(filter(None, controls.prompts))), self._ids)
