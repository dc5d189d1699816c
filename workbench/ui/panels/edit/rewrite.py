"""One edit: its search, its verdict, and what else it moved."""

from dataclasses import replace
from textwrap import shorten
from typing import Any, get_type_hints

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.editing.findings import Harm, Report
from workbench.core.editing.request import Edited, EditOptions, SearchStep
from workbench.core.lessons.origin import Origin
from workbench.core.settings import described
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.edit.probe_table import ProbeTable
from workbench.ui.panels.edit.settings import EditSettings
from workbench.ui.panels.edit.update import UpdatePage
from workbench.ui.panels.results import from_plain, model_of, of_model
from workbench.ui.state import WITHDRAWN
from workbench.ui.theme import theme
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import STRETCH, button, column, hint, label, percent, row
from workbench.ui.widgets.curves import Curve, CurvePlot

_INVITATION = "Write a prompt that stops just before the answer. Then name its subject and a new answer."
_REDRAW_MILLISECONDS = 200
_STORED = {name: x for name, x in get_type_hints(Edited, localns={"Model": Any}).items() if name != "model"}


def _verdict(result: Edited) -> str:
    return (
        f"The answer was “{result.before.said}” and is now “{result.after.said}”: "
        f"{percent(result.before.probability)} became {percent(result.after.probability)}. "
        f"By {result.made_by}, in {result.seconds:.1f}\xa0s. Why there: {result.layer_reason}. "
        "Perplexity on other text: "
        f"{result.perplexity_before:.2f} before, {result.perplexity_after:.2f} after."
        + " These figures leave out the interventions."
        * bool(result.model.interventions)
    )


