"""Carries jobs to the worker threads, and their events back to the GUI thread."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from workbench.core.errors import explain
from workbench.core.events import Fallback, Progress
from workbench.core.jobs import Failed, Finished, Ticket, Worker
from workbench.core.upkeep import record_failure

Handler = Callable[[Any], object]


@dataclass
class Task:
    ticket: Ticket
    on_result: Handler
    on_error: Callable[[str], object]
    on_event: Handler | None
    on_stop: Callable[[], object] | None
    progress: Progress | None = None
    started: float = field(default_factory=time.monotonic)
    _stage_start: tuple[float, float] = (0.0, 0.0)  # time, and work done by then

    def advance(self, progress: Progress) -> None:
        if self.progress is None or self.progress.label != progress.label:
            self._stage_start = time.monotonic(), progress.done
        self.progress = progress

    def seconds_left(self) -> float | None:
        since, done_then = self._stage_start
        if not self.progress or not self.progress.total or self.progress.done <= done_then:
            return None
        pace = (time.monotonic() - since) / (self.progress.done - done_then)
        return pace * (self.progress.total - self.progress.done)


class Bridge(QObject):
    """Two workers: one owns the models, and one does text work, which must not wait for them."""

    tasks_changed = Signal()
    failed_while_stopping = Signal(str)
    unexpected = Signal(str)
    fell_back = Signal(str)
    _arrived = Signal(object, object)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.tasks: dict[str, Task] = {}
        self._arrived.connect(self._dispatch, Qt.ConnectionType.QueuedConnection)
        self._workers = {name: Worker(f"{name} worker", self._arrived.emit) for name in ("model", "text")}

    def submit(
        self,
        kind: str,
        work: Callable[[], Any],
        on_result: Handler,
        on_error: Callable[[str], object],
        *,
        on_event: Handler | None = None,
        on_stop: Callable[[], object] | None = None,
        worker: str = "model",
        background: bool = False,
    ) -> None:
        """`work` runs on the worker and must touch no widget. It replaces earlier work of the same kind."""
        ticket = self._workers[worker].submit(kind, work, background)
        self.tasks[kind] = Task(ticket, on_result, on_error, on_event, on_stop)
        self.tasks_changed.emit()

    def cancel(self, kind: str) -> Task | None:
        for worker in self._workers.values():
            worker.cancel(kind)
        task = self.tasks.pop(kind, None)
        self.tasks_changed.emit()
        return task

    def stop(self, kind: str) -> None:
        """Cancel on the user's word, and tell whoever asked for the work."""
        if (task := self.cancel(kind)) and task.on_stop:
            task.on_stop()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
        self.tasks.clear()

    def _dispatch(self, ticket: Ticket, event: object) -> None:
        task = self.tasks.get(ticket.kind)
        if task is None or task.ticket is not ticket:
            if isinstance(event, Failed) and event.in_cleanup:
                self.failed_while_stopping.emit(record_failure(event.error))
        elif isinstance(event, Finished | Failed):
            del self.tasks[ticket.kind]
            if isinstance(event, Finished):
                task.on_result(event.result)
            else:
                message = record_failure(event.error)
                task.on_error(message)
                if not explain(event.error):
                    self.unexpected.emit(message)
            self.tasks_changed.emit()
        elif isinstance(event, Progress):
            task.advance(event)
        elif isinstance(event, Fallback):
            self.fell_back.emit(event.text)
        elif task.on_event:
            task.on_event(event)
