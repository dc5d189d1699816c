"""Facts that the open model knows well, to try the panel on."""

from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.editing.findings import EXAMPLE_COLUMNS, Example
from workbench.ui.panels.base import ModelPanel
from workbench.ui.widgets.basics import column, hint
from workbench.ui.widgets.table import Table

_FOUND = "The model knows these. Early is how much of the answer one early state at the subject brings back from noise."
_NONE = "This model knows none of the example facts well enough. Write a prompt of your own."


class ExamplesPage(QWidget):
    def __init__(self, panel: ModelPanel) -> None:
        super().__init__()
        self._panel = panel
        self.found: list[Example] = []
        self.caption, self.table = hint(), Table(dict(zip(EXAMPLE_COLUMNS, (0, 44, 48), strict=True)))
        self.setLayout(column(self.caption, (self.table, 1)))
        self.table.row_chosen.connect(lambda place: panel.state.choose_fact(self.found[place].fact))

    def forget(self) -> None:
        self._panel.cancel_job("edit examples")
        self.found = []
        self.table.set_rows([])

    def start(self) -> None:
        model = self._panel.model
        self.caption.setText("Looking for facts that this model knows…")
        self._panel.submit("edit examples", lambda: core.edit_examples(model), self._show)

    def _show(self, found: list[Example]) -> None:
        self.found = found
        self.caption.setText(_FOUND if found else _NONE)
        self.table.set_rows([each.cells for each in found])
        if found:
            self.table.selectRow(0)
            self._panel.state.choose_fact(found[0].fact)
