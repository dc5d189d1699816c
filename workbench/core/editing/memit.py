"""Many facts at once, spread over several layers: MEMIT (Meng et al. 2023)."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.core.editing.direction import earlier_keys
from workbench.core.editing.edit_batch import EditBatch
from workbench.core.editing.key_statistics import Whitening, moments_near
from workbench.core.editing.keys import keys_of
from workbench.core.editing.rank_one import GOOD_ENOUGH, find_delta
from workbench.core.editing.refinements import layer_for
from workbench.core.editing.request import EditOptions
from workbench.core.editing.sensitivity import damping
from workbench.core.editing.texts import edit_rows, prompt_rows
from workbench.core.evaluation.recall import check_answers
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.edits import Edit, Statement, Update
from workbench.core.model.model import Model

_CONTEXTS = 7  # prefixes, over which a subject's key is averaged
_SUBJECTS_A_PASS = 4
Groups = list[list[Statement]]  # one subject has one key, so its facts share a value


def with_updates(model: Model, updates: Sequence[Update], statements: Sequence[Statement] = ()) -> Model:
    return model.with_edits([*model.edits, Edit(tuple(updates), statements=tuple(statements))])


def memit(model: Model, statements: Sequence[Statement], options: EditOptions) -> Job[Sequence[Update]]:
    spread = options.preset_for(model).spread
    by_layer: dict[int, dict[str, dict[str, Statement]]] = defaultdict(lambda: defaultdict(dict))
    for each in statements:
        usual = layer_for(model, each, options)
        top = min(usual + spread.above * bool(usual and options.layer is None), model.network.config.layers - 1)
        by_layer[top][each.subject][each.prompt] = each
    spans = {top: range(max(0, top + 1 - spread.layers), top + 1) for top in sorted(by_layer)}
    named = list(dict.fromkeys(each.subject for each in statements))
    moments = yield from moments_near(model, named, {n for span in spans.values() for n in span}, options)
    updates: list[Update] = []
    for top, layers in spans.items():  # lower layers go first, as they alter the keys above
        groups, own = [list(group.values()) for group in by_layer[top].values()], {n: moments[n] for n in layers}
        updates += yield from _round(with_updates(model, updates), groups, own, options, spread.first_round)
        if missed := (yield from _missed(with_updates(model, updates), groups)):
            updates += yield from _round(with_updates(model, updates), missed, own, options, GOOD_ENOUGH)
    return updates


def _missed(model: Model, groups: Groups) -> Job[Groups]:
    asked = [(each.prompt, each.target) for group in groups for each in group]
    answers = yield from check_answers(model, asked)
    failed = {prompt for (prompt, _), answer in zip(asked, answers, strict=True) if not answer.is_top}
    return [group for group in groups if any(each.prompt in failed for each in group)]


def _round(
    model: Model, groups: Groups, moments: dict[int, Tensor], options: EditOptions, good_enough: float
) -> Job[list[Update]]:
    """Find each subject's change to the residual after the top layer, and let each layer write its share."""
    top, preset = max(moments), options.preset_for(model)
    heads, deltas, damped = [], [], (yield from damping(model, top, preset.damping))
    for done, group in enumerate(groups):
        yield Progress("Searching for the new values", done, len(groups))
        batch = EditBatch(model, top, (yield from relabel(edit_rows(model, group, options), None)), preset.quick)
        deltas.append(
            (yield from relabel(find_delta(batch, batch.at_subjects, options.steps, damped, good_enough), None))
        )
        rows = []
        for statement in group:
            rows += yield from prompt_rows(model, statement, _CONTEXTS, options.seed)
        heads.append([row.head for row in rows])

    updates: list[Update] = []
    for layer, moment in moments.items():
        keys, variations, residuals = yield from _at_subjects(with_updates(model, updates), heads, layer, top)
        if not updates:
            wanted = residuals + torch.stack(deltas)
        # If the ways in which a subject's key varies read nothing, the subject gets its share in any context.
        varying = (variations.T @ variations).cpu() / len(variations)
        space = Whitening(moment + preset.spread.steadiness * varying, preset.ridge, model.network.device)
        whitened = space.whitened(keys)
        known = torch.cat([whitened, earlier_keys(model, layer, space, whitened)])  # those are to read nothing
        overlaps = known @ known.T
        overlaps.diagonal().add_(preset.spread.caution * overlaps.diagonal().median() + 1e-12)
        u = space.finish_solving(torch.linalg.solve(overlaps, known)[: len(keys)])
        updates.append(Update(layer, model.tensor(u.float()), (wanted - residuals) / (top + 1 - layer), keys))
    return updates


def _at_subjects(
    model: Model, groups: list[list[list[int]]], layer: int, top: int
) -> Job[tuple[Tensor, Tensor, Tensor]]:
    """Where each group's texts end: the mean key in `layer`, each key less it, the mean residual after `top`."""
    keys, residuals = list[Tensor](), list[Tensor]()
    for first in range(0, len(groups), _SUBJECTS_A_PASS):
        yield Progress(f"Writing the facts into layer {layer}", first, len(groups))
        batch = groups[first : first + _SUBJECTS_A_PASS]
        found, sizes = (
            keys_of(model.packed, layer, [ids for texts in batch for ids in texts], top),
            list(map(len, batch)),
        )
        keys += found.last.split(sizes)
        residuals += found.residuals[[path[-1] for path in found.paths]].split(sizes)
    mean_keys, mean_residuals = (torch.stack([each.mean(0) for each in parts]) for parts in (keys, residuals))
    return mean_keys, torch.cat([each - each.mean(0) for each in keys]), mean_residuals
