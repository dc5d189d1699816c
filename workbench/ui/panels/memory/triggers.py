"""A page's triggers, why one of them fires, and the index that they come from."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.inspection.views import Causes, Indexed, NeuronPage
from workbench.core.settings import DEFAULT_INDEX_TOKENS
from workbench.ui.noted import marked
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.text_source import PUBLIC, USUAL, TextSource
from workbench.ui.widgets.basics import button, column, hint, holder, label, row
from workbench.ui.widgets.passages import PassageTable
from workbench.ui.widgets.token_strip import Chip, TokenStrip

INDEX_JOB = "index"
_NOT_INDEXED = "Index a text to see what triggers each unit."
_SHOWN_TOKENS = 9


class TriggersPage(QWidget):
    index_grew = Signal()

    def __init__(self, panel: ModelPanel) -> None:
        super().__init__()
        self._panel, self._state = panel, panel.state
        self._page: NeuronPage | None = None
        self._indexed: tuple[object, ...] = ()  # the network and dictionaries for which indexing was last begun
        self.causes: Causes | None = None
        self.table, self.source, self.indexed = PassageTable(), TextSource(self._state), hint(_NOT_INDEXED)
        self.build = button(
            "Index", f"Read {DEFAULT_INDEX_TOKENS:,} tokens of this text, in the background.", self.start
        )
        self.real = button("Get real text", "Download 10,000 public documents, and index those.", self._real, "primary")
        self.needs, self.feeders = (TokenStrip(lines=1, arrows_choose=False) for _ in range(2))
        self._why = holder(
            column(
                *(row(label(x, "muted"), (y, 1)) for x, y in (("Needs", self.needs), ("Fed by", self.feeders))),
                spacing=0,
            )
        )
        controls = row((self.indexed, 3), self.real, (self.source, 2), self.build)
        self.setLayout(column((self.table, 1), self._why, controls))
        for each in (self._why, self.real):
            each.hide()
        self.table.setToolTip("Click a passage to see which tokens it needs, and what feeds the unit there.")
        self.table.row_chosen.connect(self._explain)
        self.feeders.chosen.connect(lambda n: self.causes and self._state.open_unit(self.causes.feeders[n][0]))

    def show_page(self, page: NeuronPage) -> None:
        before, self._page = self.table.triggers, page
        bands = [(f"{band.low * 100:.0f}–{band.high:.0%}", each) for band in page.bands for each in band.triggers]
        self.table.set_triggers([*(("top", each) for each in page.triggers), *bands])
        if self.table.triggers != before:
            self._panel.cancel_job("causes")
            self.table.clearSelection()
            self._why.hide()
        self.indexed.setText(
            f"{page.indexed_tokens:,} tokens of {page.indexed_text}" if page.indexed_tokens else _NOT_INDEXED
        )
        self.real.setVisible("samples" in page.indexed_text and self.source.currentIndex() == USUAL)

    def _explain(self, place: int) -> None:
        if self._page and self._state.model:
            work = partial(core.trigger_causes, self._state.model, self._page.unit, self.table.triggers[place])
            self._panel.look_aside("causes", work, self._show_causes)

    def _show_causes(self, causes: Causes) -> None:
        self.causes = causes
        chips = [
            Chip(text, f"Without it, {causes.coefficient:.3g} becomes {left:.3g}.", max(-1, min(1, share)))
            for text, left, share in zip(causes.labels, causes.without, causes.needed, strict=False)
        ]
        strong = min((n for n, share in enumerate(causes.needed) if share > 0.3), default=len(chips))
        chips = [*chips[min(strong, max(0, len(chips) - _SHOWN_TOKENS)) :], Chip(causes.labels[-1], "The trigger", 0)]
        self.needs.set_chips(chips, -1)
        top = max((share for _, share in causes.feeders), default=1)
        self.feeders.set_chips(
            [
                Chip(marked(x), f"It adds about {share:.2g}, by the gradient.", share / top)
                for x, share in causes.feeders
            ]
        )
        self._why.show()

    def follow(self, model: core.Model) -> None:
        """Begin by itself, once for each set of weights. A snapshot is soon out of date, so it waits to be asked."""
        if not model.in_training and self._indexed != (model.network, *model.dictionaries):
            self._start(model, self.indexed.setText)

    def forget(self) -> None:
        self._indexed = ()
        self._state.bridge.cancel(INDEX_JOB)

    def _real(self) -> None:
        self.source.setCurrentIndex(PUBLIC)
        self.start()

    def start(self) -> None:
        self._panel.error.hide()
        self._start(self._panel.model, self._failed)

    def _failed(self, message: str) -> None:
        self._panel.fail(message)
        if self.source.currentIndex() != USUAL and (model := self._state.model):
            self.source.setCurrentIndex(USUAL)
            self._start(model, self.indexed.setText)

    def _start(self, model: core.Model, failed: Callable[[str], None]) -> None:
        def grew(event: object) -> None:
            self._state.tell(event)
            if isinstance(event, Indexed):
                self.index_grew.emit()

        self._indexed = model.network, *model.dictionaries
        self._state.bridge.submit(
            INDEX_JOB,
            partial(core.index_triggers, model, self.source.corpus, DEFAULT_INDEX_TOKENS),
            lambda _: self.index_grew.emit(),
            failed,
            on_event=grew,
            on_stop=self.index_grew.emit,
            background=True,
        )
