"""The effect of patching each head, neuron, or layer at a token."""

from collections.abc import Sequence
from functools import cache, partial
from time import perf_counter

import numpy as np
import torch

from workbench.core.circuits.alignment import align
from workbench.core.circuits.behavior import Behavior
from workbench.core.circuits.cases import Case, cases_of
from workbench.core.circuits.patching import Measured, Patch, estimates, measure
from workbench.core.circuits.runs import Runs
from workbench.core.circuits.views import BY_TOKEN, PATCHED, Effects, Part
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, converted
from workbench.core.inspection.views import Floats
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model

_NEURONS_A_LAYER = 12
_SITES = {"residual": "resid_pre", "attention": "attn.z", "feed-forward": "mlp.post", "neurons": "mlp.post"}
_READING = {"query": "q", "key": "k", "value": "v", "pattern": "qk"}  # which of a head's inputs read the source


def _parts(model: Model, case: Case, by: str, numbers: Sequence[int]) -> list[Part]:
    """Parts are numbered layer by layer."""
    cells = (divmod(number, _columns(model, case, by)) for number in numbers)
    if by in BY_TOKEN:
        return [Part(by, layer, position=column) for layer, column in cells]
    return [Part("neuron" if by == "neurons" else "head", layer, column) for layer, column in cells]


def _columns(model: Model, case: Case, by: str) -> int:
    config = model.network.config
    return len(case.prompt.ids) if by in BY_TOKEN else config.mlp_width if by == "neurons" else config.heads


def patches_of(first: Case, by: str, runs: Runs, parts: Sequence[Part]) -> list[Patch | None]:
    """Positions are those of the first case's prompt. In another text, they are their partners."""
    site, positions = _SITES.get(by, "attn.z"), align(first.prompt.ids, runs.given.ids)

    @cache
    def change(layer: int) -> torch.Tensor:
        if by in _READING:  # all that these can change is the head's output
            return runs.attended(layer, runs.source(layer - 1, "resid_post")[None], _READING[by])[0]
        return runs.change(layer, site)

    def patch(part: Part) -> Patch | None:
        if part.position is None:
            whole = Patch(part.layer, site, change(part.layer), part.index)
            return Patch(part.layer, site, whole.part_of(whole.change), part.index)
        place = positions[part.position] - runs.first
        return Patch(part.layer, site, change(part.layer).narrow(-2, place, 1), place=place) if place >= 0 else None

    return list(map(patch, parts))


def _patches(first: Case, by: str, runs: Runs, numbers: Sequence[int]) -> list[Patch | None]:
    return patches_of(first, by, runs, _parts(runs.model, first, by, numbers))


def _estimates(first: Case, by: str, runs: Runs) -> Floats:
    if by != "neurons":
        return estimates(runs, _patches(first, by, runs, range(len(runs.layers) * _columns(runs.model, first, by))))
    products = [(runs.change(n, "mlp.post") * runs.gradient(n, "mlp.post")).sum(0) for n in runs.layers]
    return torch.cat(products).cpu().numpy()


def patch_cases(model: Model, cases: list[Case], against: str, by: str, denoising: bool) -> Job[Effects]:
    if _SITES.get(by) == "mlp.post":
        model.network.require(f"Patching by {by}", Ability.NEURONS)
    started, first, layers = perf_counter(), cases[0], model.network.config.layers

    def shown(estimate: Floats) -> np.ndarray:
        """[layers, n]: the numbers of the parts in the map. Of neurons, it has each layer's strongest."""
        numbers = np.arange(len(estimate)).reshape(layers, -1)
        if by != "neurons":
            return numbers
        return np.take_along_axis(numbers, np.argsort(-np.abs(estimate[numbers]))[:, :_NEURONS_A_LAYER], 1)

    def effects(known: Measured) -> Effects:
        numbers = shown(known.estimate)
        columns = (
            first.prompt.labels if by in BY_TOKEN else [str(n + (by == "neurons")) for n in range(len(numbers[0]))]
        )
        parts = [list[Part | None](_parts(model, first, by, row)) for row in numbers.tolist()]
        estimate, exact, margins = (each[numbers] for each in (known.estimate, known.exact, known.margins))
        return Effects(by, known.outset, denoising, columns, parts, estimate, exact, margins, perf_counter() - started)

    work = partial(_estimates, first, by), partial(_patches, first, by), lambda each: shown(each).flatten().tolist()
    return converted(measure(model, cases, against, denoising, *work), Measured, effects)


def patch_effects(model: Model, behavior: Behavior, by: str = "heads", denoising: bool = False) -> Job[Effects]:
    """Yields the Effects as exact values replace the estimates. `by` is one of PATCHED."""
    if by not in PATCHED:
        raise WorkbenchError(f"Patch by one of {', '.join(PATCHED)}, not {by!r}.")
    cases = yield from cases_of(model, behavior)
    return (yield from patch_cases(model, cases, behavior.against, by, denoising))
