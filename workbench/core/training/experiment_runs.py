"""Training an experiment's runs one after another, from where they stand."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice, Progress
from workbench.core.model.devices import device_for
from workbench.core.model.model import Model
from workbench.core.training.experiment import (
    SCALING,
    Experiment,
    ExperimentRun,
    Outcome,
    new_folder,
    open_experiment,
    setting_named,
    variants,
    write_experiment,
)
from workbench.core.training.experiment_planning import create_experiment
from workbench.core.training.experiment_results import Results, results_of
from workbench.core.training.history import TRAINING_ACCURACY, read_history
from workbench.core.training.planning import corpus_name
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Controls, Metrics, Plan, Trained, TrainOptions
from workbench.core.training.run_folder import RunFolder
from workbench.core.training.runs import AnyCorpus, is_task, pretrain
from workbench.core.training.scaling import Scaling, ladder
from workbench.core.training.trainer import uses_bf16

_SECONDS_BETWEEN_RESULTS = 1.0  # each redraw stalls a training step


class _Queue:
    def __init__(self, folder: Path, ranks: Ranks, bf16: bool) -> None:
        self._folder, self._ranks, self._bf16 = folder, ranks, bf16
        self._experiment = open_experiment(folder)
        self._histories = {run.name: read_history(folder / run.name) for run in self._experiment.runs}
        self._results = results_of(folder, self._experiment, self._histories)

    def train(self) -> Job[Results]:
        """A run that fails, as one does at too high a rate, is a result: the others go on."""
        yield self._results
        for number, run in enumerate(self._experiment.runs, 1):
            if run not in self._results.waiting or (self._is_larger(run) and not self._has_law):
                continue
            try:
                trained = yield from self._train(run, f"Run {number} of {len(self._experiment.runs)}")
                ended, told = replace(run, outcome=self._outcome(trained), failure=None), trained.summary
            except WorkbenchError as error:
                ended, told = replace(run, failure=str(error)), str(error)
            self._experiment = self._experiment.with_run(ended)
            write_experiment(self._folder, self._experiment)
            self._read(run)
            self._results = results_of(self._folder, self._experiment, self._histories)
            yield Notice(f"{self._experiment.label} {run.value}, seed {run.seed}: {told}")
            yield self._results
        return self._results

    def _is_larger(self, run: ExperimentRun) -> bool:
        return self._experiment.setting == SCALING and run.value == self._experiment.runs[-1].value

    @property
    def _has_law(self) -> bool:
        return bool(self._results.scaling and self._results.scaling.law)

    def _read(self, run: ExperimentRun) -> None:
        self._histories[run.name] = read_history(self._folder / run.name, self._histories[run.name])

    def _train(self, run: ExperimentRun, label: str) -> Job[Trained]:
        """Its progress is that of the whole experiment, and Results take the place of its Metrics."""
        runs, due = self._experiment.runs, time.monotonic() + _SECONDS_BETWEEN_RESULTS
        before, total = sum(each.steps for each in runs[: runs.index(run)]), sum(each.steps for each in runs)
        job = pretrain(RunFolder(self._folder / run.name), self._ranks, self._bf16, Controls(), None, TrainOptions())
        with closing(job):
            while True:
                try:
                    event = next(job)
                except StopIteration as stop:
                    trained: Trained = stop.value
                    return trained
                if not isinstance(event, Metrics):
                    yield None if isinstance(event, Plan | Progress) else event
                    continue
                yield Progress(label, before + event.step, total)
                if time.monotonic() > due:
                    self._read(run)
                    yield results_of(self._folder, self._experiment, self._histories)
                    due = time.monotonic() + _SECONDS_BETWEEN_RESULTS

    @staticmethod
    def _outcome(trained: Trained) -> Outcome:
        trained_on = list(read_history(trained.folder).at_checkpoints(TRAINING_ACCURACY).values())
        last = trained_on[-1] if trained_on else None
        return Outcome(trained.val_loss, last, trained.accuracy, trained.memorized_at, trained.generalized_at)


def _check_resumable(
    stored: Experiment,
    corpus: AnyCorpus | None,
    options: TrainOptions,
    setting: str | None,
    values: list[str],
    seeds: int,
) -> None:
    """The command that began it may be given again, or nothing but its folder."""
    faults = {
        "corpus": corpus is not None and Path(corpus_name(corpus)).name != Path(stored.corpus).name,  # it may move
        "options": options != TrainOptions() and asdict(options) != stored.options,
        "setting or values": setting and (setting, values) != (stored.setting, list(stored.by_value)),
        "seeds": seeds not in (1, stored.seeds),
    }
    for name, differs in faults.items():
        if differs:
            raise WorkbenchError(f"A resume cannot change the experiment's {name}.")


def run_experiment(
    corpus: AnyCorpus | None,
    out: str | Path,
    vary: str | None = None,
    values: str | Sequence[object] = (),
    options: TrainOptions | None = None,
    *,
    seeds: int = 1,
    resume: bool = False,
    base: Model | None = None,
    device: str = "auto",
    dtype: str = "auto",
) -> Job[Results]:
    """Train each value of the setting `vary` with that many seeds. Yields the Results so far.

    The setting "scaling" has values of its own. Cancelling saves a checkpoint, from which `resume` goes on.
    """
    folder, options = Path(out).expanduser().resolve(), options or TrainOptions()
    setting = vary if vary in (None, SCALING) else setting_named(vary or "")
    changes = ladder(options) if setting == SCALING else variants(options, setting, values) if setting else {}
    ranks = Ranks((yield from device_for(device)), join=False)
    bf16 = uses_bf16(dtype, ranks.device)
    if resume:
        _check_resumable(open_experiment(folder), corpus, options, setting, list(changes), seeds)
    elif corpus is None or setting is None:
        raise WorkbenchError("Give a corpus, and a setting to vary.")
    elif setting == SCALING and (values or base or is_task(corpus, options)):
        raise WorkbenchError("A scaling law is fitted to new models of its own sizes, on a text and not on a task.")
    else:
        yield from create_experiment(corpus, folder, options, setting, changes, seeds, base, ranks.device, bf16)
    with RunFolder(folder).writing():
        return (yield from _Queue(folder, ranks, bf16).train())


def scaling_law(
    corpus: AnyCorpus, options: TrainOptions, device: str = "auto", dtype: str = "auto", out: str | Path | None = None
) -> Job[Scaling]:
    """The experiment "scaling", kept in `out` or else in the data folder."""
    folder = out or new_folder(SCALING)
    results = yield from run_experiment(corpus, folder, SCALING, (), options, device=device, dtype=dtype)
    if failure := next((run.failure for run in results.experiment.runs if run.failure), None):
        raise WorkbenchError(failure)
    assert results.scaling
    return results.scaling
