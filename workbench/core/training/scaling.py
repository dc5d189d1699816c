"""Scaling laws: fit small runs, predict a larger one, then train it and see."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from workbench.core.evaluation.loss import mean_loss
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.devices import choose_device
from workbench.core.model.model import Model
from workbench.core.text.corpus import Corpus
from workbench.core.training.planning import plan, prepare
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import TrainOptions
from workbench.core.training.trainer import Trainer, uses_bf16

_WIDTHS, _LENGTHS = (32, 64, 96), (1, 2, 4)
_LARGER = 128, 6
_VALIDATION_TOKENS = 16_384
_LEAST_EXPLAINED = 0.9  # of the losses' variance


@dataclass(frozen=True)
class Point:
    parameters: int  # in the blocks
    tokens: int
    loss: float
    kind: str = "measured"  # or "predicted", or "larger" for the run that tests the prediction


@dataclass(frozen=True)
class Law:
    """loss = floor + a / parameters ** alpha + b / tokens ** beta"""

    floor: float
    a: float
    alpha: float
    b: float
    beta: float

    def loss(self, parameters: float, tokens: float) -> float:
        return float(self.floor + self.a / parameters**self.alpha + self.b / tokens**self.beta)

    def __str__(self) -> str:
        return f"loss = {self.floor:.2f} + {self.a:.3g} / N^{self.alpha:.2f} + {self.b:.3g} / D^{self.beta:.2f}"


@dataclass(frozen=True)
class Scaling:
    points: list[Point]
    law: Law | None  # None if no law fits
    predicted: float | None
    actual: float | None

    @property
    def summary(self) -> str:
        if self.law is None or self.predicted is None or self.actual is None:
            return (
                "No law fits these runs: their loss does not fall steadily with both parameters and tokens. "
                "Use more text, so that no run repeats it, or longer runs."
            )
        return (
            f"{self.law}, for N parameters and D tokens. It predicted {self.predicted:.3f} for the larger run, "
            f"which reached {self.actual:.3f}: a miss of {self.actual - self.predicted:+.3f}."
        )


def fit(points: list[Point]) -> Law | None:
    """Least squares for the three factors, none below zero, over a grid of the two exponents.

    It is a law only if it explains the losses, and each of its two terms moves them by more than it misses.
    """
    sizes, tokens, losses = np.array([(each.parameters, each.tokens, each.loss) for each in points]).T
    fits = []
    for alpha, beta in product(np.arange(0.05, 1.5, 0.025), repeat=2):
        terms = np.column_stack([np.ones(len(points)), sizes**-alpha, tokens**-beta])
        floor, a, b = factors = np.linalg.lstsq(terms, losses)[0].clip(0)
        fits.append((float(np.square(terms @ factors - losses).sum()), Law(*map(float, (floor, a, alpha, b, beta)))))
    squared_misses, law = min(fits, key=lambda pair: pair[0])
    miss, effects = (squared_misses / len(points)) ** 0.5, (law.a * sizes**-law.alpha, law.b * tokens**-law.beta)
    explains = miss**2 <= (1 - _LEAST_EXPLAINED) * losses.var()
    return law if explains and min(map(np.ptp, effects)) > miss else None


def scaling_law(
    corpus: Corpus | str | Path, options: TrainOptions, device: str = "auto", dtype: str = "auto"
) -> Job[Scaling]:
    """Three widths for one, two and four times `options.steps` (60), then a wider one for six. Yields each Point."""
    where, material = choose_device(device), (yield from prepare(corpus, options))
    bf16, unit = uses_bf16(dtype, where), options.steps or 60
    ladder = [*product(_WIDTHS, _LENGTHS), _LARGER]
    points: list[Point] = []
    for number, (width, length) in enumerate(ladder, 1):
        fixed = replace(options, seconds=None, steps=unit * length, width=width, layers=options.layers or 2)
        fixed = replace(fixed, context=options.context or 64, batch=options.batch or 12, dropout=options.dropout or 0.0)
        recipe = (yield from plan(material, fixed, where, bf16)).recipe
        point = Point(recipe.model.block_parameters, recipe.steps * recipe.step_tokens, 0.0)
        if last := number == len(ladder):
            law = fit(points)
            if law is None:
                return Scaling(points, None, None, None)
            predicted = law.loss(point.parameters, point.tokens)
            yield replace(point, loss=predicted, kind="predicted")
        trainer, label = (
            Trainer(recipe, material.split.train, Ranks(where, join=False), bf16),
            f"Run {number} of {len(ladder)}",
        )
        for step in range(recipe.steps):
            trainer.step()
            yield Progress(label, step, recipe.steps)
        model = Model(name=label, source="", network=trainer.snapshot(), tokenizer=material.tokenizer)
        loss = yield from relabel(mean_loss(model, material.split.validation, _VALIDATION_TOKENS), None)
        points.append(replace(point, loss=loss, kind="larger" if last else "measured"))
        yield points[-1]
    return Scaling(points, law, predicted, points[-1].loss)
