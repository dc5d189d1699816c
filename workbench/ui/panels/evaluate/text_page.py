"""Perplexity of the corpus, and compression of its start."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.options import TextOptions
from workbench.core.evaluation.problems import sets_of
from workbench.core.evaluation.results import Compressed, TextResult
from workbench.core.events import Job
from workbench.core.lessons.origin import Origin
from workbench.core.text.fact_world import FACT_WORLD
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.corpus_picker import CorpusPicker, command_words, short_name
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.theme import theme
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import STRETCH, Shown, button, card, column, heading, hint, row, settings_card
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.form import Form
from workbench.ui.widgets.table import Table

_COMPRESSED_CHARACTERS, _FIRST_TOKENS = 2000, 8192
_OF_A_TASK = (
    "This model learned a task. Unless you choose files, it is scored on the answers to its held-out problems, "
    "and has no running text to compress."
)


class TextPage(QWidget):
    def __init__(self, panel: ModelPanel) -> None:
        super().__init__()
        self._panel, self._state = panel, panel.state
        self.results: list[tuple[str, TextResult]] = []
        self.compressed: Compressed | None = None
        self._compressor = ""  # the title of the model that made it
        self.form = Form(TextOptions, ["tokens", "window", "stride"])
        self.form.set_value(TextOptions(tokens=_FIRST_TOKENS))
        self.start = button(
            "Measure", "Score the corpus with the current model.", panel.guarded(self._measure), "primary"
        )
        self.squeeze = button("Compress", "Compress the start of the corpus, and restore it.", self._compress)
        self.summary = Table(
            {"Model": 0, "Corpus": 90, "Tokens": 64, "Window/stride": 100, "Perplexity": 76, "Bits per byte": 80}
        )
        self.summary.setFixedHeight(theme.px(130))
        self.passages, self.copy = Table({"Nats per token": 90, "Passage": 0}), CopyCommand()
        self.passages.setToolTip("Click a passage to make it the prompt.")
        self.sizes = Bars(lambda size: f"{size:,.0f} bytes", full=None)
        self.verdict = hint(
            f"A good predictor is a good compressor. Try the first {_COMPRESSED_CHARACTERS:,} characters."
        )
        self.summary.setAccessibleName("Perplexity")
        self.passages.setAccessibleName("The most surprising passages")
        self.sizes.setAccessibleName("The same text, compressed by each method")
        main = card(self.summary, row(heading("Most surprising passages"), STRETCH, self.copy), (self.passages, 1))
        side = card(heading("Prediction is compression"), self.squeeze, self.verdict, (self.sizes, 1))
        self.note = hint(_OF_A_TASK)
        settings = settings_card(self.start, self.note, CorpusPicker(self._state), self.form, STRETCH)
        self.setLayout(column(Columns((settings, 21), (main, 56), (side, 23))))
        self._texts: list[str] = []
        self.summary.row_chosen.connect(self._explain)
        self.passages.row_chosen.connect(lambda place: self._state.set_prompt(self._texts[place]))
        self._state.corpus_changed.connect(self.follow)

    def _problems(self) -> Path | None:
        """What a model of a task reads in place of the fact world."""
        model = self._state.model
        return sets_of(model.run_folder).get("held-out") if model and self._state.corpus == FACT_WORLD else None

    def follow(self) -> None:
        self.note.setVisible(bool(self._problems()))
        self.squeeze.setEnabled(not self._problems())

    def _measure(self) -> None:
        model, options, earlier = self._panel.model, self.form.value(), list(self.results)
        corpus = "held-out" if self._problems() else self._state.corpus
        (source, *more), named = command_words(corpus)
        self.copy.offer_on(
            model,
            "eval",
            source,
            text=True,
            encoding=named.get("encoding"),
            column=named.get("column"),
            **vars(options),
        )
        if more or named.get("exclude") or named.get("filters"):
            self.copy.withdraw("The command takes one file or folder, with no cleaning.")

        def show(result: object) -> None:
            if isinstance(result, TextResult):
                self._list([*earlier, (short_name(corpus), result)])

        self._panel.submit("perplexity", lambda: core.text_score(model, corpus, options), show, on_event=show)

    def _list(self, results: list[tuple[str, TextResult]]) -> None:
        def cells(corpus: str, r: TextResult) -> tuple[object, ...]:
            figures = Shown(r.perplexity, ",.2f"), Shown(r.bits_per_byte, ".3f")
            return (
                r.model,
                corpus,
                Shown(r.tokens, ","),
                "answers" if r.problems else f"{r.window}/{r.stride}",
                *figures,
            )

        self.summary.set_rows([cells(*each) for each in results])
        self.results = results
        self._explain(-1)

    def origin(self) -> Origin:
        titles = [*(each.model for _, each in self.results), self._compressor]
        return Origin("; ".join(dict.fromkeys(filter(None, titles))))

    def stored(self) -> Any:
        """The compressed text itself stays behind."""
        sizes = self.compressed and (self._compressor, replace(self.compressed, data=b""))
        return to_plain({"scores": self.results, "sizes": sizes}) if self.results or sizes else {}

    def restore(self, stored: dict[str, Any]) -> None:
        if results := from_plain(stored["scores"], list[tuple[str, TextResult]]):
            self._list(results)
        if sizes := from_plain(stored["sizes"], tuple[str, Compressed] | None):
            self._show_sizes(*sizes)

    def _show_sizes(self, title: str, result: Compressed) -> None:
        self._compressor, self.compressed = title, result
        self.sizes.set_values(result.sizes.items(), "model")
        self.verdict.setText(
            f"{title} restored the text exactly. Its cross-entropy is {result.cross_entropy_bytes:,.0f} "
            f"bytes, and the file's header {result.header_bytes}."
        )

    def _explain(self, place: int) -> None:
        passages = self.results[place][1].passages
        self._texts = [each.text for each in passages]
        self.passages.set_rows([(each.loss, each.text.replace("\n", "↵")) for each in passages])

    def _compress(self) -> None:
        model, corpus = self._panel.model, self._state.corpus

        def work() -> Job[Compressed]:
            text = yield from core.corpus_text(corpus, _COMPRESSED_CHARACTERS)
            result = yield from core.compress(model, text)
            if (yield from core.decompress(model, result.data)) != text:
                raise WorkbenchError("The text did not come back as it was.")
            return result

        self._panel.submit("compress", work, lambda result: self._show_sizes(model.title, result))
