"""Starting a run on a task, and taking it to its end."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.model.folder import open_model
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_tensors, write_tensors
from workbench.core.storage import atomic_folder
from workbench.core.text.corpus import Corpus
from workbench.core.training.history import HELD_OUT_ACCURACY, TRAINING_ACCURACY, read_history
from workbench.core.training.loop import Loop, ModelKeeper
from workbench.core.training.planning import describe
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Controls, Recipe, Trained, TrainOptions
from workbench.core.training.run_folder import START, RunFolder
from workbench.core.training.task_learner import TaskLearner, score_rows
from workbench.core.training.task_planning import plan_task, prepare_task
from workbench.core.training.task_rows import Rows
from workbench.core.training.trainer import Trainer


def create_task_run(
    run: RunFolder,
    source: Corpus | str | Path,
    options: TrainOptions,
    recipe: Recipe | None,
    base: Model | None,
    device: torch.device,
    bf16: bool,
) -> Job[float | None]:
    """Make the run's folder. Returns the seconds that its steps should take, if that was measured."""
    material, seconds = (yield from prepare_task(source, options, base)), None
    if recipe is None:
        planned = yield from plan_task(material, options, device, bf16, timed=False)
        recipe, seconds = planned.recipe, planned.seconds
    fits = recipe.context == material.rows.spans[:, 1].max() - 1
    if not (fits and (base or recipe.model.vocab_size == material.tokenizer.vocab_size)):
        raise WorkbenchError(f"The recipe was made for another task: {material.name} gives other tokens.")
    Trainer.check(recipe, device, Ranks(device).count)
    with atomic_folder(run.path) as scratch:
        RunFolder(scratch).write_recipe(replace(recipe, end_ids=list(base.end_ids) if base and base.end_ids else None))
        for part in (material.tokenizer, material.rows, material.problems):
            part.save(scratch)
        if material.base:
            write_tensors(scratch / START, material.base.merged_weights())
    return seconds


def learn_task(
    run: RunFolder, ranks: Ranks, bf16: bool, controls: Controls, seconds: float | None, changes: TrainOptions
) -> Job[Trained]:
    recipe, rows = run.recipe(), Rows.open(run.path)
    learner = TaskLearner(recipe, rows, ranks, bf16, read_tensors(run.path / START) if recipe.base else None)
    started = describe(recipe, rows.trained_on * recipe.context, ranks.device, bf16, seconds)
    yield from Loop(run, learner, controls, ModelKeeper(run, learner)).run(
        started, changes.learning_rate, changes.steps
    )
    ranks.wait()

    model, history = (yield from open_model(run.path, str(ranks.device), "fp32")), read_history(run.path)
    loss, accuracy = yield from score_rows(model, rows, np.arange(rows.trained_on, len(rows.ids)))
    known_at = history.known_at(TRAINING_ACCURACY), history.known_at(HELD_OUT_ACCURACY)
    return Trained(
        model, run.path, history.steps_done, loss, recipe.context, None, run.kept_step(), accuracy, *known_at
    )
