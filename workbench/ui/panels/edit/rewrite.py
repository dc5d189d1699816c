"""One edit: its search, its verdict, and what else it moved."""

from __future__ import annotations

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.editing.request import Edited, Report, SearchStep
from workbench.core.text.tokenizer import visible
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.edit.settings import EditSettings
from workbench.ui.state import WITHDRAWN
from workbench.ui.theme import theme
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import button, column, hint, label, percent, row
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.table import Table

_INVITATION = "Write a prompt that stops just before the answer. Then name its subject and a new answer."
_REDRAW_MILLISECONDS = 200


class RewritePage(QWidget):
    def __init__(self, panel: ModelPanel, settings: EditSettings) -> None:
        super().__init__()
        self._settings = settings
        self._panel, self._state = panel, panel.state
        self.result: Edited | None = None
        self.moved: Report | None = None
        self._base: core.Model | None = None
        self.verdict, self.copy, self.texts = label(_INVITATION, wrap=True), CopyCommand(), hint()
        self.insist = button("Keep it anyway", "Apply this edit despite its fault.", self._keep)
        self.again = button("Ask again", "Ask the probes again, with yours as they stand.", self._probe, "quiet")
        self.plot = CurvePlot("search step", "P(new answer)", legend=False, whole_x=True)
        self._search: list[float] = []
        self._redraw = QTimer(self, singleShot=True, interval=_REDRAW_MILLISECONDS)
        self._redraw.timeout.connect(self._draw_search)
        self.before, self.after = Bars(), Bars()
        for each in (self.plot, self.before, self.after):
            each.setMaximumHeight(theme.px(130 if each is self.plot else 104))
        self.probes = Table({"Group": 84, "Probe": 0, "Before": 72, "After": 72, "P(new)": 56, "Result": 130})
        self.memories = Table({"Neuron": 0, "Change to its value": 0})
        self.memories.setToolTip("The memories that the last edit changed most. Click one to open its page.")
        compared = row((self.plot, 4), *((column(hint(t), (b, 1)), 3) for t, b in self._bars.items()))
        footer = row((self.texts, 1), column(self.again, self.copy, spacing=0))
        self.setLayout(column(row((self.verdict, 1), self.insist), compared, (self.probes, 1), footer))
        self.memories.row_chosen.connect(lambda place: self._state.open_unit(self.memories.rows[place][0]))
        self.probes.doubleClicked.connect(lambda index: self._open_probe(index.row()))
        self._clear(_INVITATION)

    @property
    def _bars(self) -> dict[str, Bars]:
        return {"Before": self.before, "After": self.after}

    def follow(self, model: core.Model) -> None:
        applied = self.insist.isHidden()
        about = self.result and (self.result.model if applied else self._base)
        if about and (about.edits, about.source) != (model.edits, model.source):
            self._clear(_INVITATION)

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
        self.texts.clear()
        for bars in self._bars.values():
            bars.set_values([])
        for table in (self.probes, self.memories):
            table.set_rows([])
        self.copy.withdraw("There is no result yet.")

    def start(self) -> None:
        model, fact, options = self._panel.model, self._settings.fact(), self._settings.options()
        self._clear("Working…")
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

    def _judge(self, result: Edited) -> None:
        self.result = result
        self.before.set_candidates(result.likeliest_before)
        self.after.set_candidates(result.likeliest_after)
        self.again.setEnabled(True)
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
        self.verdict.setText(
            f"The answer was “{result.before.said}” and is now “{result.after.said}”: "
            f"{percent(result.before.probability)} became {percent(result.after.probability)}. "
            f"By {result.made_by}, in {result.seconds:.1f}\xa0s. Perplexity on other text: "
            f"{result.perplexity_before:.2f} before, {result.perplexity_after:.2f} after."
            + " These figures leave out the interventions."
            * bool(result.model.interventions)
        )
        self._state.take_edit(result.model)

    def _probe(self) -> None:
        if result := self.result:
            own, fact = self._settings.own.toPlainText().splitlines(), self._state.fact
            work = lambda: core.edit_report(result.model, own, fact)  # noqa: E731
            self._panel.submit("edit report", work, self._show, on_event=self._show)

    def _show(self, moved: object) -> None:
        if not isinstance(moved, Report):
            return
        self.moved = moved
        self.probes.set_rows(
            [
                (p.group, p.prompt.replace("\n", "↵"), p.said_before, p.said_after, percent(p.after), p.verdict)
                for p in moved.probes
            ]
        )
        self.memories.set_rows([(unit, percent(share)) for unit, share in moved.memories])
        texts = (visible(text).replace("·", " ") for text in (moved.text_before, moved.text_after))
        self.texts.setText("Before: {}\nAfter: {}".format(*texts) if moved.text_before else "")

    def _open_probe(self, place: int) -> None:
        if self.moved:
            self._state.set_prompt(self.moved.probes[place].prompt)
