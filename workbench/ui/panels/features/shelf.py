"""The model's dictionaries, those that were trained for it earlier, and opening other people's."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QFrame, QLineEdit

from workbench import core
from workbench.core.events import Notice
from workbench.core.features.options import StoredRun
from workbench.ui.panels.base import ModelPanel
from workbench.ui.theme import PAD
from workbench.ui.widgets.basics import STRETCH, button, column, heading, hint, label, row
from workbench.ui.widgets.table import Table

_NONE = "This model has no dictionary yet. Train one, or open one."


class Shelf(QFrame):
    resume_wanted = Signal(object)  # a folder

    def __init__(self, panel: ModelPanel) -> None:
        super().__init__()
        self.setObjectName("card")
        self._panel, self._state = panel, panel.state
        self.stored: list[StoredRun] = []
        self.table, self.earlier = Table({"In use": 0, "Explains": 66}), Table({"Trained here": 0, "Steps": 90})
        self.about, self.remarks = label(_NONE, wrap=True), hint()
        self.browse = button("Browse", "List its features in Memory.", self._state.browse_features, "primary")
        self.remove = button("Remove", "Take it off the model. Its files stay.", self._remove)
        self.export = button("Export…", "Write it as a folder that SAELens opens.", self._ask_where)
        self.name = QLineEdit(placeholderText="A folder, or OWNER/NAME/FOLDER")
        self.name.setToolTip("A dictionary from SAELens or sparsify, on disk or on the hub. Press Enter to open it.")
        self.earlier.setToolTip("Click one to use it, or to go on with it if it was stopped.")
        opening = row((self.name, 1), button("…", "Choose a dictionary's folder.", self._ask_which))
        actions = row(self.browse, self.export, self.remove, STRETCH)
        parts = heading("Dictionaries"), (self.table, 1), self.about, actions, (self.earlier, 1), opening, self.remarks
        self.setLayout(column(*parts, margin=PAD))
        self.table.row_chosen.connect(self._describe)
        self.earlier.row_chosen.connect(self._take_earlier)
        self.name.returnPressed.connect(lambda: self.open(self.name.text()))

    def follow(self, model: core.Model) -> None:
        rows = [(x.title, f"{x.quality.variance_explained:.0%}" if x.quality else "") for x in model.dictionaries]
        self.table.set_rows(rows)
        if rows and not self.table.selectedIndexes():
            self.table.selectRow(0)
        self._describe()
        self._panel.look_aside("stored", partial(core.stored_dictionaries, model), self._list)

    def _list(self, stored: list[StoredRun]) -> None:
        self.stored = stored
        self.earlier.set_rows([(x.title, f"{x.done:,}" if x.is_done else f"{x.done:,} of {x.steps:,}") for x in stored])

    @property
    def _chosen(self) -> core.Dictionary | None:
        dictionaries = self._state.model.dictionaries if self._state.model else ()
        return (
            dictionaries[min(max(0, self.table.currentIndex().row()), len(dictionaries) - 1)] if dictionaries else None
        )

    def _describe(self) -> None:
        chosen = self._chosen
        self.about.setText(_NONE if chosen is None else chosen.quality.summary if chosen.quality else "")
        for each in (self.browse, self.export, self.remove):
            each.setEnabled(chosen is not None)

    def _take_earlier(self, place: int) -> None:
        if self.stored[place].is_done:
            self.open(self.stored[place].folder)
        else:
            self.resume_wanted.emit(self.stored[place].folder)

    def open(self, name: str | Path) -> None:
        def tell(event: object) -> None:
            if isinstance(event, Notice):
                self.remarks.setText(f"{self.remarks.text()} {event.text}".strip())

        self.remarks.clear()
        model = self._panel.model
        work = partial(core.open_dictionary, model, name)
        self._panel.submit("open", work, partial(self._state.take_dictionaries, model), on_event=tell)

    def _remove(self) -> None:
        if chosen := self._chosen:
            self._state.drop_dictionary(chosen.layer)

    def _ask_which(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a dictionary"):
            self.name.setText(folder)
            self.open(folder)

    def _ask_where(self) -> None:
        if (chosen := self._chosen) and (folder := QFileDialog.getExistingDirectory(self, "An empty folder")):
            work = partial(core.save_dictionary, chosen, folder)
            self._panel.submit("export", work, lambda path: self._state.notice.emit(f"Saved {path}"))
