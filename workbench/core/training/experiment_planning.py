"""From a setting's values to a folder of runs that differ in nothing else. No run has made a step yet."""

import re
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.model.model import Model
from workbench.core.storage import atomic_folder, require_unused
from workbench.core.training.experiment import (
    EXPERIMENT,
    MOST_RUNS,
    MOST_SEEDS,
    SCALING,
    Experiment,
    ExperimentRun,
    changed,
    write_experiment,
)
from workbench.core.training.history import differences
from workbench.core.training.planning import Material, plan, prepare
from workbench.core.training.recipe import Recipe, TrainOptions
from workbench.core.training.run_folder import RunFolder
from workbench.core.training.runs import AnyCorpus, create_run, is_task
from workbench.core.training.task_planning import TaskMaterial, plan_task, prepare_task
from workbench.core.training.trainer import Trainer

Data = tuple[int, float | None]  # the seed and the held-out share, which decide a run's tokens


def _data(options: TrainOptions) -> Data:
    return options.seed or 0, options.held_out


class _Planner:
    def __init__(self, corpus: AnyCorpus, base: Model | None, device: torch.device, bf16: bool) -> None:
        self._corpus, self._base, self._device, self._bf16 = corpus, base, device, bf16
        self._materials: dict[Data, Material | TaskMaterial] = {}
        self._made: dict[Data, RunFolder] = {}

    def recipe(self, options: TrainOptions) -> Job[Recipe]:
        if (data := _data(options)) not in self._materials:
            preparing = prepare_task if is_task(self._corpus, options) else prepare
            self._materials[data] = yield from preparing(self._corpus, options, self._base)
        material = self._materials[data]
        if isinstance(material, TaskMaterial):
            planned = yield from plan_task(material, options, self._device, self._bf16, timed=False)
        else:  # a time budget is each run's own
            planned = yield from plan(replace(material, began=time.perf_counter()), options, self._device, self._bf16)
        Trainer.check(planned.recipe, self._device)
        return planned.recipe

    def create(self, run: RunFolder, options: TrainOptions, recipe: Recipe) -> Job[None]:
        """Runs on the same data get copies of the same tokens."""
        if first := self._made.get(_data(options)):
            first.copy_to(run.path, replace(recipe, end_ids=first.recipe().end_ids))
        else:
            yield from create_run(run, self._corpus, options, recipe, self._base, self._device, self._bf16)
            self._made[_data(options)] = run


def _held_still(recipe: Recipe) -> dict[str, Any]:
    """What planning would otherwise fit to each value anew. A default rate does follow the optimizer."""
    held = {name: getattr(recipe, name) for name in ("steps", "batch", "dropout", "weight_decay")}
    size = {} if recipe.base else {"layers": recipe.model.layers, "width": recipe.model.width}
    return held | size | ({} if recipe.task else {"context": recipe.context})


def _also_differs(recipes: list[Recipe], setting: str) -> list[str]:
    """Of what a comparison may hinge on."""
    names = {str(row[0]) for row in differences(recipes)} if len(recipes) > 1 else set()
    found = [name.replace("_", " ") for name in ("steps", "batch", "learning_rate") if name in names - {setting}]
    if len({each.model.parameters for each in recipes}) > 1:
        found.append("parameters")
    if len({each.steps * each.step_tokens for each in recipes}) > 1:
        found.append("tokens read")
    return found


def _check(out: Path, setting: str, values: int, seeds: int) -> None:
    if (out / EXPERIMENT).exists():
        raise WorkbenchError(f"{out} already holds an experiment. Resume it, or choose another folder.")
    require_unused(out)
    if not 1 <= seeds <= MOST_SEEDS:
        raise WorkbenchError(f"Seeds must be between 1 and {MOST_SEEDS}, not {seeds}.")
    if not 2 <= values * seeds <= MOST_RUNS:
        raise WorkbenchError(f"An experiment has 2 to {MOST_RUNS} runs, and this has {values * seeds:,}.")
    if setting == "seed" and seeds > 1:
        raise WorkbenchError("Vary the seed, or ask for several seeds of another setting's values, but not both.")


def create_experiment(
    corpus: AnyCorpus,
    out: Path,
    options: TrainOptions,
    setting: str,
    changes: dict[str, dict[str, Any]],
    seeds: int,
    base: Model | None,
    device: torch.device,
    bf16: bool,
) -> Job[None]:
    """The first value settles whatever is left open. The folder appears only once every run's recipe is sound."""
    _check(out, setting, len(changes), seeds)
    planner = _Planner(corpus, base, device, bf16)
    first = yield from planner.recipe(changed(options, next(iter(changes.values()))))
    shared, planned = changed(options, _held_still(first)), []
    for value, change in changes.items():
        own = changed(shared, change)
        for place in range(seeds):
            own = replace(own, seed=(own.seed or 0) + bool(place))
            try:
                recipe = yield from planner.recipe(own)
            except WorkbenchError as error:
                raise WorkbenchError(f"With the value {value}: {error}") from error
            own = changed(own, {"steps": recipe.steps})  # a time budget is measured for one seed
            planned.append((place, value, own, recipe))
    also_differs = _also_differs([recipe for place, *_, recipe in planned if not place], setting)
    if setting != SCALING:  # every value is seen once before any is repeated; a ladder's larger runs stay last
        planned.sort(key=lambda each: each[0])

    runs: list[ExperimentRun] = []
    with atomic_folder(out) as scratch:
        for _, value, own, recipe in planned:
            yield Progress("Preparing the runs", len(runs), len(planned))
            name = re.sub("[, ]+", "-", f"{setting}-{value}") + f"-seed-{recipe.seed}" * (setting != "seed")
            yield from planner.create(RunFolder(scratch / name), own, recipe)
            size = recipe.steps, recipe.model.block_parameters, recipe.steps * recipe.step_tokens
            runs.append(ExperimentRun(name, value, recipe.seed, *size))
        write_experiment(
            scratch, Experiment(first.corpus, setting, bool(first.task), asdict(options), also_differs, runs)
        )
