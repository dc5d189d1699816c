"""The vocabulary browser."""

import numpy as np
from numpy.typing import NDArray
from PySide6.QtWidgets import QLineEdit

from workbench import core
from workbench.core.events import Job
from workbench.core.lessons.origin import Origin
from workbench.core.text.corpus import Corpus
from workbench.core.text.tokenizer import Tokenizer
from workbench.core.text.vocabulary import COLUMNS, ORDERS, Listing, browse
from workbench.ui.panels.corpus_picker import short_name
from workbench.ui.panels.tokens.bench import Bench, Page
from workbench.ui.widgets.basics import choice, column, hint, label, row
from workbench.ui.widgets.table import Table

Counts = NDArray[np.int64]


class VocabularyPage(Page):
    title = "Vocabulary"

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._listing: Listing | None = None
        self._counted: tuple[Tokenizer, Corpus | str, Counts] | None = None
        self.search = QLineEdit(placeholderText="Search by text or id", clearButtonEnabled=True)
        self.search.setToolTip("Show only the tokens that hold this text, in any case.")
        self.order = choice("Frequency counts each token in the corpus.", *ORDERS)
        self.table = Table(dict(zip(COLUMNS, (70, 0, 0, 64, 90), strict=True)))
        self.table.setAccessibleName("Vocabulary")
        self.summary = hint()
        self.setLayout(column(row((self.search, 1), label("Sort by"), self.order), (self.table, 1), self.summary))
        self.table.activated.connect(lambda index: self._open(index.row()))
        for signal in (
            self.search.textChanged,
            self.order.currentIndexChanged,
            bench.tokenizers_changed,
            bench.state.corpus_changed,
        ):
            signal.connect(self.invalidate)

    def origin(self) -> Origin:
        name = self._listing.tokenizer.name if self._listing else ""
        return Origin(name, settings={"search": self.search.text(), "sort_by": self.order.currentText()})

    def catch_up(self) -> None:
        tokenizer, corpus = next(iter(self.bench.tokenizers), None), self.bench.state.corpus
        search, order = self.search.text(), self.order.currentText()
        if not (self._listing and self._listing.tokenizer is tokenizer):
            self._listing = None
            self.table.set_rows([])
            self.summary.clear()
        if tokenizer is None:
            self.bench.state.bridge.cancel("vocabulary")
            return
        known = self._counted[2] if self._counted and self._counted[:2] == (tokenizer, corpus) else None

        def work() -> Job[Listing]:
            counts = known
            if counts is None and order == "frequency":
                counts = (yield from core.encode_corpus(Corpus.of(corpus), tokenizer)).counts(tokenizer.vocab_size)
            return browse(tokenizer, search, order, counts)

        self.bench.submit("vocabulary", work, lambda listing: self._show(listing, corpus))

    def _show(self, listing: Listing, corpus: Corpus | str) -> None:
        self._listing, counted = listing, ""
        if listing.counts is not None:
            self._counted, counted = (
                (listing.tokenizer, corpus, listing.counts),
                f", counted in {short_name(corpus)}",
            )
        self.table.set_rows(listing)
        self.table.scrollToTop()
        self.summary.setText(
            f"{len(listing):,} tokens of {listing.tokenizer.name}{counted}. Double-click one to see how it was made."
        )

    def _open(self, place: int) -> None:
        if self._listing:
            self.bench.token_opened.emit(self._listing.tokenizer, self._listing[place][0])
