"""Path patching (Wang et al. 2022): one earlier part changes only what one head's query, key or value reads."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from workbench.core.circuits.behavior import Behavior
from workbench.core.circuits.cases import cases_of
from workbench.core.circuits.patching import Measured, Patch, measure
from workbench.core.circuits.runs import Runs
from workbench.core.circuits.views import INPUTS, Effects, Part, Paths
from workbench.core.events import Job, converted
from workbench.core.inspection.attention import output_matrices
from workbench.core.inspection.views import Floats
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit


def _senders(model: Model, receiver: Unit) -> list[Part]:
    """In the order in which they write to the residual."""
    parts = [Part("embedding", 0)]
    for layer in range(receiver.layer):
        parts += [Part("head", layer, head) for head in range(model.network.config.heads)]
        parts += [Part("feed-forward", layer)] * model.network.can(Ability.NEURONS)
    return parts


def _arriving(runs: Runs, receiver: Unit) -> Tensor:
    """[senders, T, D]: the change that each makes to the receiver's input, with all parts between held as they were."""
    changes = runs.change(-1, "embed")[None]
    for layer in range(receiver.layer):
        heads = runs.change(layer, "attn.z") @ output_matrices(runs.model, layer)
        changes = runs.carried(layer, "attn", torch.cat([changes, heads]))
        if runs.network.can(Ability.NEURONS):
            memory = runs.change(layer, "mlp.post") @ runs.model.value_matrix(layer).T
            changes = torch.cat([changes, memory[None]])
        changes = runs.carried(layer, "mlp", changes)
    return changes


def _estimates(receiver: Unit, runs: Runs) -> Floats:
    """[3 x senders], for the query, then the key, then the value."""
    arriving, wanted, by_input = _arriving(runs, receiver), runs.gradient(receiver.layer, "attn.z")[receiver.index], []
    for part in "qkv":
        with torch.enable_grad():
            x = runs.entering(receiver.layer)[None].clone().requires_grad_()
            (gradient,) = torch.autograd.grad(
                (runs.attended(receiver.layer, x, part)[0, receiver.index] * wanted).sum(), x
            )
        by_input.append((arriving * gradient).sum((1, 2)))
    return torch.cat(by_input).cpu().numpy()


def _patches(receiver: Unit, runs: Runs, numbers: Sequence[int]) -> list[Patch | None]:
    arriving, made = _arriving(runs, receiver), dict[int, Patch | None]()
    for part, group in groupby(sorted(numbers), lambda number: "qkv"[number // len(arriving)]):
        chosen = list(group)
        inputs = runs.entering(receiver.layer) + arriving[[number % len(arriving) for number in chosen]]
        for number, change in zip(chosen, runs.attended(receiver.layer, inputs, part)[:, receiver.index], strict=True):
            made[number] = Patch(receiver.layer, "attn.z", change, receiver.index)
    return [made[number] for number in numbers]


def path_effects(model: Model, behavior: Behavior, receiver: Unit, denoising: bool = False) -> Job[Paths]:
    """For each earlier head, feed-forward layer and the embedding. Yields the Paths as exact values come in."""
    started, heads = perf_counter(), model.network.config.heads
    Unit.parse(str(receiver), "head").check(model.network.config)
    model.require_unit_interventions("Path patching")
    cases, senders = (yield from cases_of(model, behavior)), _senders(model, receiver)
    columns = [*map(str, range(heads)), *["FF"] * model.network.can(Ability.NEURONS), "embed"]
    parts: list[list[Part | None]] = [[None] * len(columns) for _ in range(max(1, receiver.layer))]
    places = {"embedding": len(columns) - 1, "feed-forward": heads}
    cells = [(x.layer, places.get(x.kind, x.index or 0)) for x in senders]
    for (row, column), sender in zip(cells, senders, strict=True):
        parts[row][column] = sender

    def laid_out(values: Floats) -> Floats:
        grids = np.full((len(INPUTS), len(parts), len(columns)), np.nan, np.float32)
        rows, across = zip(*cells, strict=True)
        grids[:, rows, across] = values.reshape(len(INPUTS), -1)
        return grids

    def paths(known: Measured) -> Paths:
        arrays = zip(INPUTS, *map(laid_out, (known.estimate, known.exact, known.margins)), strict=True)
        maps = [
            Effects(by, known.outset, denoising, columns, parts, estimate, exact, margins, perf_counter() - started)
            for by, estimate, exact, margins in arrays
        ]
        return Paths(receiver, *maps)

    work = partial(_estimates, receiver), partial(_patches, receiver), lambda each: list(range(len(each)))
    return (yield from converted(measure(model, cases, behavior.against, denoising, *work), Measured, paths))
