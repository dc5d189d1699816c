from contextlib import suppress
from functools import partial
from typing import Any

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.inspection.views import Findings, Memories, NeuronPage
from workbench.core.model.abilities import Ability
from workbench.core.model.sites import Kind, Unit
from workbench.ui import noted
from workbench.ui.panels.base import AnswerBox, CopyCommand, ModelPanel
from workbench.ui.panels.memory.neuron_page import NeuronView
from workbench.ui.panels.memory.search import COLUMNS, SearchPage, cells
from workbench.ui.panels.results import model_of, of_model, restore_curves, stored_curves
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, card, choice, column, hint, label, row, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control, Value, place_among
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.heat_map import HeatMap
from workbench.ui.widgets.table import Table

_NO_NEURONS = (
    "This model has attention only, so it has no neurons. Train a dictionary in Features to see its features here."
)
_KINDS = ("Neurons", "Features")
_FINDINGS = ("memories active", "top triggers end alike", "value predicts its trigger's next token")


class MemoryPanel(ModelPanel):
    title, selects = "Memory", ("token", "neuron", "feature", "layer")

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.view: Memories | None = None
        self._asked: tuple[object, ...] = ()
        self._measured: object = None  # the network that the findings are about
        self.caption, self.copy = label("", "heading", wrap=True), CopyCommand()
        self.answer, self.one_layer = AnswerBox(state, "The model's answer"), QCheckBox("One layer")
        self.one_layer.setToolTip("List only the layer that is marked on the map.")
        self.by = choice(
            "Rank by the direct effect on the answer's logit, or by how much each writes.", "effect", "size"
        )
        self.kinds = choice("Features come from a dictionary, which the Features panel makes.", *_KINDS)
        for box in (self.by, self.kinds):
            box.setMinimumContentsLength(6)
        self.table, self.search = Table(COLUMNS), SearchPage(self, lambda: self.kind)
        self.notes = Table({"Unit": 92, "Note": 0})
        self.map = HeatMap("token", "layer", "strongest coefficient × value norm")
        self.measure = button("Measure", "Use the trigger index, as far as it has grown.", self._measure, "primary")
        self.findings = CurvePlot("layer", "share", whole_x=True)
        self.map.setAccessibleName("The strongest memory in each layer, at each token")
        self.findings.setAccessibleName("Feed-forward layers as key-value memories")
        self.notes.setAccessibleName("Notes")
        self.tabs = tabs(
            Firing=column(
                row(self.by, (self.answer, 1), self.one_layer), row((self.caption, 1), self.copy), (self.table, 1)
            ),
            By_layer=self.map,
            Search=self.search,
            Notes=column(hint("What you have written on this model's units."), (self.notes, 1)),
            Findings=column(
                row(label("Geva et al. 2021, on this model", "muted"), STRETCH, self.measure), (self.findings, 1)
            ),
        )
        self.neuron = NeuronView(self)
        self.set_body(Columns((card(self.kinds, (self.tabs, 1)), 44), (self.neuron, 56)))
        self.map.cell_chosen.connect(lambda layer, token: state.select(layer=layer, token=token, neuron=None))
        for table in (self.table, self.notes):
            table.row_chosen.connect(lambda place, table=table: state.open_unit(table.rows[place][0]))
        for signal in (self.one_layer.toggled, self.by.currentIndexChanged, state.prompt_changed, state.answer_changed):
            signal.connect(self.invalidate)
        self.kinds.activated.connect(self._choose_kind)
        self.neuron.triggers.index_grew.connect(self.invalidate)
        state.selection_changed.connect(self._follow_selection)
        state.notes_changed.connect(self._list_notes)
        state.features_wanted.connect(self._show_features)
        self._list_notes()

    def controls(self) -> dict[str, Control]:
        def show_kind(value: object) -> None:  # unlike the user's own choice, it leaves the selection alone
            self.kinds.setCurrentIndex(place_among(_KINDS, value))
            self.invalidate()

        return {
            "page": self.tabs,
            "side": self.neuron.tabs,
            "units": Value(self.kinds.currentText, show_kind, self.kinds),
            "by": self.by,
            "one_layer": self.one_layer,
            "find": self.search.way,
            "words": self.search.words,
            "having": self.search.having,
            "lacking": self.search.lacking,
        }

    def results(self) -> dict[str, Value]:
        return {"findings": Value(self._stored_findings, self._restore_findings)}

    def _stored_findings(self) -> Any:
        model = self.state.model
        is_current = model and self._measured is model.network and self.findings.curves
        return of_model(self.model, curves=stored_curves(self.findings)) if is_current else {}

    def _restore_findings(self, stored: dict[str, Any]) -> None:
        model = model_of(stored, self.state.model)
        restore_curves(self.findings, stored["curves"])
        self.findings.show_all(y_end=1)
        self._measured = model.network

    @property
    def kind(self) -> Kind:
        if not ((model := self.state.model) and model.dictionaries):
            return "neuron"
        return "feature" if self.kinds.currentIndex() or not model.network.can(Ability.NEURONS) else "neuron"

    def catch_up(self) -> None:
        """A model with attention only has something to show here once it has features."""
        model = self.state.model
        self.needs = () if model and model.dictionaries else (Ability.NEURONS,)
        super().catch_up()
        if model and self._refused:
            self.fail(_NO_NEURONS)

    def _show_features(self) -> None:
        self.kinds.setCurrentIndex(1)
        self._choose_kind()

    def _choose_kind(self) -> None:
        self.state.select(neuron=None)
        self.invalidate()

    def _selected(self, model: core.Model) -> Unit | None:
        """A selected feature may belong to a dictionary that has gone."""
        with suppress(WorkbenchError):
            if unit := self.state.selection.unit:
                model.check(unit)
                return unit
        return None

    def _wanted(self) -> tuple[int, int | None, Kind]:
        selection = self.state.selection
        if unit := self.state.model and self._selected(self.state.model):
            with QSignalBlocker(self.kinds):
                self.kinds.setCurrentIndex(unit.kind == "feature")
        return selection.token, selection.layer if self.one_layer.isChecked() else None, self.kind

    def refresh(self, model: core.Model) -> None:
        prompt, answer, (token, layer, kind) = self.state.asked, self.state.answer, self._wanted()
        by = self.by.currentText() if model.network.can(Ability.ADDITIVE_RESIDUAL) else "size"
        self.view, self._asked = None, (token, layer, kind)
        has_neurons = model.network.can(Ability.NEURONS)
        self.kinds.setVisible(bool(model.dictionaries) and has_neurons)
        self.tabs.setTabVisible(self.tabs.count() - 1, has_neurons)  # the findings are about neurons
        self.answer.setEnabled(by == "effect")
        self.cancel_job("neuron")
        self.look(partial(core.memories, model, prompt, token, layer, answer, by, kind), self._show)
        self.copy.offer_on(model, "memories", prompt, token=token, layer=layer, answer=answer or None, by=by, kind=kind)
        self.search.search()
        self.neuron.triggers.follow(model)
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

    def _list_notes(self) -> None:
        self.notes.set_rows([(unit, " ".join(note.split())) for unit, note in noted.notes.items()])
        self.table.viewport().update()

    def _show(self, view: Memories) -> None:
        self.view = view
        self.map.set_matrix(view.strongest, list(map(str, range(len(view.strongest)))), view.labels, view.typical_top)
        order = f"effect on “{view.answer}”" if view.answer else "coefficient × value norm"
        self.caption.setText(f"On “{view.labels[view.token]}”, by {order}")
        self.table.setAccessibleName(f"What fires on “{view.labels[view.token]}”, by {order}")
        self.table.set_rows([cells(neuron, turned=neuron.coefficient < 0) for neuron in view.fired])
        self._open_neuron(view)

    def _open_neuron(self, view: Memories) -> None:
        model, units, layer = self.model, [neuron.unit for neuron in view.fired], self.state.selection.layer
        spare = Unit(self.kind, layer if self.kind == "neuron" else model.dictionaries[0].layer, 0)
        unit = self._selected(model) or next(iter(units), spare)
        self.map.mark(layer, view.token)
        self.table.clearSelection()
        if unit in units:
            self.table.selectRow(units.index(unit))

        def show(page: object, whole: bool = True) -> None:
            if isinstance(page, NeuronPage):
                self.neuron.show_page(page, model, whole)

        work = partial(core.neuron_page, model, self.state.asked, unit)
        self.look_aside("neuron", work, show, on_event=partial(show, whole=False))

    def _measure(self) -> None:
        model = self.model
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
