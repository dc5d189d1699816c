"""Unsaved edits are written to disk as they are made, and offered back if the window never closed."""

import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from PySide6.QtCore import QObject

from workbench import core
from workbench.core.events import Job
from workbench.core.storage import data_dir
from workbench.core.workspace import SUFFIX, Extras, View
from workbench.ui.state import State


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0)


class Recovery(QObject):
    """Each window has a folder, and holds its lock while it lives. The system frees the lock of a dead one."""

    def __init__(self, state: State, view: Callable[[], View]) -> None:
        super().__init__(state)
        self._state, self._view = state, view
        self._folder = data_dir() / "unsaved" / uuid.uuid4().hex[:12]
        self._lock = _lock(self._folder)
        with suppress(OSError):  # the window still opens, and the first autosave names the fault
            self._folder.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        self._written: dict[tuple[object, ...], Path] = {}  # by the edits that each file holds
        self._wanted: list[tuple[object, ...]] = []
        state.models_changed.connect(self._save)

    def abandoned(self) -> list[Path]:
        found = []
        for folder in self._folder.parent.glob("*/"):
            with suppress(Timeout), _lock(folder):
                found += sorted(folder.glob(f"*{SUFFIX}"))
        return found

    def _save(self) -> None:
        unsaved = [model for model in self._state.models if self._state.has_unsaved_edits(model)]
        if self._wanted != (wanted := [model.edits for model in unsaved]):
            self._wanted, view = list(wanted), self._view()
            self._state.bridge.submit(
                "autosave", lambda: self._write(unsaved, view), lambda _: None, self._state.failed.emit
            )

    def _write(self, unsaved: list[core.Model], view: View) -> Job[None]:
        """On the worker. Older files go only once the newer ones are whole."""
        for model in unsaved:
            if model.edits not in self._written:
                path = self._folder / f"{uuid.uuid4().hex[:12]}{SUFFIX}"
                self._written[model.edits] = yield from core.save_workspace(path, view, model, Extras(portable=False))
        for edits in self._written.keys() - {model.edits for model in unsaved}:
            self._written.pop(edits).unlink(missing_ok=True)

    def take_over(self, path: Path, model: core.Model) -> None:
        """A restored file stays on disk, as this window's own."""
        self._folder.mkdir(exist_ok=True)
        self._written[model.edits] = path.replace(self._folder / path.name)
        self.discard(path)

    @staticmethod
    def discard(path: Path) -> None:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # once it is empty
            path.parent.rmdir()
            path.parent.with_suffix(".lock").unlink()

    def close(self, discard: bool) -> None:
        if discard:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._lock.release()
        if not self._folder.exists():
            self._folder.with_suffix(".lock").unlink(missing_ok=True)
