"""Activation patching: change one activation, run the rest of the model, and see how far the metric moves.

The gradient times the change estimates every effect from one pass (attribution patching). Exact values follow.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from workbench.core.circuits.cases import Case
from workbench.core.circuits.runs import Runs, runs_of, site_name
from workbench.core.circuits.views import Outset
from workbench.core.events import Job, Progress
from workbench.core.inspection.views import Floats
from workbench.core.model.model import Model
from workbench.core.model.transformer import ALL

_FIRST_ROUND, _GROWTH = 12, 2
_BATCH_TOKENS = 768


@dataclass(frozen=True)
class Patch:
    """What is added to one site of the base run, so that a part of it is as in the source."""

    layer: int
    site: str
    change: Tensor  # to the part, at each position from `first` on, or at its one position
    index: int | None = None  # one head or neuron
    place: int | None = None  # one position, counted from `first`

    def part_of(self, x: Tensor) -> Tensor:
        """Of one row of the site, at all positions."""
        if self.index is None:
            return x
        return x[self.index] if x.ndim == 3 else x[:, self.index, None]

    def estimate(self, gradient: Tensor) -> Tensor:
        part = self.part_of(gradient)
        return (self.change * (part if self.place is None else part.narrow(-2, self.place, 1))).sum()

    def apply(self, x: Tensor, start: int) -> None:
        """x holds the positions from `start` on."""
        if self.place is None:
            self.part_of(x).add_(self.change[..., start:, :].to(x.dtype))
        elif self.place >= start:
            self.part_of(x).narrow(-2, self.place - start, 1).add_(self.change.to(x.dtype))


def estimates(runs: Runs, patches: Sequence[Patch | None]) -> Floats:
    """None stands for a patch that changes nothing."""
    values, real = np.zeros(len(patches), np.float32), {n: each for n, each in enumerate(patches) if each}
    if real:
        gradient = cache(runs.gradient)
        values[list(real)] = torch.stack([x.estimate(gradient(x.layer, x.site)) for x in real.values()]).cpu().numpy()
    return values


def _patched_metrics(runs: Runs, patches: Sequence[Patch]) -> Job[Tensor]:
    """One row for each patch, in the order of their layers. A row joins the batch at the layer that it changes."""
    count = runs.length - runs.first
    x = runs.entering(0)[None][:0]

    def apply(rows: dict[int, Patch], site: str, value: Tensor) -> None:
        for row, patch in rows.items():
            if patch.site == site:
                patch.apply(value[row], count - value.shape[-2])

    for layer in runs.layers[patches[0].layer :]:
        yield None
        rows = {row: patch for row, patch in enumerate(patches) if patch.layer == layer}
        if rows:
            x = torch.cat([x, runs.entering(layer).expand(len(rows), -1, -1)])
        hooks = {site_name(layer, each.site): partial(apply, rows, each.site) for each in rows.values()}
        only = slice(-1, None) if layer == runs.layers[-1] else ALL
        x = runs.network.run(x, runs.call(hooks), layer, layer + 1, only)
    return runs.metric_of(x[:, -1])


def _batch_rows(runs: Runs) -> int:
    return max(1, _BATCH_TOKENS // (runs.length - runs.first))


def exact_effects(runs: Runs, patches: Sequence[Patch | None]) -> Job[Floats]:
    values, real = np.zeros(len(patches), np.float32), {n: each for n, each in enumerate(patches) if each}
    order, size = sorted(real, key=lambda n: real[n].layer), _batch_rows(runs)
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        metrics = yield from _patched_metrics(runs, [real[n] for n in batch])
        values[batch] = metrics.cpu().numpy() - runs.base_metric
    return values


@dataclass(frozen=True)
class Measured:
    """Means over the cases, for each patch."""

    outset: Outset
    estimate: Floats
    exact: Floats  # NaN until measured
    margins: Floats  # of the exact value, or until then of the estimate


def _margins(values: Floats) -> Floats:
    """Half the width of Student's 95% interval for the mean of [cases, n]."""
    if len(values) < 2:
        return np.full(values.shape[1], np.nan, np.float32)
    from scipy.special import stdtrit  # slow to import, and one pair has no need of it

    return np.asarray(stdtrit(len(values) - 1, 0.975) * values.std(0, ddof=1) / np.sqrt(len(values)), np.float32)


def _rounds(order: list[int], batch: int) -> Iterator[list[int]]:
    """A small first round shows the largest effects soon. Full batches are faster."""
    size = _FIRST_ROUND
    while order:
        yield order[:size]
        order, size = order[size:], max(size * _GROWTH, batch)


def measure(
    model: Model,
    cases: Sequence[Case],
    against: str,
    denoising: bool,
    estimated: Callable[[Runs], Floats],
    patches: Callable[[Runs, Sequence[int]], list[Patch | None]],
    chosen: Callable[[Floats], list[int]],
) -> Job[Measured]:
    """Yields what is known so far.

    Patches go by number. `estimated` gives the estimate of each, and `patches` makes those with some numbers.
    `chosen` picks from the mean estimates the numbers that are to be measured.
    """
    outsets, rows = [], []
    for done, case in enumerate(cases):
        yield Progress("Estimating by the gradient", done, len(cases))
        runs = yield from runs_of(model, case, denoising, with_gradients=True)
        outsets.append(runs.outset(against))
        rows.append(estimated(runs))
    metric, contrast_metric = np.mean([(each.metric, each.contrast_metric) for each in outsets], 0).tolist()
    outset = replace(outsets[0], metric=metric, contrast_metric=contrast_metric, count=len(cases))
    estimate = np.mean(rows, 0)
    known = Measured(outset, estimate, np.full_like(estimate, np.nan), _margins(np.stack(rows)))
    order, done = sorted(chosen(estimate), key=lambda n: -abs(estimate[n])), 0
    for numbers in _rounds(order, _batch_rows(runs)):
        yield known
        rows = []
        for case in cases:
            yield Progress("Measuring each effect", done := done + len(numbers), len(order) * len(cases))
            runs = (yield from runs_of(model, case, denoising)) if len(cases) > 1 else runs
            rows.append((yield from exact_effects(runs, patches(runs, numbers))))
        known = replace(known, exact=known.exact.copy(), margins=known.margins.copy())
        known.exact[numbers], known.margins[numbers] = np.mean(rows, 0), _margins(np.stack(rows))
    return known
