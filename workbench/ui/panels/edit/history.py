"""A model's edits: undo, redo, switch off, save and load."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QListWidget, QListWidgetItem, QWidget

from workbench import core
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.edit.settings import EditSettings
from workbench.ui.state import WITHDRAWN
from workbench.ui.widgets.basics import button, column, hint, literal, row

_PATCHES = "Patches (*.safetensors)"


class History(QWidget):
    def __init__(self, panel: ModelPanel, settings: EditSettings) -> None:
        super().__init__()
        self._settings = settings
        self._panel, state = panel, panel.state
        self.list, self.empty = QListWidget(), hint("Edits are listed here. Untick one to switch it off.")
        self.list.setWordWrap(True)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.undo = button("Undo", "Take the newest edit off this model.", lambda: state.keep(panel.model.undo()))
        self.redo = button("Redo", "Put the last undone edit back.", lambda: state.keep(panel.model.redo()))
        self.save = button("Save patch…", "Save the edits alone, in a small file.", self._ask_save)
        load = button("Load patch…", "Add edits that were made on these weights.", self._ask_load)
        self.setLayout(column(self.empty, (self.list, 1), row(self.undo, self.redo), row(self.save, load)))
        # Queued, since switching rebuilds the list that is still handling the click.
        self.list.itemChanged.connect(self._switch, Qt.ConnectionType.QueuedConnection)

    def follow(self, model: core.Model) -> None:
        self.list.clear()
        for edit in model.edits:
            layers = f"layer{'s' * (len(edit.layers) > 1)} {', '.join(map(str, edit.layers))}"
            item = QListWidgetItem(f"{edit.label}\n{edit.variant}, {layers}")
            item.setToolTip(literal(edit.label))
            item.setCheckState(Qt.CheckState.Checked if edit.on else Qt.CheckState.Unchecked)
            self.list.addItem(item)
        self.empty.setVisible(not model.edits)
        for each, possible in ((self.undo, model.edits), (self.save, model.edits), (self.redo, model.undone)):
            each.setEnabled(bool(possible))

    def _switch(self) -> None:
        model = self._panel.state.model
        for place, edit in enumerate(model.edits[: self.list.count()] if model else ()):
            if model and edit.on != (self.list.item(place).checkState() == Qt.CheckState.Checked):
                self._panel.state.keep(model.switch(place, not edit.on))
                return

    def _ask_save(self) -> None:
        if path := QFileDialog.getSaveFileName(self, "Save the edits", "edits.safetensors", _PATCHES)[0]:
            self.save_to(path)

    def _ask_load(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Load edits", "", _PATCHES)[0]:
            self.load_from(path)

    def save_to(self, path: str) -> None:
        model = self._panel.model
        self._panel.submit(
            f"save {path}", lambda: core.save_patch(model, path), lambda _: self._panel.state.mark_saved(model)
        )

    def load_from(self, path: str) -> None:
        model = self._settings.editing = self._panel.model
        state = self._panel.state

        def loaded(patched: core.Model) -> None:
            if not state.can_take_edit(model):
                self._panel.fail(WITHDRAWN)
                return
            if not model.edits:
                state.mark_saved(patched)
            state.take_edit(patched)

        self._panel.submit("edit", lambda: core.apply_patch(model, path), loaded)
