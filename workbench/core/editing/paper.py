"""ROME as its authors run it: their prefixes, loss, optimizer and update."""

import math

import torch
from torch import Tensor

from workbench.core.editing.adam import Adam
from workbench.core.editing.edit_batch import EditBatch
from workbench.core.editing.key_statistics import whitening
from workbench.core.editing.objective import Objective
from workbench.core.editing.rank_one import subject_key
from workbench.core.editing.refinements import layer_for
from workbench.core.editing.request import EditOptions, SearchStep
from workbench.core.editing.rows import Row, stated_row, subject_row
from workbench.core.events import Job, Progress
from workbench.core.model.edits import Statement, Update
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import continuations
from workbench.core.sampling.options import SampleOptions

# (layers, width): the layer and the clamp, for GPT-2 medium, large and XL, and GPT-J.
_PUBLISHED = {(24, 1024): (8, 3), (36, 1280): (12, 4), (48, 1600): (17, 4), (28, 4096): (5, 4)}
_CLAMP, _STEPS, _RATE, _KL_FACTOR, _DECAY, _GOOD_ENOUGH = 4, 20, 0.5, 0.0625, 0.5, 0.05
_PREFIX_TOKENS, _PREFIXES_EACH = (4, 9), 10
_PREFIXES = Shelf[list[str]](8)


def paper_prefixes(model: Model, seed: int) -> Job[list[str]]:
    if (prefixes := model.memo.get(_PREFIXES, seed)) is None:
        prefixes = [""]
        for length in _PREFIX_TOKENS:
            options = SampleOptions(max_tokens=length, top_k=5, seed=seed + length)
            texts = yield from continuations(model.base, [""] * _PREFIXES_EACH, options)
            prefixes += [text.replace("\n\n", " ") + ". " for text in texts]
    return model.memo.put(_PREFIXES, prefixes, seed)


def paper(model: Model, statement: Statement, options: EditOptions) -> Job[Update]:
    config = model.network.config
    published, clamp = _PUBLISHED.get((config.layers, config.width), (None, _CLAMP))
    layer = published if published is not None and options.layer is None else layer_for(model, statement, options)
    space = yield from whitening(model, layer, options)
    stated = [
        row
        for prefix in (yield from paper_prefixes(model, options.seed))
        if (row := stated_row(model, statement, prefix))
    ]
    subject = subject_row(model, statement.subject)  # their KL term reads "{subject} is a" at the subject
    batch = EditBatch(model, layer, [*stated, Row(subject.ids, subject.subject_at, [], reads=1)])
    value_length = batch.outputs[batch.subjects[0]].norm()
    delta = torch.zeros(config.width, device=value_length.device)
    at_subjects, unedited = batch.at_subjects[:, None], list[Tensor]()

    def terms(trial: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        predicted = batch.log_probabilities(at_subjects * trial)
        if not unedited:  # the first trial is zero
            unedited.append(predicted[-1].detach())
        miss = -batch.of_answer(predicted)[:-1].mean()
        drift = (predicted[-1].exp() * (predicted[-1] - unedited[0])).sum()
        return miss, _KL_FACTOR * drift, _DECAY * trial.norm() / value_length**2

    adam, objective = Adam(delta), Objective(terms, delta, 3)
    for step in range(1, _STEPS + 1):
        losses = yield from objective.at(delta)
        yield SearchStep(step, math.exp(-losses[0].item()))
        yield Progress("Searching for the new value", step, _STEPS)
        if losses.sum() < _GOOD_ENOUGH or step == _STEPS:
            break
        delta -= _RATE * adam.direction(objective.gradient())
        delta *= (clamp * value_length / delta.norm()).clamp(max=1)
    key = subject_key(batch)
    u = model.tensor(space.finish_solving(space.whitened(key[None]))[0].float())
    u = u / (batch.keys[batch.subjects[0]] @ u)  # the bare prompt's key, not the mean
    return Update(layer, u[None], delta[None], key[None])
