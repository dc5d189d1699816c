"""The fact and the options that all of Edit's pages work on."""

from dataclasses import replace
from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QCheckBox, QLineEdit, QPlainTextEdit

from workbench import core
from workbench.core.editing.request import EditOptions
from workbench.core.errors import WorkbenchError
from workbench.core.text.facts import find_subject
from workbench.ui.panels.corpus_picker import command_words
from workbench.ui.state import State
from workbench.ui.theme import theme
from workbench.ui.widgets.form import Form


class EditSettings(QObject):
    page_started = Signal(object)

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.editing: core.Model | None = None  # what the newest edit began from
        self.subject, self.target, self.form = QLineEdit(), QLineEdit(), Form(EditOptions, ["layer"])
        self.subject.setToolTip("The words in the prompt that the fact is about.")
        self.target.setToolTip("What the model should say after the prompt.")
        self.on_corpus = QCheckBox("Statistics from the corpus")
        self.on_corpus.setToolTip("Measure the keys on the corpus chosen in Train, not on the model's own text.")
        self.own = QPlainTextEdit(placeholderText="The Louvre is in -> stay", tabChangesFocus=True)
        self.own.setToolTip("Prompts for the report, one to a line. End each in -> follow, -> stay, or -> its answer.")
        self.own.setMaximumHeight(theme.px(72))
        self.protect = QLineEdit(placeholderText="Louvre; CN Tower")
        self.protect.setToolTip("Other subjects that must get nothing of the edit, with a semicolon between them.")

    def fact(self) -> tuple[str, str, str]:
        """The prompt, subject and target as they stand."""
        state = self._state
        find_subject(state.prompt, self.subject.text())
        if state.special and state.model and state.model.tokenizer.special_pattern.search(state.prompt):
            raise WorkbenchError("An edit is made on plain text. Take the special tokens out of the prompt.")
        return state.prompt, self.subject.text(), self.target.text()

    def options(self) -> EditOptions:
        corpus = self._state.corpus if self.on_corpus.isChecked() else None
        return replace(self.form.value(), corpus=corpus, protect=self.protect.text().split(";"))

    @staticmethod
    def flags(options: EditOptions) -> dict[str, Any]:
        corpus = options.corpus and command_words(options.corpus)[0][0]
        return {**vars(options), "corpus": corpus, "protect": list(options.protect)}
