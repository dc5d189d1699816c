from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QCheckBox, QLineEdit

from workbench.core.editing.request import EditOptions
from workbench.core.errors import WorkbenchError
from workbench.core.text.facts import Fact, find_subject
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.corpus_picker import command_words
from workbench.ui.panels.edit.fact_file import FactFilePage
from workbench.ui.panels.edit.history import History
from workbench.ui.panels.edit.locate import LocatePage
from workbench.ui.panels.edit.methods import MethodsPage
from workbench.ui.panels.edit.rewrite import RewritePage
from workbench.ui.panels.fact_table import FactTable
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, card, heading, row, settings_card, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.form import Form

if TYPE_CHECKING:
    from workbench.core.model.model import Model

_EXAMPLE = Fact(
    subject="Eiffel Tower",
    relation="city",
    template="The {} is located in the city of",
    answer="Paris",
    new_answer="Rome",
)


class EditPanel(ModelPanel):
    title = "Edit"

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.subject, self.target = QLineEdit(), QLineEdit()
        self.subject.setToolTip("The words in the prompt that the fact is about.")
        self.target.setToolTip("What the model should say after the prompt.")
        self.editing: Model | None = None  # what the newest edit began from
        self.form = Form(EditOptions, ["layer"])
        self.on_corpus = QCheckBox("Statistics from the corpus")
        self.on_corpus.setToolTip("Measure the keys on the corpus chosen in Train, not on the model's own text.")
        self.report, self.locate = RewritePage(self), LocatePage(self)
        self.methods, self.fact_file = MethodsPage(self), FactFilePage(self)
        self.pages = tabs(Report=self.report, Locate=self.locate, Methods=self.methods, Fact_file=self.fact_file)
        self.history, self.facts = History(self), FactTable(state, bare=True)
        self.side = tabs(History=self.history, Memories=self.report.memories, Facts=self.facts)

        self.rewrite = button(
            "Rewrite", "Change the model so that it gives the new answer.", self.guarded(self.report.start), "primary"
        )
        self.trace = button("Locate", "Trace where the model recalls this fact.", self.guarded(self.locate.start))
        self.example = button(
            "Eiffel Tower example", "Fill in a fact that GPT-2 knows.", lambda: state.choose_fact(_EXAMPLE), "quiet"
        )
        settings = settings_card(
            *(heading("Subject"), self.subject, heading("New answer"), self.target, row(self.trace, self.rewrite)),
            *(self.example, self.form, self.on_corpus, heading("Your probes"), self.report.own, STRETCH),
        )
        self.set_body(Columns((settings, 19), (card((self.pages, 1)), 55), (card((self.side, 1)), 26)))
        for box in (self.subject, self.target):
            box.returnPressed.connect(self.rewrite.click)
        self._fill()
        self._source = ""
        state.fact_chosen.connect(self._fill)
        state.bridge.tasks_changed.connect(self._enable)

    @property
    def model(self) -> Model:
        assert self.state.model
        return self.state.model

    def fact(self) -> tuple[str, str, str]:
        """The prompt, subject and target as they stand."""
        find_subject(self.state.prompt, self.subject.text())
        if self.state.special and self.model.tokenizer.special_pattern.search(self.state.prompt):
            raise WorkbenchError("An edit is made on plain text. Take the special tokens out of the prompt.")
        return self.state.prompt, self.subject.text(), self.target.text()

    def options(self) -> EditOptions:
        return replace(self.form.value(), corpus=self.state.corpus if self.on_corpus.isChecked() else None)

    @staticmethod
    def flags(options: EditOptions) -> dict[str, Any]:
        return {**vars(options), "corpus": options.corpus and command_words(options.corpus)[0][0]}

    def refresh(self, model: Model) -> None:
        if model.source != self._source:
            self._source = model.source
            self.side.setTabVisible(self.side.indexOf(self.facts), model.run_folder is not None)
            self.side.setCurrentWidget(self.facts if model.run_folder else self.history)
        self.example.setVisible(model.run_folder is None)
        for part in (self.history, self.report, self.locate, self.methods, self.fact_file):
            part.follow(model)
        self._enable()
        self.reveal()

    def forget(self) -> None:
        goes_on = self.has_job("edit") and self.editing and self.state.can_take_edit(self.editing)
        if not goes_on:  # or the edit is of a model that is still open
            self.editing = None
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
            self.subject.setText(fact.subject)
            self.target.setText(fact.new_answer)
