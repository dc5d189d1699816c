"""Keeps up with run folders on disk, whichever process writes them."""

from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QTimer, Signal

from workbench import core
from workbench.core.storage import RECIPE, data_dir
from workbench.core.training.history import History, read_history
from workbench.ui.state import State

if TYPE_CHECKING:
    from workbench.core.evaluation.ngram import Baselines

_POLL_MILLISECONDS = 1000  # each redraw stalls a training step


def came_packed(history: History) -> bool:
    """A workspace holds a run's curves, but not the checkpoints that it could go on from."""
    return history.folder.is_relative_to((data_dir() / "workspaces").resolve())


class Watcher(QObject):
    changed = Signal()
    failed = Signal(str)

    def __init__(self, state: State, parent: QObject, kind: str = "watch runs") -> None:
        super().__init__(parent)
        self._state, self._kind = state, kind
        self.folders: list[Path] = []  # the one on show, then those laid over it
        self.histories: list[History] = []
        self.baselines: dict[Path, Baselines] = {}
        self._timer = QTimer(self, interval=_POLL_MILLISECONDS)
        self._timer.timeout.connect(lambda: None if self._kind in state.bridge.tasks else self.poll())

    @property
    def shown(self) -> History | None:
        return self.histories[0] if self.histories else None

    def name_of(self, history: History) -> str:
        """The folder of a run that came in a workspace is not named after it, but its model is."""
        own = (x.name for x in self._state.models if x.run_folder == history.folder and came_packed(history))
        return next(own, history.folder.name)

    @property
    def names(self) -> str:
        return ", ".join(map(self.name_of, self.histories))

    def watch(self, folders: list[Path]) -> None:
        self.folders = list(dict.fromkeys(folder.resolve() for folder in folders))
        self._timer.start()
        self.poll()

    def poll(self) -> None:
        folders, earlier, known = self.folders, {each.folder: each for each in self.histories}, dict(self.baselines)

        def work() -> tuple[list[History], dict[Path, Baselines]]:
            histories = [
                read_history(each, earlier.get(each)) for each in folders if each in earlier or (each / RECIPE).exists()
            ]
            return histories, {
                each.folder: known.get(each.folder) or core.run_baselines(each.folder) for each in histories
            }

        self._state.bridge.submit(self._kind, work, self._update, self._fail, on_stop=self._timer.stop, worker="text")

    def _update(self, result: tuple[list[History], dict[Path, Baselines]]) -> None:
        if list(map(id, result[0])) != list(map(id, self.histories)):
            self.histories, self.baselines = result
            self.changed.emit()

    def _fail(self, message: str) -> None:
        self._timer.stop()
        self._update(([], {}))
        self.failed.emit(message)
