"""Progress on standard error, results on standard output."""

import json
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.events import Notice, Progress
from workbench.core.model.sites import Unit
from workbench.core.training.recipe import Metrics, Plan

_QUIET_SECONDS = 0.5  # shorter jobs show no bar


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.where(np.isfinite(value), value, None).tolist()  # type: ignore[call-overload]  # JSON has no NaN
    return str(value) if isinstance(value, Unit | Path) else value.tolist() if hasattr(value, "tolist") else vars(value)


def report(as_json: bool, text: str, /, **values: Any) -> None:
    print(json.dumps(values, default=_plain) if as_json else text)


def table(headers: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    cells = [[f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


class _Bar:
    def __init__(self, stack: ExitStack) -> None:
        from rich import console, progress

        columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
        bars = progress.Progress(
            *columns,
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        self._bars, self._label = stack.enter_context(bars), ""
        self._task = self._bars.add_task("")

    def show(self, event: Progress) -> None:
        if event.label != self._label:
            self._bars.remove_task(self._task)
            self._task, self._label = self._bars.add_task(event.label, total=None), event.label
        self._bars.update(self._task, completed=event.done, total=event.total or None)


@contextmanager
def watching(quiet: bool = False) -> Iterator[Callable[[object], None]]:
    """An event handler that shows progress. Ctrl+C and kill take effect at the next event, where a job can save."""
    began, interrupted = time.monotonic(), False
    bar: _Bar | None = None
    previous: dict[int, Any] = {}

    def interrupt(number: int, _: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(number, previous[number])  # a second one stops at once

    def on_event(event: object) -> None:
        nonlocal bar
        if interrupted:
            raise KeyboardInterrupt
        if quiet:
            return
        if isinstance(event, Notice):
            note(event.text)
        elif isinstance(event, Plan):
            note(event.summary)
        elif isinstance(event, Metrics) and event.val_loss is not None:
            note(f"step {event.step}: loss {event.loss:.3f}, validation about {event.val_loss:.3f}")
            for name, score in (event.val_scores or {}).items():
                note(f"  {name}: {score:.3f}")
            for pin, probability in (event.answers or {}).items():
                note(f"  {pin}: {probability:.1%}")
            for prompt, stretches in (event.samples or {}).items():
                note(f"  {prompt + ''.join(f'«{text}»' if copied else text for text, copied in stretches)!r}")
        elif isinstance(event, Progress) and sys.stderr.isatty() and time.monotonic() > began + _QUIET_SECONDS:
            bar = bar or _Bar(stack)
            bar.show(event)

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            previous[number] = signal.signal(number, interrupt)
            stack.callback(signal.signal, number, previous[number])
        yield on_event
