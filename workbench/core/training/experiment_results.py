"""An experiment's runs as bands over seeds and a table, at any time while they train. No torch here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from workbench.core.training.experiment import SCALING, Experiment, ExperimentRun, open_experiment
from workbench.core.training.history import HELD_OUT_ACCURACY, TRAINING_ACCURACY, History, read_history, smoothed
from workbench.core.training.scaling import Scaling, scaling_of

VALIDATION_LOSS, TRAINING_LOSS = "validation loss", "training loss"
_LOSS_POINTS = 100  # of a run's training loss, each the mean of the steps since the one before
# The table's columns: for each field of an Outcome, its header and its format.
_TEXT_COLUMNS = {"val_loss": ("Validation loss", ".4f")}
_TASK_COLUMNS = {
    "training_accuracy": ("Trained", ".1%"),
    "accuracy": ("Held out", ".1%"),
    "memorized_at": ("Memorised", ",.0f"),
    "generalized_at": ("Generalised", ",.0f"),
}


@dataclass(frozen=True)
class Band:
    """At each x, the mean, lowest and highest of the seeds that have come that far."""

    x: list[float]
    mean: list[float]
    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, samples: Mapping[float, Sequence[float]]) -> "Band":
        x = sorted(samples)
        return cls(x, *([summarise(samples[each]) for each in x] for summarise in (fmean, min, max)))


@dataclass(frozen=True)
class Results:
    folder: str
    experiment: Experiment
    steps_done: list[int]  # of each run
    curves: dict[str, dict[str, Band]]  # by measure, then by value: over the steps
    scaling: Scaling | None

    @property
    def waiting(self) -> list[ExperimentRun]:
        """Those yet to end. A ladder's larger run is not among them once it is known that no law fits."""
        runs = [run for run in self.experiment.runs if not run.outcome]
        is_larger = {run.value for run in runs} == {self.experiment.runs[-1].value}
        return [] if self.scaling and is_larger and not self.scaling.law else runs

    @property
    def summary(self) -> str:
        experiment, runs = self.experiment, self.experiment.runs
        if self.scaling and (self.scaling.law or not self.waiting):
            return self.scaling.summary
        steps, seeds = {run.steps for run in runs}, experiment.seeds
        each = f", of {min(steps):,} steps each" if len(steps) == 1 else ""
        lines = [f"{len(runs) - len(self.waiting)} of {len(runs)} runs have ended{each}."]
        if seeds > 1:
            lines.append(f"A band goes from the lowest of {seeds} seeds to the highest.")
        elif not self.scaling:
            lines.append("With one seed, a small difference may be chance.")
        if experiment.also_differs:
            lines.append(f"These change with it: {', '.join(experiment.also_differs)}.")
        failed = [f"{experiment.label} {run.value}, seed {run.seed}: {run.failure}" for run in runs if run.failure]
        return " ".join(lines + failed[:1])

    def ends(self, field: str) -> dict[str, list[float]]:
        """For each value, that field of its ended runs' outcomes, unless one of them lacks it."""
        found = {
            value: [getattr(run.outcome, field) for run in runs if run.outcome]
            for value, runs in self.experiment.by_value.items()
        }
        return {value: each for value, each in found.items() if each and None not in each}

    @property
    def headers(self) -> list[str]:
        return [self.experiment.label, "Seed", *(header for header, _ in self._columns.values())]

    @property
    def rows(self) -> list[tuple[ExperimentRun | None, list[str]]]:
        """A row for each run. Several seeds of one value have their mean above them, which is no run."""
        rows: list[tuple[ExperimentRun | None, list[str]]] = []
        for value, runs in self.experiment.by_value.items():
            if len(runs) > 1:
                ended = [run for run in runs if run.outcome]
                rows.append((None, [value, f"mean of {len(ended)}", *self._cells(ended)]))
            rows += [(run, [value, str(run.seed), *self._cells([run])]) for run in runs]
        return rows

    @property
    def _columns(self) -> dict[str, tuple[str, str]]:
        return _TASK_COLUMNS if self.experiment.is_task else _TEXT_COLUMNS

    def _cells(self, runs: list[ExperimentRun]) -> list[str]:
        """A step that only some seeds reached has no mean, which would flatter it."""
        if not (runs and runs[0].outcome):
            return [self._standing(runs[0]) if runs else "", *[""] * (len(self._columns) - 1)]
        cells = []
        for field, (_, form) in self._columns.items():
            known = [each for run in runs if (each := getattr(run.outcome, field)) is not None]
            some = f"in {len(known)} of {len(runs)}" if known else "not reached"
            cells.append(format(fmean(known), form) if len(known) == len(runs) else some)
        return cells

    def _standing(self, run: ExperimentRun) -> str:
        if run.failure:
            return "failed"
        done = self.steps_done[self.experiment.runs.index(run)]
        return f"step {done:,}" if done else "waiting" if run in self.waiting else "skipped"


def _measures(history: History) -> dict[str, dict[int, float]]:
    over = max(1, history.recipe.steps // _LOSS_POINTS)
    losses = smoothed(history.columns["loss"], over)
    accuracies = (HELD_OUT_ACCURACY, TRAINING_ACCURACY) if history.recipe.task else ()
    return {
        **{name: history.at_checkpoints(name) for name in accuracies},
        VALIDATION_LOSS: {each.step: each.val_loss for each in history.validated if each.val_loss is not None},
        TRAINING_LOSS: {step: float(losses[step - 1]) for step in range(over, len(losses) + 1, over)},
    }


def results_of(folder: Path, experiment: Experiment, histories: Mapping[str, History]) -> Results:
    """`histories` are by the runs' names. Steps by which a run was later extended are no part of the experiment."""
    samples: dict[str, dict[str, dict[float, list[float]]]] = {}  # measure, value, step: one for each seed
    for run in experiment.runs:
        for measure, by_step in _measures(histories[run.name]).items():
            of_value = samples.setdefault(measure, {}).setdefault(run.value, {})
            for step, number in by_step.items():
                if step <= run.steps:
                    of_value.setdefault(step, []).append(number)
    curves = {measure: {value: Band.of(each) for value, each in found.items()} for measure, found in samples.items()}
    done = [histories[run.name].steps_done for run in experiment.runs]
    return Results(
        str(folder), experiment, done, curves, scaling_of(experiment) if experiment.setting == SCALING else None
    )


def read_experiment(folder: str | Path) -> Results:
    path = Path(folder).expanduser().resolve()
    experiment = open_experiment(path)
    return results_of(path, experiment, {run.name: read_history(path / run.name) for run in experiment.runs})
