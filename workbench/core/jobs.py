"""The worker thread: runs jobs by turns, so that a short request never waits for a long one."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from workbench.core.events import WAIT_SECONDS, Job, Progress, Waiting

SLICE_SECONDS = 0.05
PROGRESS_SECONDS = 0.1


@dataclass(frozen=True)
class Finished:
    result: Any


@dataclass(frozen=True)
class Failed:
    error: BaseException
    in_cleanup: bool = False  # the one event of a cancelled job that must be heard: its last save failed


class Ticket:
    """One submitted piece of work."""

    def __init__(self, kind: str, work: Callable[[], Any], background: bool) -> None:
        self.kind, self.background = kind, background
        self.cancelled = False
        self.job = _as_job(work)
        self.resume_at = 0.0
        self.reported_at = 0.0


def _as_job(work: Callable[[], Any]) -> Job[Any]:
    # `work` is first called on the worker, so the imports that it sets off happen there too.
    outcome = work()
    return (yield from outcome) if isinstance(outcome, Generator) else outcome


class Worker:
    """`deliver` is called on the worker thread with each event, and last with Finished or Failed.

    A receiver on another thread must drop what arrives for a ticket that is by then cancelled.
    """

    def __init__(self, name: str, deliver: Callable[[Ticket, object], None]) -> None:
        self._deliver = deliver
        self._queue: deque[Ticket] = deque()
        self._newest: dict[str, Ticket] = {}
        self._changed = threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name=name)
        self._thread.start()

    def submit(self, kind: str, work: Callable[[], Any], background: bool = False) -> Ticket:
        """Queue a function, or the job that it returns, and cancel earlier work of the same kind.

        Work in the `background` gets a turn only when no other is ready.
        """
        ticket = Ticket(kind, work, background)
        with self._changed:
            self.cancel(kind)
            self._newest[kind] = ticket
            self._queue.append(ticket)
            self._changed.notify()
        return ticket

    def cancel(self, kind: str) -> None:
        with self._changed:
            if ticket := self._newest.pop(kind, None):
                ticket.cancelled = True
                self._changed.notify()

    def close(self) -> None:
        """Cancel everything, and wait until each job has cleaned up."""
        with self._changed:
            self._closing = True
            for kind in list(self._newest):
                self.cancel(kind)
            self._changed.notify()
        self._thread.join()

    def _serve(self) -> None:
        while ticket := self._next_turn():
            unfinished = self._take_turn(ticket)
            with self._changed:
                if unfinished:
                    self._queue.append(ticket)
                elif self._newest.get(ticket.kind) is ticket:
                    del self._newest[ticket.kind]

    def _next_turn(self) -> Ticket | None:
        with self._changed:
            while self._queue or not self._closing:
                # Cancelled jobs go first: what they save on the way out may be what the next one reads.
                ready = [each for each in self._queue if each.cancelled] or [
                    each for each in self._queue if each.resume_at <= time.monotonic()
                ]
                if ready:
                    self._queue.remove(first := min(ready, key=lambda each: each.background))
                    return first
                self._changed.wait(WAIT_SECONDS if self._queue else None)
        return None

    def _take_turn(self, ticket: Ticket) -> bool:
        """Run one time slice. True if the job has more to do."""
        deadline, cleaning_up, others = time.monotonic() + SLICE_SECONDS, False, len(self._newest)
        try:
            while not ticket.cancelled:
                if time.monotonic() > deadline or (ticket.background and len(self._newest) > others):
                    return True
                event = next(ticket.job)
                self._report(ticket, event)
                if isinstance(event, Waiting):
                    ticket.resume_at = time.monotonic() + WAIT_SECONDS
                    return True
            cleaning_up = True
            ticket.job.close()
        except StopIteration as stop:
            self._report(ticket, Finished(stop.value))
        except BaseException as error:  # a panic in a Rust extension is not an Exception
            if cleaning_up or not ticket.cancelled:
                self._deliver(ticket, Failed(error, cleaning_up))
        return False

    def _report(self, ticket: Ticket, event: object) -> None:
        if isinstance(event, Progress):
            if time.monotonic() - ticket.reported_at < PROGRESS_SECONDS:
                return
            ticket.reported_at = time.monotonic()
        if event is not None and not ticket.cancelled:
            self._deliver(ticket, event)