class RewritePage(QWidget):
    applied = Signal(object)  # the Edited

    def __init__(self, panel: ModelPanel, settings: EditSettings) -> None:
        super().__init__()
        self._settings = settings
        self._panel, self._state = panel, panel.state
        self.result: Edited | None = None
        self.moved: Report | None = None
        self._base: core.Model | None = None
        self._options = EditOptions()
        self.verdict, self.copy, self.worst = label(_INVITATION, wrap=True), CopyCommand(), label("", "heading", True)
        self.protect = button(
            "", "Take this edit back, and make it again so that these stay.", panel.guarded(self._protect)
        )
        self.drawing = UpdatePage(self.origin)
        self.insist = button("Keep it anyway", "Apply this edit despite its fault.", self._keep)
        self.again = button("Ask again", "Ask the probes again, with yours as they stand.", self._probe, "quiet")
        self.plot = CurvePlot("search step", "P(new)", legend=False, whole_x=True)
        self._search: list[float] = []
        self._redraw = QTimer(self, singleShot=True, interval=_REDRAW_MILLISECONDS)
        self._redraw.timeout.connect(self._draw_search)
        self.before, self.after = Bars(), Bars()
        for each in (self.plot, self.before, self.after):
            each.setMaximumHeight(theme.px(110 if each is self.plot else 76))
        self.plot.setAccessibleName("The new answer's probability during the search")
        for when, bars in self._bars.items():
            bars.setAccessibleName(f"The next token, {when.lower()} the edit")
        self.probes = ProbeTable()
        self.memories = self.drawing.memories
        compared = row((self.plot, 4), *((column(hint(t), (b, 1)), 3) for t, b in self._bars.items()))
        lead = row((column(self.worst, self.verdict, spacing=2), 1), self.insist)
        self.setLayout(column(lead, compared, (self.probes, 1), row(self.protect, STRETCH, self.again, self.copy)))
        self.memories.row_chosen.connect(lambda place: self._state.open_unit(self.memories.rows[place][0]))
        self.probes.table.doubleClicked.connect(lambda index: self._open_probe(index.row()))
        self._clear(_INVITATION)

    @property
    def _bars(self) -> dict[str, Bars]:
        return {"Before": self.before, "After": self.after}

    def follow(self, model: core.Model) -> None:
        applied = self.insist.isHidden()
        about = self.result and (self.result.model if applied else self._base)
        if about and (about.edits, about.source) != (model.edits, model.source):
            self._clear(_INVITATION)

    def origin(self) -> Origin:
        if not self.result:
            return self._panel.origin()
        fact = self.result.model.edits[-1].statements[0]
        settings = {"subject": fact.subject, "new_answer": fact.target, "method": self.result.made_by}
        return Origin(self.result.model.title, fact.prompt, settings)

    def stored(self) -> Any:
        """A refused edit is no part of the model, so neither it nor its report travels."""
        model, result = self._state.model, self.result
        if not (model and result and (result.model.edits, result.model.source) == (model.edits, model.source)):
            return {}
        return of_model(
            model,
            edit={name: getattr(result, name) for name in _STORED},
            options={name: getattr(self._options, name) for name in (*described(EditOptions), "protect")},
            search=self._search,
            moved=self.moved,
        )

    def restore(self, stored: dict[str, Any]) -> None:
        model = model_of(stored, self._state.model)
        if self._panel.has_job("edit") or not (model.edits and len(model.edits[-1].statements) == 1):
            raise ValueError("its edit is not the model's newest")
        result = Edited(model=model, **{name: from_plain(stored["edit"][name], x) for name, x in _STORED.items()})
        options = EditOptions(**from_plain(stored["options"], dict) | {"corpus": None})
        search, moved = from_plain(stored["search"], list[float]), from_plain(stored["moved"], Report | None)
        self._clear(_verdict(result))
        self._base, self._options, self._search = model.undo(), options, search
        self._take(result)
        self._draw_search()
        self._show(moved)
        self.applied.emit(result)

    def forget(self) -> None:
        self._clear(_INVITATION)

    def _clear(self, verdict: str) -> None:
        self._panel.cancel_job("edit report")
        self.result = self.moved = self._base = None
        self.verdict.setText(verdict)
        self.insist.hide()
        self.again.setEnabled(False)
        self._search = []
        self._draw_search()
        self.plot.show_all(y_end=1)
        self.worst.hide()
        self.protect.hide()
        self.drawing.show_update(None)
        for bars in self._bars.values():
            bars.set_values([])
        self.probes.show_findings(())
        self.memories.set_rows([])
        self.copy.withdraw("There is no result yet.")

    def start(self) -> None:
        self._start(self._panel.model, self._settings.fact(), self._settings.options())

    def _protect(self) -> None:
        result, base, moved = self.result, self._base, self.moved
        assert result and base and moved
        options = replace(self._options, protect=[*self._options.protect, *moved.harmed])
        self._settings.protect.setText("; ".join(options.protect))
        if self.insist.isHidden():
            self._state.take_edit(self._panel.model.undo())  # Redo brings it back, should the new one fail
        self._start(self._panel.model, result.model.edits[-1].statements[0], options)

    def _start(self, model: core.Model, fact: tuple[str, str, str], options: EditOptions) -> None:
        self._clear("Working…")
        self._options = options
        self._base = self._settings.editing = model
        self._settings.page_started.emit(self)
        named = {"subject": fact[1], "target": fact[2], "out": "edited", **self._settings.flags(options)}
        self.copy.offer_on(model.with_interventions(()), "edit", fact[0], **named)
        self._panel.error.hide()
        self._state.bridge.submit(
            self._panel.job_name("edit"),
            lambda: core.edit(model, *fact, options),
            self._judge,
            self._fail,
            on_event=self._watch,
            on_stop=lambda: self._clear("Stopped. The model is unchanged."),
        )

    def _fail(self, message: str) -> None:
        self._clear(_INVITATION)
        self._panel.fail(message)

    def _watch(self, event: object) -> None:
        if isinstance(event, SearchStep):
            self._search.append(event.probability)
            if not self._redraw.isActive():
                self._redraw.start()

    def _draw_search(self) -> None:
        self.plot.set_curves([Curve.dots("probability", self._search, first=1)])

    def _take(self, result: Edited) -> None:
        self.result = result
        self.before.set_candidates(result.likeliest_before)
        self.after.set_candidates(result.likeliest_after)
        self.again.setEnabled(True)

    def _judge(self, result: Edited) -> None:
        self._take(result)
        if result.fault:
            self.verdict.setText(f"{result.fault} It was not applied. Try another layer, or a longer prompt.")
            self.insist.show()
        else:
            self._keep()
        self._probe()

    def _keep(self) -> None:
        result, base = self.result, self._base
        assert result and base
        self.insist.hide()
        if not self._state.can_take_edit(base):
            self._clear(WITHDRAWN)
            return
        self.verdict.setText(_verdict(result))
        self._state.take_edit(result.model)
        self.applied.emit(result)

    def _probe(self) -> None:
        if result := self.result:
            own, fact, options = self._settings.own.toPlainText().splitlines(), self._state.fact, self._options
            work = lambda: core.edit_report(result.model, own, fact, options)  # noqa: E731
            self._panel.submit("edit report", work, self._show, on_event=self._show)

    def _show(self, moved: object) -> None:
        if not isinstance(moved, Report):
            return
        self.moved = moved
        self.probes.show_findings(moved.worst_first)
        self.memories.set_rows([(unit, percent(share)) for unit, share in moved.memories])
        self.drawing.show_update(moved.update)
        self.worst.setText(moved.worst.replace("\n", "↵"))
        self.worst.setVisible(bool(moved.samples) or moved.worst_first[0].harm > Harm.NOT_REVERSED)  # all is checked
        harmed = moved.harmed if self._options.algorithm == "rank-one" else []
        self.protect.setVisible(bool(harmed))
        if harmed:
            more = f" and {len(harmed) - 1} more" * (len(harmed) > 1)
            self.protect.setText(f"Protect {shorten(harmed[0], 32, placeholder='…')}{more}".replace("&", "&&"))

    def _open_probe(self, place: int) -> None:
        self._state.set_prompt(self.probes.findings[place].prompt)
