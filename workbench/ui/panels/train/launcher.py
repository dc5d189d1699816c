"""Starts runs one after another, and passes their snapshots to the other panels."""

from __future__ import annotations  # or the dataclass would look up core.Model, and so import torch

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from workbench import core
from workbench.core.events import Job, Notice
from workbench.core.storage import data_dir, unused_folder
from workbench.core.text.corpus import Corpus
from workbench.core.text.task_sets import is_task_run
from workbench.core.training.recipe import Controls, Plan, Recipe, Snapshot, Trained, TrainOptions
from workbench.core.tuning.options import Tuned
from workbench.ui.state import State


@dataclass(frozen=True)
class Order:
    """A new run on `corpus`, or the run in `folder` resumed, or a branch from its checkpoint at `step`."""

    name: str
    options: TrainOptions = field(default_factory=TrainOptions)
    corpus: Corpus | str | None = None
    base: core.Model | None = None
    recipe: Recipe | None = None
    folder: Path | None = None
    step: int | None = None
    job: Callable[[Path, Controls], Job[Tuned]] | None = None  # in place of all these: a tuning run in that folder


class Launcher(QObject):
    began = Signal(object, object)  # the Order, and its Plan
    told = Signal(str)
    ended = Signal(str)
    failed = Signal(str)

    def __init__(self, state: State, parent: QObject, kind: str = "train") -> None:
        super().__init__(parent)
        self._state, self._kind = state, kind
        self.controls, self.queue = Controls(snapshots=True), deque[Order]()
        self.folder: Path | None = None  # of the run under way
        self.travelling = False  # the user is looking at a checkpoint, which a snapshot must not displace
        self._shown = False

    def add(self, order: Order) -> None:
        self.queue.append(order)
        if not self.folder:
            self._next()

    def stop(self) -> None:
        self._state.bridge.stop(self._kind)

    def _next(self) -> None:
        order, controls, device, dtype = self.queue.popleft(), self.controls, self._state.device, self._state.dtype
        resumed = order.folder if order.step is None else None
        folder = self.folder = resumed or unused_folder(data_dir() / "runs", order.name).resolve()
        controls.paused, controls.learning_rate, controls.steps = False, None, None
        self._shown = self.travelling = False

        def work() -> Job[Trained | Tuned]:
            if order.job:
                return order.job(folder, controls)
            if order.folder and order.step is not None:
                core.branch(order.folder, order.step, folder)
            return core.train(
                order.corpus,
                folder,
                order.options,
                resume=bool(order.folder),
                recipe=order.recipe,
                base=order.base,
                controls=controls,
                device=device,
                dtype=dtype,
            )

        self._state.bridge.submit(
            self._kind,
            work,
            self._finish,
            self._fail,
            on_event=lambda event: self._watch(order, event),
            on_stop=self._stopped,
        )

    def _watch(self, order: Order, event: object) -> None:
        if isinstance(event, Notice):
            self.told.emit(event.text)
        elif isinstance(event, Plan):
            self.began.emit(order, event)
        elif isinstance(event, Snapshot) and not self.travelling:
            (self._state.keep if self._shown else self._state.show)(
                event.model
            )  # after the first, the user may look elsewhere
            if not self._shown and is_task_run(self.folder):  # any other prompt is nonsense to it
                self._state.set_prompt(core.example_prompt(event.model))
            self._shown = True

    def _finish(self, run: Trained | Tuned) -> None:
        if not self.travelling:
            self._state.keep(run.model)
        if isinstance(run, Tuned) and not run.kept_step:
            self.failed.emit(run.summary)
            self._end("The model was not tuned.")
        else:
            self._end(f"{run.summary} Saved as {run.folder.name}.")

    def _fail(self, message: str) -> None:
        self.failed.emit(message)
        self._end("The run did not finish.")

    def _stopped(self) -> None:
        waiting = f" {len(self.queue)} queued runs were dropped." * bool(self.queue)
        self.queue.clear()
        self._end(f"Stopped. A run that has made a step keeps a checkpoint, and can be resumed.{waiting}")

    def _end(self, message: str) -> None:
        self.folder = None
        self.ended.emit(message)
        if self.queue:
            self._next()
