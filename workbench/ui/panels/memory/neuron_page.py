"""The page of one neuron or feature: what triggers its key, what its value promotes, and the user's note."""

import math
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QFrame, QLineEdit, QPlainTextEdit, QWidget

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.inspection.views import NeuronPage, Relatives
from workbench.core.model.sites import Unit
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.intervention import InterventionControl
from workbench.ui.panels.memory.triggers import TriggersPage
from workbench.ui.theme import GAP, SMALL, theme
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import column, exact_text, hint, holder, label, row, tabs
from workbench.ui.widgets.plots import GroupedBars
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.token_strip import TokenStrip

_NOTE_LINES = 4


class NeuronView(QFrame):
    def __init__(self, panel: ModelPanel) -> None:
        super().__init__()
        self.setObjectName("card")
        self._panel, self._state = panel, panel.state
        self.page: NeuronPage | None = None
        self._owner: core.Model | None = None  # of the page
        self.name = QLineEdit(placeholderText="L0.N0")
        self.name.setToolTip("A neuron, such as L4.N200, or a feature, such as L6.F12. Type another and press Enter.")
        self.name.setMaximumWidth(theme.px(100))
        self.note = QPlainTextEdit(placeholderText="Your note on it", tabChangesFocus=True)
        self.note.setToolTip("Saved as you type, and kept with the model.")
        self.note.document().setDocumentMargin(0)
        self.summary, self.coverage, self._coefficient = label("", "heading", wrap=True), hint(), label("", "muted")
        self.over_prompt, self.control = TokenStrip(lines=1), InterventionControl(self._state)
        self.triggers = TriggersPage(panel)
        self.histogram = GroupedBars("coefficient, in half-octave bins", "log₁₀ (1 + tokens)", legend=False)
        self.promotes, self.suppresses = (Bars("{:+.2f}".format, full=None) for _ in range(2))
        self.alike = [Table({title: 96, "Cosine": 56, "Fires": 0}) for title in ("Similar key", "Similar value")]
        self._similar = holder(column(*self.alike))
        self.tabs = tabs(
            Triggers=self.triggers,
            Value=row(
                column(hint("Promotes (logits)"), (self.promotes, 1)), column(hint("Suppresses"), (self.suppresses, 1))
            ),
            Similar=self._similar,
            Histogram=column(hint("Over a sample of the indexed text."), (self.histogram, 1)),
            Change=self.control,
        )
        top = row(self.name, (self.note, 1)), self.summary, self.coverage, row((self.over_prompt, 1), self._coefficient)
        self.setLayout(column(*top, (self.tabs, 1), margin=GAP, spacing=SMALL))
        self.name.returnPressed.connect(panel.guarded(self._go))
        self.note.textChanged.connect(self._save_note)
        self.note.document().documentLayout().documentSizeChanged.connect(self._fit_note)
        self.over_prompt.chosen.connect(lambda token: self._state.select(token=token))
        self.tabs.currentChanged.connect(self._find_similar)
        for table in self.alike:
            table.row_chosen.connect(lambda place, table=table: self._state.select_unit(table.rows[place][0]))
        self._fit_note()

    def _fit_note(self) -> None:
        lines = min(_NOTE_LINES, max(1, self.note.document().lineCount()))
        self.note.ensurePolished()
        self.note.setFixedHeight(lines * self.note.fontMetrics().lineSpacing() + theme.px(13))

    def show_page(self, page: NeuronPage, model: core.Model, whole: bool = True) -> None:
        """A page that is not yet `whole` lacks its triggers."""
        titles: dict[QWidget, str] = {
            self.over_prompt: "how it fires on the prompt",
            self.triggers.table: "its triggers",
            self.triggers.needs: "the tokens that a trigger needs",
            self.triggers.feeders: "what feeds it",
            self.histogram: "its coefficients",
            self.promotes: "the logits that it promotes",
            self.suppresses: "the logits that it suppresses",
            self.alike[0]: "similar keys",
            self.alike[1]: "similar values",
        }
        for picture, title in titles.items():
            picture.setAccessibleName(f"{page.unit}: {title}")
        owners = [x and (x.source, x.own_notes, x.dictionaries) for x in (self._owner, model)]
        same = bool(self.page and self.page.unit == page.unit and owners[0] == owners[1])
        reindexed = not (same and self.page and self.page.histogram == page.histogram)
        if same and not whole and self.page:
            page = replace(page, triggers=self.page.triggers, bands=self.page.bands)
        self.page, self._owner = page, model
        if not same:  # otherwise the boxes may hold what is being typed
            self.name.setText(str(page.unit))
            with QSignalBlocker(self.note):
                self.note.setPlainText(page.note)
            self._fit_note()
        # The first token's coefficient can dwarf the rest.
        later, token = (
            abs(page.coefficients[len(page.labels) > 1 :]),
            self._state.selection.token_among(len(page.labels)),
        )
        peak = max([float(later.max()), *(each.coefficient for each in page.triggers)])
        self.summary.setText(page.summary)
        self.coverage.setText(f"{page.coverage} {page.error}".strip())
        self.coverage.setVisible(bool(self.coverage.text()))
        self._coefficient.setText(f"{page.coefficients[token]:.3g} here")
        self.over_prompt.set_labels(page.labels)
        self.over_prompt.set_shades((page.coefficients / (peak or 1)).clip(-1, 1).tolist())
        self.over_prompt.select(token)
        self.promotes.set_values(page.promotes)
        self.suppresses.set_values(page.suppresses)
        self.control.set_unit(page.unit, peak)
        self.triggers.show_page(page)
        if reindexed:
            heights = [[math.log10(1 + count)] for _, count in page.histogram]
            self.histogram.set_values([f"{edge:.2g}" for edge, _ in page.histogram], ["tokens"], heights)
        if not same:
            self._show_similar(Relatives([], []))
        if whole:
            self._find_similar()

    def _find_similar(self) -> None:
        if self.page and self._owner and self.tabs.currentWidget() is self._similar:
            self._panel.look_aside(
                "similar", partial(core.similar_units, self._owner, self.page.unit), self._show_similar
            )
        else:
            self._panel.cancel_job("similar")

    def _show_similar(self, found: Relatives) -> None:
        for table, rows in zip(self.alike, (found.by_key, found.by_value), strict=True):
            table.set_rows(rows)

    def forget(self) -> None:
        self._owner = None
        self.triggers.forget()

    def _go(self) -> None:
        self._panel.model.check(unit := Unit.parse(self.name.text()))
        self._state.open_unit(unit)

    def _save_note(self) -> None:
        """At once and on this thread: a queued save would be lost if the window closed first."""
        if self.page and self._owner:
            try:
                core.save_note(self._owner, self.page.unit, exact_text(self.note))
            except (OSError, WorkbenchError) as error:
                self._panel.fail(f"The note was not saved: {error}")
            self._state.read_notes()
