"""Cost by language."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QFileDialog

from workbench import core
from workbench.core.events import Job
from workbench.core.text.language_cost import BUILT_IN_NOTE, Costs, language_costs, parallel_texts
from workbench.ui.panels.base import CopyCommand
from workbench.ui.panels.tokens.bench import CHARACTERS, Bench, Page
from workbench.ui.widgets.basics import button, column, hint, row
from workbench.ui.widgets.plots import GroupedBars

_NOTHING = Costs([], [], [], [], 0)
_LOSSY_NOTE = " A hollow bar is no bargain: that tokenizer lost part of the text as unknown."


class CostPage(Page):
    title = "Cost by language"

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.costs = _NOTHING
        self._files: Sequence[str | Path] = ()
        self.chart, self.note, self.copy = (
            GroupedBars("language", "tokens for the same content"),
            hint(),
            CopyCommand(),
        )
        own = button(
            "Your files…",
            "Choose one file a language, with the same sentences line by line.",
            self._ask_files,
        )
        built_in = button("Built in", "Go back to the built-in sentences.", lambda: self.use_files(()))
        self.setLayout(column(row((self.note, 1), own, built_in, self.copy), (self.chart, 1)))
        self.chart.setAccessibleName("Tokens for the same content, by language")
        self.chart.picture = replace(self.chart.picture, numbers=lambda: self.costs.table)
        bench.tokenizers_changed.connect(self.invalidate)

    def _ask_files(self) -> None:
        if files := QFileDialog.getOpenFileNames(self, "Parallel files, one a language")[0]:
            self.use_files(files)

    def use_files(self, files: Sequence[str | Path]) -> None:
        self._files = files
        self.bench.retried.emit()
        self.invalidate()

    def catch_up(self) -> None:
        tokenizers, files = self.bench.tokenizers, self._files
        names = list(map(self.bench.name_of, tokenizers))

        def work() -> Job[Costs]:
            texts, chosen = parallel_texts(files), list(tokenizers)
            for place in (place for place, name in enumerate(names) if name == CHARACTERS):  # of these texts
                chosen[place] = yield from core.open_tokenizer(CHARACTERS, ["".join(each) for each in texts.values()])
            return (yield from language_costs(chosen, texts))

        self._show(_NOTHING)
        self.copy.offer("cost", *files, tokenizer=names)
        self.bench.submit("cost", work, self._show)

    def _show(self, costs: Costs) -> None:
        self.costs = costs
        self.chart.set_values(costs.languages, costs.tokenizers, costs.tokens, hollow=costs.unknown)
        notes = BUILT_IN_NOTE * (not self._files) + _LOSSY_NOTE * any(map(any, costs.unknown))
        self.note.setText(f"{costs.sentences:,} sentences in each language. {notes}" if costs.sentences else "")
