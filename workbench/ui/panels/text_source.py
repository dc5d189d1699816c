"""Choosing the text on which neurons and features are measured."""

from PySide6.QtWidgets import QComboBox

from workbench.core.settings import PUBLIC_TEXT
from workbench.core.text.corpus import Corpus
from workbench.ui.state import State

USUAL, PUBLIC, CHOSEN = range(3)


class TextSource(QComboBox):
    def __init__(self, state: State) -> None:
        super().__init__(minimumContentsLength=8)
        self._state = state
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.addItems(["The model's usual text", "Public text (a download)", "The corpus chosen in Train"])
        self.setToolTip(
            "A run's usual text is its corpus. The public text is 10,000 documents of the Pile, "
            "and once it is here, it is every other model's usual text."
        )

    @property
    def corpus(self) -> Corpus | str | None:
        return (None, PUBLIC_TEXT, self._state.corpus)[self.currentIndex()]
