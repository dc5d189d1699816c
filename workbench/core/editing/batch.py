"""Keeping many facts as one edit: together, or one after another."""

from collections.abc import Sequence

import torch

from workbench.core.editing.editor import methods, update_for
from workbench.core.editing.memit import memit, with_updates
from workbench.core.editing.request import TOGETHER, EditOptions
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.abilities import Ability
from workbench.core.model.edits import Edit, Statement, Update
from workbench.core.model.model import Model


def edit_many(model: Model, statements: Sequence[Statement], label: str, options: EditOptions) -> Job[Model]:
    """The model with all the statements as one more edit."""
    options, bare = options.for_many(), model.with_interventions(())
    model.network.require("An edit", Ability.CAUSAL, Ability.NEURONS, Ability.ADDITIVE_RESIDUAL)
    if options.algorithm not in (TOGETHER, *methods()):
        raise WorkbenchError(f"The method {options.method} changes no weights, so there is nothing to keep.")
    updates = yield from (memit if options.method == TOGETHER else _in_turn)(bare, statements, options)
    return model.with_edits([*model.edits, Edit(_merged(model, updates), label, options.variant, tuple(statements))])


def _merged(model: Model, updates: Sequence[Update]) -> tuple[Update, ...]:
    """One update a layer, of no more rank than its matrix has."""
    merged = []
    for layer in sorted({update.layer for update in updates}):
        own = [update for update in updates if update.layer == layer]
        keys, values = torch.cat([each.keys for each in own]), torch.cat([each.values for each in own])
        if len(values) > values.shape[1]:
            keys, values = values.T @ keys, torch.eye(values.shape[1], device=model.network.device)
        subjects = [each.guarded for each in own if each.guarded is not None]
        merged.append(Update(layer, keys, values, torch.cat(subjects) if subjects else None))
    return tuple(merged)


def _in_turn(model: Model, statements: Sequence[Statement], options: EditOptions) -> Job[Sequence[Update]]:
    updates: Sequence[Update] = ()
    for done, statement in enumerate(statements):
        yield Progress("Editing the facts in turn", done, len(statements))
        job = update_for(with_updates(model, updates, statements[:done]), statement, options)
        updates = _merged(model, [*updates, (yield from relabel(job, None))])
    return updates
