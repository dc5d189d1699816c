"""Every run, to show again, lay over another, and compare."""

from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from workbench.core.errors import WorkbenchError
from workbench.core.storage import RECIPE, data_dir
from workbench.core.training.history import differences
from workbench.core.training.run_folder import RunFolder
from workbench.ui.panels.train.watcher import Watcher
from workbench.ui.state import State
from workbench.ui.widgets.basics import button, column, hint, row
from workbench.ui.widgets.table import Table


class RunList(QWidget):
    def __init__(self, state: State, watcher: Watcher) -> None:
        super().__init__()
        self._state, self._watcher = state, watcher
        self._folders: list[Path] = []
        self.table, self.recipes = Table({"Overlay": 62, "Run": 0}), Table({"Setting": 120, "Values": 0})
        self.table.setAccessibleName("Runs")
        self.recipes.setAccessibleName("The runs' settings")
        follow = button("Follow a folder…", "Watch a run that another process is writing.", self._ask, "quiet")
        self._caption = hint()
        self.setLayout(column((self.table, 2), row(follow), self._caption, (self.recipes, 3)))
        self.table.row_chosen.connect(self._choose)
        watcher.changed.connect(self._list)

    def showEvent(self, event: object) -> None:
        self._list()

    def _ask(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "A run folder"):
            self.follow(Path(folder))

    def follow(self, folder: Path) -> None:
        try:
            RunFolder(folder).recipe()
        except WorkbenchError as error:
            self._watcher.failed.emit(str(error))
            return
        self._state.remember(str(folder.resolve()))
        self._watcher.watch([folder])

    def _choose(self, place: int) -> None:
        folder, watched = self._folders[place], self._watcher.folders
        if self.table.currentIndex().column() or not watched:
            self._watcher.watch([folder, *watched[1:]])
        else:
            self._watcher.watch([watched[0], *(set(watched[1:]) ^ {folder})])

    def _list(self) -> None:
        if not self.isVisible():
            return
        recipes = [*data_dir().glob(f"runs/[!.]*/{RECIPE}"), *(Path(name) / RECIPE for name in self._state.recent)]
        self._folders = sorted(
            {path.parent.resolve() for path in recipes if path.is_file()}, key=lambda each: (len(each.name), each.name)
        )
        marks = dict.fromkeys(self._watcher.folders, "✓") | dict.fromkeys(self._watcher.folders[:1], "shown")
        self.table.set_rows([(marks.get(folder, "+"), folder.name) for folder in self._folders])
        histories = self._watcher.histories
        self._caption.setText(" | ".join(map(self._watcher.name_of, histories)))
        self.recipes.set_rows(
            [(name, " | ".join(map(str, values))) for name, *values in differences([each.recipe for each in histories])]
        )
