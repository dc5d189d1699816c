from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QLineEdit

from workbench import core
from workbench.core.editing.request import Edited, EditOptions, SearchStep, find_subject
from workbench.core.text.facts import Fact
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.fact_table import FactTable
from workbench.ui.state import State
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import (
    STRETCH,
    button,
    card,
    column,
    heading,
    hint,
    label,
    percent,
    row,
    settings_card,
)
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.form import Form
from workbench.ui.widgets.plots import LivePlot
from workbench.ui.widgets.table import Table

if TYPE_CHECKING:
    from workbench.core.model.model import Model

_EXAMPLE = Fact(
    subject="Eiffel Tower",
    relation="city",
    template="The {} is located in the city of",
    answer="Paris",
    new_answer="Rome",
)
_INVITATION = "Write a prompt that stops just before the answer. Then name its subject and a new answer."


class EditPanel(ModelPanel):
    title = "Edit"
    purpose = "Rewrite one fact with a rank-one change to a single matrix."

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.result: Edited | None = None
        self.subject, self.target = QLineEdit(), QLineEdit()
        self.subject.setToolTip("The words in the prompt that the fact is about.")
        self.target.setToolTip("What the model should say after the prompt.")
        self.form = Form(EditOptions)
        self.rewrite = button(
            "Rewrite",
            "Change the model so that it gives the new answer.",
            self.guarded(self._start),
            "primary",
        )
        self.example = button(
            "Eiffel Tower example", "Fill in a fact that GPT-2 knows.", lambda: state.choose_fact(_EXAMPLE), "quiet"
        )
        self.insist = button("Keep it anyway", "Apply this edit despite its fault.", self._keep)
        self.insist.hide()
        self.undo = button("Undo last edit", "Take the newest edit off this model.", self._undo)
        self.history = Table({"Edit": 0, "Layer": 48})
        self.verdict, self.copy = label(_INVITATION, wrap=True), CopyCommand()
        self.plot = LivePlot("search step", "P(new answer)", ["probability"], dotted=["probability"])
        self.plot.reset(10, 1)
        self.before, self.after, self.facts = Bars(), Bars(), FactTable(state)

        settings = settings_card(
            *(heading("Subject"), self.subject, heading("New answer"), self.target, self.rewrite),
            *(self.example, self.form, (self.history, 1), self.undo),
        )
        compared = row(column(hint("Before"), (self.before, 1)), column(hint("After"), (self.after, 1)))
        report = card(
            *(row(heading("Rank-one edit"), STRETCH, self.copy), row((self.verdict, 1), self.insist)),
            *((self.plot, 3), (compared, 2)),
        )
        self.set_body(Columns((settings, 21), (report, 45), (self.facts, 34)))
        for box in (self.subject, self.target):
            box.returnPressed.connect(self.rewrite.click)
        self._fill()
        state.fact_chosen.connect(self._fill)
        state.bridge.tasks_changed.connect(self._enable)

    def refresh(self, model: Model) -> None:
        self.history.set_rows([(edit.label, edit.layer) for edit in model.edits])
        self.facts.setVisible(model.run_folder is not None)
        self.example.setVisible(model.run_folder is None)
        if self.result and self.result.model.edits != model.edits:
            self._clear(_INVITATION)
        self._enable()
        self.reveal()

    def _enable(self) -> None:
        idle, model = "edit" not in self.state.bridge.tasks, self.state.model
        self.rewrite.setEnabled(idle)
        self.undo.setEnabled(idle and bool(model and model.edits))

    def _fill(self) -> None:
        if fact := self.state.fact:
            self.subject.setText(fact.subject)
            self.target.setText(fact.new_answer)

    def _clear(self, verdict: str) -> None:
        self.result = None
        self.verdict.setText(verdict)
        self.insist.hide()
        self.plot.reset(y_end=1)
        self.before.set_values([])
        self.after.set_values([])
        self.copy.withdraw("There is no result yet.")

    def _start(self) -> None:
        model, prompt, options = self.state.model, self.state.prompt, self.form.value()
        subject, target = self.subject.text(), self.target.text()
        assert model
        find_subject(prompt, subject)
        self._clear("Working…")
        self.copy.offer_on(
            model.with_interventions(()),
            "edit",
            prompt,
            subject=subject,
            target=target,
            out="edited",
            **asdict(options),
        )
        self.submit(
            "edit",
            lambda: core.edit(model, prompt, subject, target, options),
            self._report,
            on_event=self._watch,
            on_stop=lambda: self._clear("Stopped. The model is unchanged."),
        )

    def _watch(self, event: object) -> None:
        if isinstance(event, SearchStep):
            self.plot.add("probability", event.step, event.probability)

    def _report(self, result: Edited) -> None:
        self.result = result
        self.before.set_candidates(result.likeliest_before)
        self.after.set_candidates(result.likeliest_after)
        if result.fault:
            self.verdict.setText(f"{result.fault} It was not applied. Try another layer, or a longer prompt.")
            self.insist.show()
        else:
            self._keep()

    def _keep(self) -> None:
        result, current = self.result, self.state.model
        assert result
        self.insist.hide()
        self.verdict.setText(
            f"The answer was “{result.before.said}” and is now “{result.after.said}”. An edit to layer "
            f"{result.layer} took the new answer from {percent(result.before.probability)} to "
            f"{percent(result.after.probability)} in {result.seconds:.1f} s. Perplexity on other text: "
            f"{result.perplexity_before:.2f} before, {result.perplexity_after:.2f} after."
            + " These figures leave out the interventions."
            * bool(result.model.interventions)
        )
        moved_on = current and current.source != result.model.source
        (self.state.keep if moved_on else self.state.show)(result.model)

    def _undo(self) -> None:
        if model := self.state.model:
            self.state.keep(model.with_edits(model.edits[:-1]))

    def fail(self, message: str) -> None:
        super().fail(message)
        if not self.result:
            self._clear(_INVITATION)
