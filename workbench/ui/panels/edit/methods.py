"""Every method on the same fact, side by side."""

from typing import Any

from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.editing.findings import RIVAL_COLUMNS, Rival
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.edit.probe_table import ProbeTable
from workbench.ui.panels.edit.settings import EditSettings
from workbench.ui.panels.results import from_plain, model_of, of_model
from workbench.ui.widgets.basics import button, column, hint, row
from workbench.ui.widgets.table import Table

_PURPOSE = (
    "Try the rank-one edit, a new value for the top neuron, fine-tuning the layer, and stating the fact in the "
    "prompt. Each cell counts the probes that did as they should, of those that gave evidence. Nothing is kept."
)


class MethodsPage(QWidget):
    def __init__(self, panel: ModelPanel, settings: EditSettings) -> None:
        super().__init__()
        self._settings = settings
        self._panel = panel
        self.rivals: list[Rival] = []
        self._model: core.Model | None = None
        self.start = button("Compare", "Try every method on this fact.", panel.guarded(self._start))
        self.table = Table(dict.fromkeys(RIVAL_COLUMNS, 0) | {"Method": 124, "Follow": 56, "Yours": 52})
        self.table.setAccessibleName("Methods on the same fact: probes that did as they should")
        self.probes, self.copy = ProbeTable(), CopyCommand()
        self.setLayout(
            column(row((hint(_PURPOSE), 1), column(self.start, self.copy)), (self.table, 2), (self.probes, 3))
        )
        self.table.row_chosen.connect(self._explain)

    def follow(self, model: core.Model) -> None:
        if model is not self._model:
            self.forget()

    def stored(self) -> Any:
        model = self._model
        return of_model(model, rivals=self.rivals) if model and model is self._panel.state.model and self.rivals else {}

    def restore(self, stored: dict[str, Any]) -> None:
        model, rivals = model_of(stored, self._panel.state.model), from_plain(stored["rivals"], list[Rival])
        self.forget()
        self._model = model
        for each in rivals:
            self._add(each)

    def forget(self) -> None:
        self._panel.cancel_job("methods")
        self._model, self.rivals = None, []
        self.table.set_rows([])
        self.probes.show_findings(())
        self.copy.withdraw("There is no result yet.")

    def _start(self) -> None:
        panel = self._panel
        model, fact, options = panel.model, self._settings.fact(), self._settings.options()
        own, known = self._settings.own.toPlainText().splitlines(), panel.state.fact
        self.forget()
        self._model = model
        named = {"subject": fact[1], "target": fact[2], "compare": True, "probe": own, **self._settings.flags(options)}
        self.copy.offer_on(model.with_interventions(()), "edit", fact[0], **named)
        panel.submit(
            "methods",
            lambda: core.compare_methods(model, *fact, options, own, known),
            lambda _: None,
            on_event=self._add,
        )

    def _add(self, event: object) -> None:
        if isinstance(event, Rival):
            self.rivals.append(event)
            self.table.set_rows([each.cells for each in self.rivals])
            self.table.selectRow(len(self.rivals) - 1)
            self._explain(-1)

    def _explain(self, place: int) -> None:
        self.probes.show_findings(self.rivals[place].probes)
