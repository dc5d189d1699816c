from __future__ import annotations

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
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, card, heading, row, settings_card, tabs
from workbench.ui.widgets.columns import Columns


class EditPanel(ModelPanel):
    title, needs = "Edit", (Ability.CAUSAL, Ability.ADDITIVE_RESIDUAL)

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
        self._fill()
        self._source = ""
        asked.page_started.connect(self.pages.setCurrentWidget)
        self.report.applied.connect(self._show_trace)
        state.fact_chosen.connect(self._fill)
        state.bridge.tasks_changed.connect(self._enable)

    def refresh(self, model: core.Model) -> None:
        if model.source != self._source:
            self._source = model.source
            self.examples.forget()
            self._offer(self.examples, False)
            self._offer(self.facts, model.run_folder is not None)
            self.side.setCurrentWidget(self.facts if model.run_folder else self.history)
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
