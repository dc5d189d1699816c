"""One neuron's page: what triggers its key, what its value promotes, and the user's note."""

from __future__ import annotations

import math

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QLineEdit

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.inspection.views import Indexed, NeuronPage
from workbench.core.model.sites import Unit
from workbench.core.settings import DEFAULT_INDEX_TOKENS
from workbench.ui.panels.intervention import InterventionControl
from workbench.ui.state import State
from workbench.ui.theme import PAD, theme
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import button, choice, column, hint, row, tabs
from workbench.ui.widgets.plots import GroupedBars
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.token_strip import TokenStrip

_NOT_INDEXED = "Index a text to see what triggers each neuron. One pass serves them all."


class NeuronView(QFrame):
    failed = Signal(str)
    index_grew = Signal()

    def __init__(self, state: State) -> None:
        super().__init__()
        self.setObjectName("card")
        self._state = state
        self.page: NeuronPage | None = None
        self._owner: core.Model | None = None  # of the page
        self.name = QLineEdit(placeholderText="L0.N0")
        self.name.setToolTip("The layer and number of the neuron. Type another and press Enter.")
        self.name.setMaximumWidth(theme.px(100))
        self.note = QLineEdit(placeholderText="Your note on this neuron", maxLength=2000)
        self.note.setToolTip("Saved as you type, and kept with the model.")
        self.over_prompt, self.control = TokenStrip(lines=2), InterventionControl(state)
        self.source = choice(
            f"Up to {DEFAULT_INDEX_TOKENS:,} tokens. The model's own text is its run's corpus, or what it samples.",
            *("The model's own text", "The corpus chosen in Train"),
        )
        self.build = button("Index", "Find every neuron's top triggers in this text.", self._index, "primary")
        self.indexed, self.triggers = (
            hint(_NOT_INDEXED),
            Table({"Coefficient": 80, "Before": 0, "Token": 76, "After": 120}, lead_in=1),
        )
        self.histogram = GroupedBars("coefficient, in half-octave bins", "log₁₀ (1 + tokens)", legend=False)
        self.promotes, self.suppresses = (Bars("{:+.2f}".format, full=None) for _ in range(2))
        self.tabs = tabs(
            Value=row(
                column(hint("Promotes (logits)"), (self.promotes, 1)), column(hint("Suppresses"), (self.suppresses, 1))
            ),
            Triggers=column(row((self.source, 1), self.build), self.indexed, (self.triggers, 1)),
            Histogram=column(hint("Over the text indexed under Triggers."), (self.histogram, 1)),
            Change=self.control,
        )
        self._coefficient = hint()
        self.setLayout(
            column(row(self.name, (self.note, 1)), self._coefficient, self.over_prompt, (self.tabs, 1), margin=PAD)
        )
        self.name.returnPressed.connect(self._go)
        self.note.textEdited.connect(self._save_note)
        self.over_prompt.chosen.connect(lambda token: state.select(token=token))

    def show_page(self, page: NeuronPage, model: core.Model) -> None:
        same = self.page and self._owner and (self.page.unit, self._owner.source) == (page.unit, model.source)
        reindexed = not (same and self.page and self.page.histogram == page.histogram)
        self.page, self._owner = page, model
        if not same:  # otherwise the boxes may hold what is being typed
            self.name.setText(str(page.unit))
            self.note.setText(page.note)
        peak, token = float(abs(page.coefficients).max()), self._state.selection.token_among(len(page.labels))
        self._coefficient.setText(f"Its key over the prompt: {page.coefficients[token]:.3g} here, {peak:.3g} at most")
        self.over_prompt.set_labels(page.labels)
        self.over_prompt.set_shades((page.coefficients / (peak or 1)).tolist())
        self.over_prompt.select(token)
        self.promotes.set_values(page.promotes)
        self.suppresses.set_values(page.suppresses)
        self.control.set_unit(page.unit, max([peak, *(each.coefficient for each in page.triggers)]))
        self.indexed.setText(
            f"Its top triggers in {page.indexed_tokens:,} tokens" if page.indexed_tokens else _NOT_INDEXED
        )
        self.triggers.set_rows([(each.coefficient, each.before, each.token, each.after) for each in page.triggers])
        if reindexed:
            heights = [[math.log10(1 + count)] for _, count in page.histogram]
            self.histogram.set_values([f"{edge:.2g}" for edge, _ in page.histogram], ["tokens"], heights)

    def forget(self) -> None:
        self._owner = None

    def _go(self) -> None:
        try:
            unit = Unit.parse(self.name.text())
            if self._state.model:
                unit.check(self._state.model.network.config)
            self._state.open_unit(unit)
        except WorkbenchError as error:
            self.failed.emit(str(error))

    def _save_note(self, text: str) -> None:
        """At once and on this thread: a queued save would be lost if the window closed first."""
        if self.page and self._owner:
            try:
                core.save_note(self._owner, self.page.unit, text)
            except (OSError, WorkbenchError) as error:
                self.failed.emit(f"The note was not saved: {error}")

    def _index(self) -> None:
        model, corpus = self._state.model, self._state.corpus if self.source.currentIndex() else None
        assert model

        def grew(event: object) -> None:
            if isinstance(event, Indexed):
                self.index_grew.emit()

        self._state.bridge.submit(
            "index",
            lambda: core.index_triggers(model, corpus),
            lambda _: self.index_grew.emit(),
            self.failed.emit,
            on_event=grew,
            on_stop=self.index_grew.emit,
        )
