"""Learning a real tokenizer from the corpus."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QSpinBox

from workbench import core
from workbench.core.events import Notice
from workbench.core.lessons.origin import Origin
from workbench.core.storage import data_dir, unused_folder
from workbench.core.text.corpus import Corpus
from workbench.ui.panels.base import CopyCommand
from workbench.ui.panels.corpus_picker import command_words, short_name
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.panels.tokens.bench import Bench, Page
from workbench.ui.widgets.basics import STRETCH, button, choice, column, hint, label, row
from workbench.ui.widgets.curves import Curve, CurvePlot

if TYPE_CHECKING:
    from workbench.core.text.tokenizer_training import Compression, Learned

_KINDS = {"Byte-level BPE": "bpe", "WordPiece": "wordpiece", "Unigram": "unigram"}


class TrainingPage(Page):
    title = "Train a tokenizer"
    learned = Signal(str)  # its folder

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.result: Learned | None = None
        self._folder, self._notice = Path(), ""
        self.kind = choice("How the vocabulary is chosen.", *_KINDS)
        self.kind.setMinimumContentsLength(13)
        self.vocab_size = QSpinBox(minimum=257, maximum=500_000, value=4096, singleStep=256)
        self.vocab_size.setToolTip("How many tokens to learn; four smaller sizes are learned too, for the plot.")
        self.start = button("Learn", "Learn a vocabulary from the corpus.", self._start, "primary")
        self.use = button(
            "Use in Train",
            "Train the next model with this tokenizer.",
            lambda: bench.state.train_with(str(self._folder)),
        )
        self.save = button("Save as…", "Write a copy to a new folder.", self._save)
        self.status = hint("Learn a vocabulary from the corpus, and see how compression grows with its size.")
        self.plot = CurvePlot("vocabulary size", "bytes per token, on held-out text", rising=True)
        self.plot.setAccessibleName("Compression by the size of the vocabulary")
        self._points: dict[str, list[tuple[int, float]]] = {}
        self.copy = CopyCommand()
        self._plotted: Corpus | str | None = None
        controls = row(self.kind, label("Size"), self.vocab_size, self.start, STRETCH)
        self.setLayout(column(controls, self.status, (self.plot, 1), row(self.use, self.save, STRETCH, self.copy)))
        self._enable()

    def origin(self) -> Origin:
        return Origin(short_name(self._plotted) if self._plotted else "")

    def stored(self) -> Any:
        return to_plain({title: points for title, points in self._points.items() if points})

    def restore(self, stored: object) -> None:
        if "learn" not in self.bench.state.bridge.tasks:
            self._points, self._plotted = from_plain(stored, dict[str, list[tuple[int, float]]]), None
            self._draw()

    def _enable(self) -> None:
        for each in (self.use, self.save):
            each.setEnabled(self.result is not None)

    def _start(self) -> None:
        corpus, title, size = self.bench.state.corpus, self.kind.currentText(), self.vocab_size.value()
        kind = _KINDS[title]
        folder = self._folder = unused_folder(data_dir() / "tokenizers", f"{short_name(corpus)}-{kind}")
        if corpus != self._plotted:  # kinds stay on the plot for comparison, but only on the same text
            self._points = {}
        self._points[title] = []
        self._draw()
        self.result, self._plotted, self._notice = None, corpus, ""
        self._enable()
        self.status.clear()
        sources, reading = command_words(corpus)
        self.copy.offer("train-tokenizer", *sources, kind=kind, size=size, out="my-tokenizer", **reading)

        def watch(event: Compression | Notice) -> None:
            if isinstance(event, Notice):
                self._notice = event.text
            else:
                self._points[title].append((event.vocab_size, event.bytes_per_token))
                self._draw()

        self.bench.retried.emit()
        self.bench.submit(
            "learn",
            lambda: core.train_tokenizer(Corpus.of(corpus), kind, size, folder),
            self._finish,
            on_event=watch,
        )

    def _draw(self) -> None:
        curves = []
        for color, title in enumerate(_KINDS):
            if points := self._points.get(title):
                sizes, compression = zip(*points, strict=True)
                curves.append(Curve(title, sizes, compression, color, "dots"))
        self.plot.set_curves(curves)
        self.plot.show_all()

    def _finish(self, result: Learned) -> None:
        self.result, last = result, result.curve[-1]
        unknown = f", and {last.unknown_share:.2%} of them unknown" * bool(last.unknown_share)
        self.status.setText(
            f"{last.vocab_size:,} tokens give {last.bytes_per_token:.2f} bytes per token{unknown}. "
            f"Saved as {self._folder.name}, which is now in the lists of tokenizers. {self._notice}"
        )
        self._enable()
        self.learned.emit(str(self._folder))

    def _save(self) -> None:
        folder = QFileDialog.getSaveFileName(self, "Save to a new folder", self._folder.name)[0]
        if (result := self.result) and folder:
            self.bench.submit(
                "save tokenizer",
                lambda: result.save(Path(folder)),
                lambda path: self.status.setText(f"Saved in {path}"),
            )
