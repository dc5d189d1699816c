"""Watch BPE learn: a stepper over a corpus small enough to follow."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QSlider

from workbench.core.lessons.origin import Origin
from workbench.core.text import bpe_lesson
from workbench.core.text.bpe_lesson import Stage
from workbench.ui.panels.tokens.bench import Bench, Page
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import button, column, exact_text, heading, hint, label, row
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.token_strip import Chip, TokenStrip


class LessonPage(Page):
    title = "Watch BPE learn"

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._stages = bpe_lesson.learn("")
        self.corpus = QPlainTextEdit(bpe_lesson.CLASSIC, tabChangesFocus=True)
        self.corpus.setToolTip("Any words. Put ×5 or *5 after one to count it five times.")
        self.word = QLineEdit("lowest", maxLength=60)
        self.word.setToolTip("A word to spell with the merges learned so far.")
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setMaximum(0)
        self.slider.setToolTip("How many merges have been learned.")
        self.back = button("Back", "Take back the last merge.", lambda: self.slider.setValue(self.slider.value() - 1))
        self.forward = button(
            "Merge",
            "Merge the commonest pair.",
            lambda: self.slider.setValue(self.slider.value() + 1),
            "primary",
        )
        self.story, self.spelling, self.vocabulary = (
            label(wrap=True),
            TokenStrip(lines=1),
            TokenStrip(lines=3),
        )
        self.words, self.pairs = Table({"Word": 0, "Count": 60}), Bars("{:.0f}".format, full=None)
        self._size = heading()
        self.words.setAccessibleName("Words as they stand")
        self.pairs.setAccessibleName("Pair counts")
        self.spelling.setAccessibleName("A word, spelled with the merges so far")
        self.vocabulary.setAccessibleName("The vocabulary so far")
        columns = row(
            (
                column(heading("Corpus"), (self.corpus, 1), heading("Spell a word"), self.word, self.spelling),
                1,
            ),
            (column(heading("Words as they stand"), (self.words, 1)), 1),
            (column(heading("Pair counts"), (self.pairs, 1), hint("A tie goes to the pair seen first.")), 1),
            spacing=16,
        )
        stepper = row(self.back, self.forward, (self.slider, 1))
        self.setLayout(column(stepper, self.story, (columns, 1), self._size, self.vocabulary))
        self.corpus.textChanged.connect(self.invalidate)
        self.slider.valueChanged.connect(self._draw)
        self.word.textChanged.connect(self._draw)

    def origin(self) -> Origin:
        return Origin(prompt=exact_text(self.corpus), settings={"merges": self.slider.value()})

    def catch_up(self) -> None:
        corpus = exact_text(self.corpus)
        self.bench.retried.emit()
        self.bench.submit("lesson", lambda: bpe_lesson.learn(corpus), self._show)

    def _show(self, stages: list[Stage]) -> None:
        self._stages = stages
        self.slider.setMaximum(len(stages) - 1)
        self._draw()

    def _draw(self) -> None:
        done = min(self.slider.value(), len(self._stages) - 1)
        stage, more = self._stages[done], done + 1 < len(self._stages)
        self.back.setEnabled(done > 0)
        self.forward.setEnabled(more)
        self.words.set_rows([("   ".join(word), count) for word, count in stage.words.items()])
        pairs = [(" + ".join(pair), count) for pair, count in stage.pairs[:40]]
        self.pairs.set_values(pairs, pairs[0][0] if more else None)
        self.spelling.set_chips([Chip(symbol) for symbol in stage.spell(self.word.text().strip())])
        self._size.setText(f"Vocabulary: {len(stage.vocabulary)} tokens")
        first_made = len(stage.vocabulary) - done
        shades = (
            0.9 if done and n == len(stage.vocabulary) - 1 else 0.35 if n >= first_made else 0.08
            for n in range(len(stage.vocabulary))
        )
        self.vocabulary.set_chips(
            [Chip(symbol, shade=shade) for symbol, shade in zip(stage.vocabulary, shades, strict=True)]
        )
        last = (
            f"Merge {done} joined {' + '.join(stage.merges[-1])}."
            if done
            else f"Each word starts as its characters, with {bpe_lesson.END_OF_WORD} to mark its end."
        )
        self.story.setText(
            f"{last} " + (f"Next is {pairs[0][0]}, seen {pairs[0][1]} times." if more else "That is the last merge.")
        )
