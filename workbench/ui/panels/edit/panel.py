from typing import Any

from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.editing.request import Edited
from workbench.core.model.abilities import Ability
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.edit.examples import ExamplesPage
from workbench.ui.panels.edit.fact_file import FactFilePage
from workbench.ui.panels.edit.history import History
from workbench.ui.panels.edit.locate import LocatePage
from workbench.ui.panels.edit.methods import MethodsPage
from workbench.ui.panels.edit.rewrite import RewritePage
from workbench.ui.panels.edit.settings import EditSettings
from workbench.ui.panels.fact_table import FactTable
from workbench.ui.panels.results import kept_by
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, card, heading, row, settings_card, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import (
    Control,
    Value,
    as_value,
    automatic,
)


class EditPanel(ModelPanel):
    title, needs = "Edit", (Ability.CAUSAL, Ability.NEURONS, Ability.ADDITIVE_RESIDUAL)

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.settings = asked = EditSettings(state)
        self.report, self.locate = RewritePage(self, asked), LocatePage(self, asked)
        self.methods, self.fact_file = MethodsPage(self, asked), FactFilePage(self, asked, self.locate.start_file)
        self.pages = tabs(
            Report=self.report,
            Update=self.report.drawing,
            Locate=self.locate,
            Methods=self.methods,
            Fact_file=self.fact_file,
        )
        self.history, self.facts = History(self, asked), FactTable(state, bare=True)
        self.examples, self.kept_trace = ExamplesPage(self), self.locate.beside_report
        self.side = tabs(
            History=self.history,
            Facts=self.facts,
            Examples=self.examples,
            Trace=self.kept_trace,
        )

        self.rewrite = button(
            "Rewrite", "Change the model so that it gives the new answer.", self.guarded(self.report.start), "primary"
        )
        self.trace = button("Locate", "Trace where the model recalls this fact.", self.guarded(self.locate.start))
        self.example = button(
            "Examples", "Find facts that this model knows well.", self.guarded(self._find_examples), "quiet"
        )
        settings = settings_card(
            *(heading("Subject"), asked.subject, heading("New answer"), asked.target, row(self.trace, self.rewrite)),
            *(self.example, asked.form, asked.on_corpus, heading("Protect"), asked.protect),
            *(heading("Your probes"), asked.own, STRETCH),
        )
        self.set_body(Columns((settings, 19), (card((self.pages, 1)), 55), (card((self.side, 1)), 26)))
        for box in (asked.subject, asked.target):
            box.returnPressed.connect(self.rewrite.click)
        self._source, self._usual_side = "", "History"
        self.inputs()  # the defaults are an empty form, whatever fact is chosen
        self._fill()
        asked.page_started.connect(self.pages.setCurrentWidget)
        self.report.applied.connect(self._show_trace)
        state.fact_chosen.connect(self._fill)
        state.bridge.tasks_changed.connect(self._enable)

    def controls(self) -> dict[str, Control]:
        def side() -> str:  # the other two pages come and go with what they show
            lasting = self.side.currentWidget() in (self.history, self.facts)
            return self.side.tabText(self.side.currentIndex()) if lasting else self._usual_side

        asked = self.settings
        return {
            "page": self.pages,
            "side": automatic(Value(side, as_value(self.side).write, self.side), lambda: self._usual_side),
            "subject": asked.subject,
            "new_answer": asked.target,
            "edit": asked.form,
            "statistics_from_the_corpus": asked.on_corpus,
            "protect": asked.protect,
            "probes": asked.own,
            "restored": self.locate.kind,
            "fact_file": self.fact_file.extent,
            "search_facts": self.facts.search,
        }

    def results(self) -> dict[str, Value]:
        return {
            "trace": kept_by(self.locate),
            "report": kept_by(self.report),
            "methods": kept_by(self.methods),
            "scores": kept_by(self.fact_file),
        }

    def restore_state(self, stored: dict[str, Any]) -> None:
        if self.state.model:
            self._follow_source(self.state.model)
        super().restore_state(stored)

    def _follow_source(self, model: core.Model) -> None:
        if model.source != self._source:
            self._source, self._usual_side = model.source, "Facts" if model.run_folder else "History"
            self.examples.forget()
            self._offer(self.examples, False)
            self._offer(self.facts, model.run_folder is not None)
            self.side.setCurrentWidget(self.facts if model.run_folder else self.history)

    def refresh(self, model: core.Model) -> None:
        self._follow_source(model)
        self.example.setVisible(model.run_folder is None)
        for part in (self.history, self.report, self.locate, self.methods, self.fact_file):
            part.follow(model)
        if not (self.locate.result and self.report.result):
            self._offer(self.kept_trace, False)
        self._enable()
        self.reveal()

    def _offer(self, page: QWidget, shown: bool) -> None:
        self.side.setTabVisible(self.side.indexOf(page), shown)
        if shown:
            self.side.setCurrentWidget(page)

    def _find_examples(self) -> None:
        self._offer(self.examples, True)
        self.examples.start()

    def _show_trace(self, edited: Edited) -> None:
        self._offer(self.kept_trace, self.locate.show_edit(edited))

    def forget(self) -> None:
        goes_on = self.has_job("edit") and self.settings.editing and self.state.can_take_edit(self.settings.editing)
        if not goes_on:  # or the edit is of a model that is still open
            self.settings.editing = None
            self.cancel_job("edit")
            self.report.forget()
            self.fact_file.forget()
        self.locate.forget()
        self.methods.forget()

    def _enable(self) -> None:
        """The history stands still while an edit is being made on top of it."""
        for each in (self.rewrite, self.history, self.fact_file.keep):
            each.setEnabled(not self.has_job("edit"))

    def _fill(self) -> None:
        if fact := self.state.fact:
            self.settings.subject.setText(fact.subject)
            self.settings.target.setText(fact.new_answer)
            self.settings.protect.clear()
