"""Keeping many facts: together across layers (MEMIT, Meng et al. 2023), or one after another."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.core.editing.edit_batch import EditBatch
from workbench.core.editing.editor import methods, update_for
from workbench.core.editing.key_statistics import whitening
from workbench.core.editing.rank_one import GOOD_ENOUGH, find_delta
from workbench.core.editing.refinements import earlier_keys, layer_for
from workbench.core.editing.request import TOGETHER, EditOptions
from workbench.core.editing.sensitivity import damping
from workbench.core.editing.texts import Row, edit_rows
from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.recall import check_answers
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.abilities import Ability
from workbench.core.model.edits import Edit, Statement, Update
from workbench.core.model.forest import Forest
from workbench.core.model.model import Model

_LAYERS = 3  # layers, ending at the one that a single edit would change
_CAUTION = 0.1  # the weight of C against the new keys, as a share of their usual whitened square
_SUBJECTS_A_PASS = 8


def edit_many(model: Model, statements: Sequence[Statement], label: str, options: EditOptions) -> Job[Model]:
    """The model with all the statements as one more edit."""
    options, bare = options.for_many(), model.with_interventions(())
    model.network.require("An edit", Ability.CAUSAL, Ability.ADDITIVE_RESIDUAL)
    if options.algorithm not in (TOGETHER, *methods()):
        raise WorkbenchError(f"The method {options.method} changes no weights, so there is nothing to keep.")
    updates = yield from (_together if options.method == TOGETHER else _in_turn)(bare, statements, options)
    return model.with_edits([*model.edits, Edit(_merged(model, updates), label, options.variant, tuple(statements))])


def _with(model: Model, updates: Sequence[Update], statements: Sequence[Statement] = ()) -> Model:
    return model.with_edits([*model.edits, Edit(tuple(updates), statements=tuple(statements))])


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
        job = update_for(_with(model, updates, statements[:done]), statement, options)
        updates = _merged(model, [*updates, (yield from relabel(job, None))])
    return updates


def _together(model: Model, statements: Sequence[Statement], options: EditOptions) -> Job[Sequence[Update]]:
    # One subject has one key, so its facts share a value. Lower layers go first, as they alter the keys above.
    by_layer: dict[int, dict[str, dict[str, Statement]]] = defaultdict(lambda: defaultdict(dict))
    for each in statements:
        by_layer[layer_for(model, each, options)][each.subject][each.prompt] = each
    updates: list[Update] = []
    for top, subjects in sorted(by_layer.items()):
        groups = [list(group.values()) for group in subjects.values()]
        first_round = options.preset_for(model).first_round
        updates += yield from _memit(_with(model, updates), groups, top, options, first_round)
        if missed := (yield from _missed(_with(model, updates), groups)):
            updates += yield from _memit(_with(model, updates), missed, top, options, GOOD_ENOUGH)
    return updates


def _missed(model: Model, groups: list[list[Statement]]) -> Job[list[list[Statement]]]:
    asked = [(each.prompt, each.target) for group in groups for each in group]
    answers = yield from check_answers(model, asked)
    failed = {prompt for (prompt, _), answer in zip(asked, answers, strict=True) if not answer.is_top}
    return [group for group in groups if any(each.prompt in failed for each in group)]


def _memit(
    model: Model, groups: list[list[Statement]], top: int, options: EditOptions, good_enough: float
) -> Job[list[Update]]:
    """Find each subject's change to the residual after layer `top`, and let each layer write its share."""
    layers, spaces = range(max(0, top + 1 - _LAYERS), top + 1), []
    for layer in layers:
        spaces.append((yield from whitening(model, layer, options)))
    keyed, wanted, damped = [], [], (yield from damping(model, top))
    for done, group in enumerate(groups):
        yield Progress("Searching for the new values", done, len(groups))
        rows = yield from relabel(edit_rows(model, group, options), None)
        batch = EditBatch(model, top, rows)
        search = find_delta(batch, batch.at_subjects, options.steps, damped, good_enough)
        delta = yield from relabel(search, None)
        keyed.append([row for row in rows if row.keyed])
        now = batch.residual[batch.stated_subjects]
        wanted.append(now.float().mean(0) + delta)

    updates: list[Update] = []
    for layer, space in zip(layers, spaces, strict=True):
        keys, residuals = yield from _at_subjects(_with(model, updates), keyed, layer, top)
        whitened = space.whitened(keys)
        known = torch.cat([whitened, earlier_keys(model, layer, space, whitened)])  # those are to read nothing
        overlaps = known @ known.T
        overlaps.diagonal().add_(_CAUTION * overlaps.diagonal().median() + 1e-12)
        u = space.finish_solving(torch.linalg.solve(overlaps, known)[: len(keys)])
        shares = (torch.stack(wanted) - residuals) / (top + 1 - layer)
        updates.append(Update(layer, model.tensor(u.float()), shares, keys))
    return updates


def _at_subjects(model: Model, groups: list[list[Row]], layer: int, top: int) -> Job[tuple[Tensor, Tensor]]:
    """For each group, the mean over its rows of the key in `layer` and of the residual after `top`."""
    network, keys, residuals = model.packed.network, [], []
    for first in range(0, len(groups), _SUBJECTS_A_PASS):
        yield Progress(f"Writing the facts into layer {layer}", first, len(groups))
        forest = Forest()
        batch = groups[first : first + _SUBJECTS_A_PASS]
        nodes = [[forest.add(row.ids[: row.subject_at + 1])[-1] for row in rows] for rows in batch]
        seen: list[Tensor] = []
        call = model.call(hooks={f"blocks.{layer}.mlp.post": seen.append}, **forest.layout(network.device))
        residual = network.run(network.embed(model.tensor([forest.ids]), call), call, stop=top + 1)
        keys += [seen[0][0, each].float().mean(0) for each in nodes]
        residuals += [residual[0, each].float().mean(0) for each in nodes]
    return torch.stack(keys), torch.stack(residuals)
