"""Scaling laws: fit an experiment's small runs, and predict its larger one. No torch here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from workbench.core.training.experiment import Experiment
from workbench.core.training.recipe import TrainOptions

_WIDTHS, _LENGTHS = (32, 64, 96), (1, 2, 4)
_LARGER = 128, 6
_SHORTEST_STEPS = 60
_LEAST_EXPLAINED = 0.9  # of the losses' variance
_FLOPS = 6  # for each parameter and token: two forward, and four backward


@dataclass(frozen=True)
class Point:
    parameters: int  # in the blocks
    tokens: int
    loss: float
    kind: str = "measured"  # or "predicted", or "larger" for the run that tests the prediction

    @property
    def compute(self) -> int:
        return _FLOPS * self.parameters * self.tokens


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

    def loss_for(self, compute: float, parameters: float) -> float:
        """With as many tokens as that many FLOPs allow."""
        return self.loss(parameters, compute / (_FLOPS * parameters))

    def optimal_parameters(self, compute: float) -> float:
        """Where `loss_for` is lowest: there, alpha a / N ** alpha = beta b / D ** beta."""
        balance = self.alpha * self.a / (self.beta * self.b) * (compute / _FLOPS) ** self.beta
        return float(balance ** (1 / (self.alpha + self.beta)))

    def __str__(self) -> str:
        return f"loss = {self.floor:.2f} + {self.a:.3g} / N^{self.alpha:.2f} + {self.b:.3g} / D^{self.beta:.2f}"


@dataclass(frozen=True)
class Scaling:
    points: list[Point]  # of the runs that have ended; each loss is the mean over seeds
    law: Law | None  # None if no law fits, or before the small runs have ended
    predicted: float | None
    actual: float | None
    optimal_parameters: float | None = None  # by the law, for the larger run's compute

    @property
    def summary(self) -> str:
        if self.law is None or self.predicted is None or self.optimal_parameters is None:
            return (
                "No law fits these runs: their loss does not fall steadily with both parameters and tokens. "
                "Use more text, so that no run repeats it, or longer runs."
            )
        text = f"{self.law}, for N parameters and D tokens. It predicted {self.predicted:.3f} for the larger run"
        if self.actual is not None:
            text += f", which reached {self.actual:.3f}: a miss of {self.actual - self.predicted:+.3f}"
        sizes = [each.parameters for each in self.points]
        beyond = "" if min(sizes) <= self.optimal_parameters <= max(sizes) else ", outside the sizes that were trained"
        return f"{text}. For that compute, the law's best size is {self.optimal_parameters:,.0f} parameters{beyond}."


def ladder(options: TrainOptions) -> dict[str, dict[str, Any]]:
    """Three widths for one, two and four times `options.steps`, then a wider one for six."""
    unit = options.steps or _SHORTEST_STEPS
    size = {"layers": options.layers or 2, "context": options.context or 64, "batch": options.batch or 12}
    return {
        f"{width}, {unit * length}": {"width": width, "steps": unit * length, "dropout": options.dropout or 0.0, **size}
        for width, length in (*product(_WIDTHS, _LENGTHS), _LARGER)
    }


def fit(points: Sequence[Point]) -> Law | None:
    """Least squares for the three factors, none below zero, over a grid of the two exponents.

    It is a law only if it explains the losses, and each of its two terms moves them by more than it misses.
    """
    sizes, tokens, losses = np.array([(each.parameters, each.tokens, each.loss) for each in points]).T
    alphas, betas = np.array(list(product(np.arange(0.05, 1.5, 0.025), repeat=2))).T[..., None]
    terms = np.stack(np.broadcast_arrays(1.0, sizes**-alphas, tokens**-betas), axis=-1)  # (grid, points, 3)
    factors = (np.linalg.pinv(terms) @ losses).clip(0)  # (grid, 3)
    misses = np.square(np.einsum("gpf,gf->gp", terms, factors) - losses).mean(1) ** 0.5
    floor, a, b = factors[best := misses.argmin()].tolist()
    law = Law(floor, a, alphas[best].item(), b, betas[best].item())
    miss, effects = misses[best], (law.a * sizes**-law.alpha, law.b * tokens**-law.beta)
    explains = miss**2 <= (1 - _LEAST_EXPLAINED) * losses.var()
    return law if explains and min(map(np.ptp, effects)) > miss else None


def _points(experiment: Experiment) -> list[Point | None]:
    """For each rung of the ladder, once all its seeds have ended."""
    points: list[Point | None] = []
    for runs in experiment.by_value.values():
        losses = [run.outcome.val_loss for run in runs if run.outcome]
        points.append(Point(runs[0].parameters, runs[0].tokens, fmean(losses)) if len(losses) == len(runs) else None)
    return points


def scaling_of(experiment: Experiment) -> Scaling:
    """The larger run has no part in the fit."""
    *small, larger = _points(experiment)
    points = [each for each in small if each]
    if not points or len(points) < len(small) or (law := fit(points)) is None:
        return Scaling(points, None, None, None)
    asked = prediction(experiment, law)
    points += [replace(larger, kind="larger")] if larger else []
    return Scaling(points, law, asked.loss, larger.loss if larger else None, law.optimal_parameters(asked.compute))


def prediction(experiment: Experiment, law: Law) -> Point:
    larger = experiment.runs[-1]
    return Point(larger.parameters, larger.tokens, law.loss(larger.parameters, larger.tokens), "predicted")


def at_equal_compute(law: Law, point: Point, smallest: int) -> tuple[list[float], list[float]]:
    """The law's loss by size, for that point's compute, over sizes that take in the best one."""
    best = law.optimal_parameters(point.compute)
    sizes = np.geomspace(min(smallest, best / 2), max(point.parameters, best * 2), 50).tolist()
    return sizes, [law.loss_for(point.compute, size) for size in sizes]
