"""Choosing the corpus that every panel shares."""

import re
from dataclasses import asdict
from typing import Any

from PySide6.QtWidgets import QWidget

from workbench.core.text.corpus import Corpus
from workbench.core.text.fact_world import FACT_WORLD
from workbench.ui.panels.corpus_dialog import CorpusDialog
from workbench.ui.state import State
from workbench.ui.widgets.basics import button, choice, column, heading


def short_name(corpus: Corpus | str) -> str:
    return (
        corpus
        if isinstance(corpus, str)
        else re.split("[.:]", corpus.sources[0].path.name.removeprefix("hf:"))[0] or "corpus"
    )


def command_words(corpus: Corpus | str) -> tuple[list[str], dict[str, Any]]:
    """The arguments and options that name this corpus on the command line."""
    if isinstance(corpus, str):
        return [corpus], {}
    sources = [str(each.path) + f"={each.weight:g}" * (each.weight != 1) for each in corpus.sources]
    limits = asdict(corpus.cleaning) if corpus.cleaning else {}
    filters = ",".join(f"{name}={value}" for name, value in limits.items() if value is not None) or None
    return sources, {
        "exclude": list(corpus.exclude),
        "encoding": corpus.encoding,
        "column": corpus.column,
        "filters": filters,
    }


class CorpusPicker(QWidget):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._own: Corpus | None = None
        self.choice = choice("The text to learn from. Every panel uses the same.", "Fact world (built in)")
        self.choose = button("Choose files…", "Add files or folders, and see what they hold.", self._open_dialog)
        self.setLayout(column(heading("Corpus"), self.choice, self.choose))
        self.choice.activated.connect(lambda index: state.set_corpus(self._own if index and self._own else FACT_WORLD))
        state.corpus_changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        corpus = self._state.corpus
        if isinstance(corpus, Corpus):
            self._own = corpus
            self.choice.removeItem(1)
            self.choice.addItem(" + ".join(source.path.name for source in corpus.sources))
        self.choice.setCurrentIndex(int(isinstance(corpus, Corpus)))

    def _open_dialog(self) -> None:
        dialog = CorpusDialog(self._state, self._own, self)
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()
