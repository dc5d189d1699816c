"""A file of facts: trace them, score each alone, or keep them all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.editing.scores import Kept, Scores, score_table
from workbench.core.errors import WorkbenchError
from workbench.core.events import Notice
from workbench.core.lessons.origin import Origin
from workbench.core.settings import Checked, setting
from workbench.core.storage import data_dir
from workbench.core.text.fact_files import FACT_KINDS, FACTS_FILE, preview_facts
from workbench.core.text.facts import Fact
from workbench.core.text.records import Items
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.edit.fact_source import FactSource
from workbench.ui.panels.edit.settings import EditSettings
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.state import WITHDRAWN
from workbench.ui.widgets.basics import STRETCH, button, column, hint, label, row
from workbench.ui.widgets.controls import typed
from workbench.ui.widgets.file_box import RECORD_FILES, FileBox
from workbench.ui.widgets.form import Form
from workbench.ui.widgets.record_form import RecordForm
from workbench.ui.widgets.table import Table

_LAYOUTS = "CounterFact, MQuAKE, KnowEdit, EasyEdit or zsRE, or a table of prompt, subject and target."


@dataclass(frozen=True)
class _Extent(Checked):
    limit: int | None = setting(20, "Facts", "Take the first so many records of the file.", 1, 1_000_000)


class FactFilePage(QWidget):
    def __init__(self, panel: ModelPanel, settings: EditSettings, trace_file: Callable[[FactSource], None]) -> None:
        super().__init__()
        self._settings = settings
        self._panel, self._state = panel, panel.state
        self.rows: list[Scores] = []
        self.kept: Kept | None = None
        self._base: core.Model | None = None  # what `kept` was made on
        self._scored = ""  # the title of the model that the rows are of
        self._listed: list[Fact] = []
        self._about: tuple[object, ...] = ()
        self.file, self.extent = FileBox("The run's own facts", _LAYOUTS, RECORD_FILES), Form(_Extent, ["limit"])
        self.trace = button(
            "Trace", "Average the causal traces of these facts.", panel.guarded(lambda: trace_file(self._source()))
        )
        self.score = button(
            "Score each", "Edit, score and undo each fact. Other settings add a column.", panel.guarded(self._score)
        )
        self.keep = button("Keep all", "Put all these facts into the model as one edit.", panel.guarded(self._keep_all))
        self.insist = button("Keep them anyway", "Apply this edit despite its fault.", self._adopt)
        self.insist.hide()
        self.verdict, self.left_out, self.copy = label(_LAYOUTS, wrap=True), hint(), CopyCommand()
        self.table, self.facts = Table({"": 0}), Table({"Prompt": 0, "Old": 130, "New": 130})
        self.table.setAccessibleName("Edit scores, with 95% intervals")
        self.facts.setAccessibleName("Facts")
        actions = row(self.trace, self.score, self.keep, self.insist, STRETCH, self.copy)
        self.how = RecordForm(FACT_KINDS)
        top = row((column(self.file, self.extent, STRETCH), 1), (self.how, 1))
        self.setLayout(column(top, actions, self.verdict, self.left_out, (self.table, 1), (self.facts, 1)))
        self.table.hide()
        for signal in (self.file.chosen, self.how.changed):
            signal.connect(panel.guarded(self._list))
        self.facts.row_chosen.connect(lambda place: self._state.choose_fact(self._listed[place]))

    def _source(self) -> FactSource:
        folder = self._panel.model.run_folder
        path = self.file.path or (folder / FACTS_FILE if folder and (folder / FACTS_FILE).is_file() else None)
        if path is None:
            raise WorkbenchError(f"Choose a fact file: {_LAYOUTS}")
        return FactSource(path, self.extent.value().limit, self.how.value())

    def _list(self) -> None:
        def show(found: Items[Fact]) -> None:
            self._listed = found.items
            self.facts.set_rows([(fact.prompt, fact.answer, fact.new_answer) for fact in found.items])
            self.verdict.setText("Click a fact to edit it alone.")
            self.left_out.setText(preview_facts(found))
            self.table.hide()
            self.facts.show()

        work = replace(self._source(), limit=None).then(lambda found: found, need="")
        self._panel.submit("list facts", work, show, worker="text")

    def follow(self, model: core.Model) -> None:
        """A refused edit is on offer only while the model that it was made on is the one shown."""
        if (
            self._base
            and not self.insist.isHidden()
            and (model.source, model.edits) != (self._base.source, self._base.edits)
        ):
            self.forget()
            self.verdict.setText(WITHDRAWN)

    def forget(self) -> None:
        self.kept = self._base = None
        self.insist.hide()

    def origin(self) -> Origin:
        return Origin(self._scored)

    def stored(self) -> Any:
        return to_plain({"of": self._scored, "rows": self.rows}) if self.rows else {}

    def restore(self, stored: dict[str, Any]) -> None:
        title, rows = typed(stored["of"], str), from_plain(stored["rows"], list[Scores])
        self._watch(rows)
        self._about = ()
        self._name(title)

    def _name(self, title: str) -> None:
        self._scored = title
        self.verdict.setText(f"Scores of {title}, from 0 to 100, with 95% intervals.")

    def _begin(self, model: core.Model, *about: object) -> None:
        """Columns gather while the model and the facts stay the same."""
        if self._about != (about := (model.source, model.edits, *about)):
            self._about, self.rows = about, []
        self.forget()
        self.left_out.clear()
        self._name(model.title)

    def _score(self) -> None:
        model, options, source = self._panel.model, self._settings.options(), self._source()
        self._begin(model, source)
        earlier, log = list(self.rows), data_dir() / "edit-scores.jsonl"
        self.copy.offer_on(
            model.with_interventions(()), "edit", **source.flags, each=True, **self._settings.flags(options)
        )
        show = partial(self._watch, earlier=earlier)
        work = source.then(lambda facts: core.score_each(model, facts, [options], log))
        self._panel.submit("score", work, show, on_event=show)

    def _keep_all(self) -> None:
        model, options, source = self._panel.model, self._settings.options(), self._source()
        self._panel.cancel_job("score")
        self._begin(model, source)
        self._settings.editing = model
        self.copy.offer_on(
            model.with_interventions(()), "edit", **source.flags, out="edited", **self._settings.flags(options)
        )
        work = source.then(lambda facts: core.keep_facts(model, facts, options))
        self._panel.submit("edit", work, partial(self._judge, model), on_event=self._watch)

    def _watch(self, event: object, earlier: list[Scores] | None = None) -> None:
        if isinstance(event, Notice) and self.left_out.text().count("\n") < 3:
            self.left_out.setText(f"{self.left_out.text()}\n{event.text}".strip())
        elif isinstance(event, list):
            rows = [*(earlier or ()), *event]
            header, *lines = zip(*score_table(rows), strict=True)
            self.rows = rows
            self.table.set_columns(list(map(str, header)))
            self.table.set_rows(lines)
            self.facts.hide()
            self.table.show()

    def _judge(self, base: core.Model, kept: Kept) -> None:
        self.kept, self._base = kept, base
        self._watch([kept.scores], self.rows)
        if kept.fault:
            self.verdict.setText(f"{kept.fault} It was not applied.")
            self.insist.show()
        else:
            self._adopt()

    def _adopt(self) -> None:
        kept, base = self.kept, self._base
        assert kept and base
        self.insist.hide()
        if not self._state.can_take_edit(base):
            self.verdict.setText(WITHDRAWN)
            return
        self.verdict.setText(
            f"Kept as one edit; {len(kept.missed)} of {kept.scores.facts} new answers are not the likeliest. "
            f"Perplexity on other text: {kept.perplexity_before:.2f} before, {kept.perplexity_after:.2f} after."
        )
        self._state.take_edit(kept.model)
