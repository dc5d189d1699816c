from dataclasses import replace
from typing import Any

from PySide6.QtCore import QSignalBlocker

from workbench import core
from workbench.core.lessons.origin import Origin
from workbench.core.model.abilities import Ability
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.circuits.comparing import DifferencesPage, FormationPage
from workbench.ui.panels.circuits.effects import PatchingPage, PathsPage
from workbench.ui.panels.circuits.form import ContrastForm
from workbench.ui.panels.circuits.graph_page import GraphPage
from workbench.ui.panels.circuits.weights_page import WeightsPage
from workbench.ui.state import State
from workbench.ui.theme import GAP
from workbench.ui.widgets.basics import column, holder, tabs
from workbench.ui.widgets.columns import Fitted
from workbench.ui.widgets.controls import Control, Value


class CircuitsPanel(ModelPanel):
    title, needs = "Circuits", (Ability.CAUSAL, Ability.ATTENTION)

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.form, self.copy = ContrastForm(self), CopyCommand()
        shared = self, self.form, self.copy
        self.patching, self.graph, self.paths = PatchingPage(*shared), GraphPage(*shared), PathsPage(*shared)
        self.weights, self.two, self.formation = WeightsPage(*shared), DifferencesPage(*shared), FormationPage(*shared)
        pages = {"Patching": self.patching, "Graph": self.graph, "Paths": self.paths, "Weights": self.weights}
        self.pages = tabs(**pages, Two_models=self.two, Checkpoints=self.formation)
        self._all = [*pages.values(), self.two, self.formation]
        self.pages.setCornerWidget(self.copy)
        self.set_body(Fitted(self.form, (holder(column(self.pages, margin=GAP), "card"), 1)))
        self.form.changed.connect(self._ask_again)
        self.patching.paths_wanted.connect(lambda: self.pages.setCurrentWidget(self.paths))

    def refresh(self, model: core.Model) -> None:
        self.look_aside("examples", lambda: core.circuit_examples(model), self.form.offer_examples)
        self._ask_again()
        self.reveal()

    def _ask_again(self) -> None:
        for page in self._all:
            page.invalidate()

    def fall_behind(self) -> None:
        super().fall_behind()
        self._ask_again()

    def controls(self) -> dict[str, Control]:
        return {
            "page": self.pages,
            **self.form.controls(),
            "patch": self.patching.by,
            "direction": self.patching.direction,
            **self.graph.controls(),
            "paths_direction": self.paths.direction,
            "weights": self.weights.view,
            "against": self.two.other.as_value(),
            "compare": self.two.which,
        }

    def results(self) -> dict[str, Value]:
        return {
            "pairs": Value(self.form.stored_pairs, self.form.restore_pairs),
            "labels": Value(self.graph.stored_labels, self.graph.restore_labels),
        }

    def restore_state(self, stored: dict[str, Any]) -> None:
        try:
            with QSignalBlocker(self.form):
                super().restore_state(stored)
        finally:
            self._ask_again()

    def origin(self) -> Origin:
        origin, selection, page = super().origin(), self.state.selection, self.pages.currentWidget()
        head = {"layer": selection.layer, "head": selection.head} if page in (self.paths, self.weights) else {}
        answer = {"answer": self.state.answer} if self.state.answer else {}
        return replace(
            origin, prompt=origin.prompt * (not self.form.uses_file), settings=origin.settings | head | answer
        )
