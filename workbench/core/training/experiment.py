"""An experiment: which setting takes which values, and the file that lists its runs. No torch here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from workbench.core.errors import WorkbenchError
from workbench.core.settings import described, parsed
from workbench.core.storage import (
    FORMAT_VERSION,
    check_version,
    data_dir,
    read_json_object,
    require_inside,
    unused_folder,
    write_json,
)
from workbench.core.training.design import Design
from workbench.core.training.recipe import TrainOptions

EXPERIMENT = "experiment.json"  # the file that makes a folder an experiment
SCALING = "scaling"  # in place of a setting: the ladder of widths and lengths behind a scaling law
SETTINGS = described(TrainOptions) | described(Design)
MOST_SEEDS, MOST_RUNS = 20, 200


@dataclass(frozen=True)
class Outcome:
    """How a run ended. The fields after `val_loss` are those of a task."""

    val_loss: float  # of the weights that the run's folder opens as
    training_accuracy: float | None = None  # on the last checkpoint's sample
    accuracy: float | None = None  # on all that is held out
    memorized_at: int | None = None
    generalized_at: int | None = None


@dataclass(frozen=True)
class ExperimentRun:
    name: str  # of its folder, inside the experiment's
    value: str
    seed: int
    steps: int
    parameters: int  # in the blocks
    tokens: int  # that it reads
    outcome: Outcome | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Experiment:
    corpus: str
    setting: str
    is_task: bool
    options: dict[str, Any]  # as they were asked for
    also_differs: list[str]  # what follows from the setting, in the runs' recipes
    runs: list[ExperimentRun]  # in the order of training

    @property
    def label(self) -> str:
        return SETTINGS[self.setting].label if self.setting in SETTINGS else "Width, steps"

    @property
    def by_value(self) -> dict[str, list[ExperimentRun]]:
        values = dict.fromkeys(run.value for run in self.runs)
        return {value: [run for run in self.runs if run.value == value] for value in values}

    @property
    def seeds(self) -> int:
        return len(self.runs) // len(self.by_value)

    def with_run(self, changed: ExperimentRun) -> "Experiment":
        return replace(self, runs=[changed if run.name == changed.name else run for run in self.runs])


def setting_named(name: str) -> str:
    """By its name, its option or its label: weight_decay, weight-decay or Weight decay."""

    def folded(text: str) -> str:
        return re.sub(r"[ _-]+", "_", text.strip().lower())

    for setting, about in SETTINGS.items():
        if folded(name) in (setting, folded(about.label)):
            return setting
    raise WorkbenchError(f"There is no setting {name!r} to vary. Use {', '.join(SETTINGS)}.")


def variants(options: TrainOptions, setting: str, values: str | Sequence[object]) -> dict[str, dict[str, Any]]:
    """For each value as it is shown, the change that it makes. `values` may be one text, with commas."""
    texts = values.split(",") if isinstance(values, str) else map(str, values)
    owner = Design if setting in described(Design) else TrainOptions
    changes: dict[str, dict[str, Any]] = {}
    for text in filter(str.strip, texts):
        change = parsed(owner, {setting: text.lower()})
        changed(options, change)  # which checks its range
        if (shown := str(change[setting]).removesuffix(".0")) in changes:
            raise WorkbenchError(f"The value {shown} is given twice. To repeat a run, ask for more seeds.")
        changes[shown] = change
    if not changes:
        raise WorkbenchError(f"Give the values that {SETTINGS[setting].label} should take, with commas between them.")
    return changes


def changed(options: TrainOptions, change: dict[str, Any]) -> TrainOptions:
    """A number of steps takes the place of a time budget, and the other way round."""
    own = {name: value for name, value in change.items() if name not in described(Design)}
    design = replace(options.design, **{name: change[name] for name in change.keys() - own.keys()})
    length: dict[str, Any] = {"steps": None, "seconds": None} if own.keys() & {"steps", "seconds"} else {}
    return replace(options, **length | own, design=design)


def experiments_dir() -> Path:
    return data_dir() / "experiments"


def new_folder(name: str) -> Path:
    return unused_folder(experiments_dir(), name)


def write_experiment(folder: Path, experiment: Experiment) -> None:
    write_json(folder / EXPERIMENT, {"format_version": FORMAT_VERSION, **msgspec.to_builtins(experiment)})


def open_experiment(folder: Path) -> Experiment:
    if not (path := folder / EXPERIMENT).is_file():
        raise WorkbenchError(f"{folder} is not an experiment's folder: it has no {EXPERIMENT}.")
    check_version(stored := read_json_object(path), path)
    try:
        experiment = msgspec.convert(stored, Experiment)
    except msgspec.ValidationError as error:
        raise WorkbenchError(f"{path} is damaged: {error}.") from error
    if not experiment.runs or experiment.setting not in (*SETTINGS, SCALING):
        raise WorkbenchError(f"{path} is damaged: it names no runs, or no setting that can be varied.")
    for run in experiment.runs:
        require_inside(folder / run.name, folder)
    return experiment
