"""A run's record as curves, read from its folder while any process writes it. No torch here."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.core.training.recipe import Metrics, Recipe
from workbench.core.training.run_folder import RunFolder

Series = NDArray[np.float64]
AXES = ("step", "tokens", "seconds")
UNITS = ("nats per token", "perplexity", "bits per byte")
_COLUMNS = ("step", "loss", "learning_rate", "gradient_norm", "seconds")
_OVERFIT_NATS = 0.03
TRAINING_ACCURACY, HELD_OUT_ACCURACY = "training accuracy", "held-out accuracy"  # of a task, at checkpoints
_KNOWN = 0.99


@dataclass(frozen=True)
class History:
    folder: Path
    recipe: Recipe
    checkpoints: list[int]
    columns: dict[str, Series]  # an entry for each step
    validated: list[Metrics]  # the lines written at checkpoints
    read_to: tuple[int, int]  # which file, and how much of it
    scores: dict[str, Series] = field(default_factory=dict)  # of a tuning run, for each step
    kept_step: int | None = None  # whose weights the folder opens as

    @property
    def steps_done(self) -> int:
        return len(self.columns["step"])

    @property
    def best(self) -> Metrics | None:
        return min(self.validated, key=lambda each: each.val_loss or 0, default=None)

    def at_checkpoints(self, score: str) -> dict[int, float]:
        return {each.step: scores[score] for each in self.validated if score in (scores := each.val_scores or {})}

    def known_at(self, accuracy: str) -> int | None:
        return next((step for step, share in self.at_checkpoints(accuracy).items() if share >= _KNOWN), None)

    @property
    def overfitting(self) -> str | None:
        if self.recipe.task:
            last = (self.validated[-1].val_scores if self.validated else None) or {}
            trained_on, held_out = last.get(TRAINING_ACCURACY, 0), last.get(HELD_OUT_ACCURACY, 0)
            told = f"It has memorised: {trained_on:.0%} of the training answers are right, and {held_out:.0%} held out."
            return told if trained_on > 0.9 and held_out < trained_on - 0.3 else None
        best, losses = self.best, self.columns["loss"]
        if not best or (self.validated[-1].val_loss or 0) < (best.val_loss or 0) + _OVERFIT_NATS:
            return None
        if losses[-10:].mean() > losses[max(0, best.step - 10) : best.step].mean():
            return None
        return (
            f"It is overfitting: since step {best.step:,}, validation loss has risen while training loss fell. "
            f"The weights that open are those of step {self.kept_step or 0:,}."
        )

    def x(self, axis: str, steps: list[int] | None = None) -> Series:
        values = self.columns["seconds" if axis == "seconds" else "step"] * (
            self.recipe.step_tokens if axis == "tokens" else 1
        )
        return values if steps is None else values[np.array(steps, dtype=int).clip(1, len(values)) - 1]

    @property
    def tokens_per_second(self) -> Series:
        return self.recipe.step_tokens / np.diff(self.columns["seconds"], prepend=0).clip(1e-6)


def read_history(folder: str | Path, earlier: History | None = None) -> History:
    """Given an `earlier` reading, only the new lines are read, and it is returned itself if nothing is new."""
    run = RunFolder(folder)
    recipe, checkpoints, identity = run.recipe(), run.checkpoints(), run.metrics_identity()
    if not earlier or earlier.folder != run.path or earlier.read_to[0] != identity:
        earlier = History(run.path, recipe, checkpoints, {name: np.zeros(0) for name in _COLUMNS}, [], (identity, 0))
    lines, offset = run.metrics(earlier.read_to[1])
    if not lines and (recipe, checkpoints) == (earlier.recipe, earlier.checkpoints):
        return earlier
    return replace(
        earlier,
        recipe=recipe,
        checkpoints=checkpoints,
        columns={
            name: np.append(old, [getattr(each, name) for each in lines]) for name, old in earlier.columns.items()
        },
        validated=[*earlier.validated, *(each for each in lines if each.val_loss is not None)],
        read_to=(identity, offset),
        kept_step=run.kept_step(),
        scores={
            name: np.append(earlier.scores.get(name, []), [(each.scores or {}).get(name, np.nan) for each in lines])
            for name in (lines and lines[0].scores) or earlier.scores
        },
    )


def smoothed(values: Series, steps: int) -> Series:
    """The mean of each value and up to `steps` - 1 before it."""
    sums, ends = np.append(0, np.cumsum(values)), np.arange(1, len(values) + 1)
    starts = (ends - max(1, steps)).clip(0)
    return (sums[ends] - sums[starts]) / (ends - starts)


def in_units(nats: Series, unit: str, bytes_per_token: float) -> Series:
    return (
        np.exp(nats.clip(max=50))
        if unit == UNITS[1]
        else nats / math.log(2) / bytes_per_token
        if unit == UNITS[2]
        else nats
    )


def differences(recipes: list[Recipe]) -> list[tuple[object, ...]]:
    """A row for each setting on which the recipes differ; for one recipe, every setting."""
    flats = [recipe.flat for recipe in recipes]
    rows = [(name, *(flat.get(name, "") for flat in flats)) for name in {key: 0 for flat in flats for key in flat}]
    return [row for row in rows if len(recipes) == 1 or any(value != row[1] for value in row[2:])]
