from __future__ import annotations

from PySide6.QtWidgets import QCheckBox, QLineEdit

from workbench import core
from workbench.core.inspection.views import Findings, Memories, Neuron
from workbench.core.model.sites import Unit
from workbench.ui.panels.base import AnswerBox, CopyCommand, ModelPanel
from workbench.ui.panels.memory.neuron_page import NeuronView
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, card, column, hint, label, row, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.heat_map import HeatMap
from workbench.ui.widgets.table import Table

_COLUMNS = {"Neuron": 84, "Coefficient": 82, "Score": 62, "Promotes": 0}
_FINDINGS = ("memories active", "top triggers end alike", "value predicts its trigger's next token")


class MemoryPanel(ModelPanel):
    title = "Memory"

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.view: Memories | None = None
        self._asked: tuple[int, int | None] = (-1, None)
        self._measured: object = None  # the network that the findings are about
        self.caption, self.copy = label("", "heading", wrap=True), CopyCommand()
        self.answer, self.one_layer = AnswerBox(state, "Rank by effect on an answer"), QCheckBox("Selected layer only")
        self.one_layer.setToolTip("List only the neurons of the layer that is marked on the map.")
        self.table, self.found = Table(_COLUMNS), Table(_COLUMNS)
        self.map = HeatMap("token", "layer", "strongest coefficient × value norm")
        self.search, self._search_note = QLineEdit(placeholderText="Which neurons promote a word? Try Paris"), hint()
        self.search.setToolTip(self.answer.toolTip())
        self.measure = button(
            "Measure", "Use the trigger index, building it first if need be.", self._measure, "primary"
        )
        self.findings = CurvePlot("layer", "share", whole_x=True)
        self.tabs = tabs(
            Firing=column(row((self.answer, 1), self.one_layer), row((self.caption, 1), self.copy), (self.table, 1)),
            By_layer=self.map,
            Search=column(self.search, self._search_note, (self.found, 1)),
            Findings=column(
                row(label("Geva et al. 2021, on this model", "muted"), STRETCH, self.measure), (self.findings, 1)
            ),
        )
        self.neuron = NeuronView(state)
        self.set_body(Columns((card(self.tabs), 52), (self.neuron, 48)))
        self.map.cell_chosen.connect(lambda layer, token: state.select(layer=layer, token=token, neuron=None))
        for table in (self.table, self.found):
            table.row_chosen.connect(lambda place, table=table: state.select_unit(table.rows[place][0]))
        for signal in (self.one_layer.toggled, state.prompt_changed, state.answer_changed):
            signal.connect(self.invalidate)
        self.search.textChanged.connect(self._search)
        self.neuron.failed.connect(self.fail)
        self.neuron.index_grew.connect(self._follow_selection)
        state.selection_changed.connect(self._follow_selection)

    def _wanted(self) -> tuple[int, int | None]:
        selection = self.state.selection
        return selection.token, selection.layer if self.one_layer.isChecked() else None

    def refresh(self, model: core.Model) -> None:
        prompt, answer, (token, layer) = self.state.asked, self.state.answer, self._wanted()
        self.view, self._asked = None, (token, layer)
        self.cancel_job("neuron")
        self.look(lambda: core.memories(model, prompt, token, layer, answer), self._show)
        self.copy.offer_on(model, "memories", prompt, token=token, layer=layer, answer=answer or None)
        self._search()
        if self._measured is not model.network:
            self.cancel_job("findings")
            self.findings.set_curves([])

    def forget(self) -> None:
        self._measured = None
        self.neuron.forget()

    def _follow_selection(self) -> None:
        if self._wanted() != self._asked or not self.isVisible():
            self.invalidate()
        elif self.view:
            self._open_neuron(self.view)

    def _show(self, view: Memories) -> None:
        self.view = view
        self.map.set_matrix(view.strongest, list(map(str, range(len(view.strongest)))), view.labels, view.typical_top)
        order = f"effect on the logit of “{view.answer}”" if view.answer else "coefficient × value norm"
        self.caption.setText(f"On “{view.labels[view.token]}”, by {order}")
        self.table.set_rows([_cells(neuron, turned=neuron.coefficient < 0) for neuron in view.fired])
        self._open_neuron(view)

    def _open_neuron(self, view: Memories) -> None:
        selection, model, prompt = self.state.selection, self.state.model, self.state.asked
        assert model
        units = [neuron.unit for neuron in view.fired]
        unit = (
            units[0] if selection.neuron is None and units else Unit("neuron", selection.layer, selection.neuron or 0)
        )
        self.map.mark(selection.layer, view.token)
        self.table.clearSelection()
        if unit in units:
            self.table.selectRow(units.index(unit))
        self.look_aside(
            "neuron", lambda: core.neuron_page(model, prompt, unit), lambda page: self.neuron.show_page(page, model)
        )

    def _search(self) -> None:
        model, prompt, word, token = self.state.model, self.state.asked, self.search.text(), self.state.selection.token

        def show(result: tuple[str, list[Neuron]]) -> None:
            self._search_note.setText(f"Values that point towards “{result[0]}”, by cosine" if result[0] else "")
            self.found.set_rows([_cells(neuron, turned=False) for neuron in result[1]])

        if model and word.strip():
            self.look_aside("search", lambda: core.promoters(model, prompt, word, token), show)
        else:
            self.cancel_job("search")
            show(("", []))

    def _measure(self) -> None:
        model = self.state.model
        assert model
        self._measured = model.network
        self.submit("findings", lambda: core.findings(model), self._plot_findings)

    def _plot_findings(self, found: Findings) -> None:
        shares = found.active, found.same_token, found.agreement
        self.findings.set_curves([Curve.dots(name, shares[n].tolist(), n) for n, name in enumerate(_FINDINGS)])
        self.findings.show_all(y_end=1)
        self._follow_selection()  # an index may have been built on the way

    def conceal(self) -> None:
        self.view = None
        super().conceal()


def _cells(neuron: Neuron, turned: bool) -> tuple[Unit, float, float, str]:
    """A negative coefficient turns a value round, so that it promotes what it would suppress."""
    raised = neuron.suppresses if turned else neuron.promotes
    return neuron.unit, neuron.coefficient, neuron.score, " ".join(text for text, _ in raised[:6])
