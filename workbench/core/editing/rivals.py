"""Simpler ways to change a fact, to set beside the rank-one edit."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from workbench.core.editing.adam import Adam
from workbench.core.editing.edit_batch import EditBatch
from workbench.core.editing.objective import Objective
from workbench.core.editing.rank_one import GOOD_ENOUGH, find_delta, subject_key
from workbench.core.editing.refinements import layer_for
from workbench.core.editing.request import EditOptions, SearchStep
from workbench.core.editing.rows import stated_row
from workbench.core.editing.texts import edit_rows
from workbench.core.events import Job, Progress
from workbench.core.model.edits import Statement, Update
from workbench.core.model.model import Model

_TUNING_RATE = 0.005  # a share of the matrix's root mean square


def overwrite_neuron(model: Model, statement: Statement, options: EditOptions) -> Job[Update]:
    """Find a new value for the one neuron that fires most on the subject."""
    layer = layer_for(model, statement, options)
    rows = yield from edit_rows(model, [statement], options)
    batch = EditBatch(model, layer, rows, quick=options.preset_for(model).quick)
    key = subject_key(batch)
    u, top = torch.zeros_like(key), key.abs().argmax()
    u[top] = 1 / key[top]
    delta = yield from find_delta(batch, batch.keys @ u, options.steps)
    return Update(layer, u[None], delta[None])


def fine_tune(model: Model, statement: Statement, options: EditOptions) -> Job[Update]:
    """Adam on the whole output matrix of the layer, on the prompt alone and with no constraint."""
    layer, row = layer_for(model, statement, options), stated_row(model, statement)
    assert row
    batch, matrix = EditBatch(model, layer, [replace(row, subject_at=0)]), model.value_matrix(layer)
    change, rate = torch.zeros_like(matrix), _TUNING_RATE * matrix.square().mean().sqrt()

    def loss(trial: Tensor) -> tuple[Tensor]:
        return (-batch.of_answer(batch.log_probabilities(batch.keys @ trial.T)).sum(),)

    adam, objective = Adam(change), Objective(loss, change, 1)
    for step in range(1, options.steps + 1):
        miss = (yield from objective.at(change)).item()
        yield SearchStep(step, math.exp(-miss))
        yield Progress("Fine-tuning the layer", step)
        if miss < GOOD_ENOUGH:
            break
        change -= rate * adam.direction(objective.gradient())
    return Update(layer, change, torch.eye(len(change), device=change.device))
