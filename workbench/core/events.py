"""The job protocol: long work is a generator that yields events and returns its result.

Each yield is a point to pause or cancel. Grad mode and autocast must not span one.
"""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import wraps

type Job[T] = Generator[object, None, T]

WAIT_SECONDS = 0.03


@dataclass(frozen=True)
class Progress:
    label: str
    done: float = 0
    total: float = 0  # 0 when the amount of work is unknown


@dataclass(frozen=True)
class Waiting(Progress):
    """The work goes on elsewhere, as a download does: resume this job after WAIT_SECONDS."""


@dataclass(frozen=True)
class Notice:
    """Something the user should know, though the job goes on."""

    text: str


@dataclass(frozen=True)
class Fallback(Notice):
    """A faster way failed, and the job goes on without it. The window shows this in its status bar."""


def drain[T](job: Job[T], on_event: Callable[[object], None] | None = None) -> T:
    """Run a job to its end on this thread. An exception from `on_event` cancels it."""
    with closing(job):
        while True:
            try:
                event = next(job)
            except StopIteration as stop:
                return stop.value
            if on_event and event is not None:
                on_event(event)
            if isinstance(event, Waiting):
                time.sleep(WAIT_SECONDS)


def blocking[**P, T](job: Callable[P, Job[T]]) -> Callable[P, T]:
    """A job as a plain function."""

    @wraps(job)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        return drain(job(*arguments, **options))

    return run


def converted[T, U](job: Job[T], kind: type[T], convert: Callable[[T], U]) -> Job[U]:
    """A job whose result, and whose partial results of that kind, are converted."""
    with closing(job):
        while True:
            try:
                event = next(job)
            except StopIteration as stop:
                return convert(stop.value)
            yield convert(event) if isinstance(event, kind) else event


def relabel[T](job: Job[T], label: str | None) -> Job[T]:
    """Run a job as a stage of another: its progress takes this label, and its other events but Fallbacks are dropped.

    With no label, it yields None: a point to pause or cancel, with nothing to report.
    """
    with closing(job):
        while True:
            try:
                event = next(job)
            except StopIteration as stop:
                return stop.value
            if isinstance(event, Progress):
                yield label and type(event)(label, event.done, event.total)
            elif isinstance(event, Fallback):
                yield event
