"""Choosing what to learn: to continue a text, a built-in task, or the user's own."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from workbench.core.errors import WorkbenchError
from workbench.core.text.corpus import Corpus
from workbench.core.text.task_sets import TASKS
from workbench.ui.panels.corpus_picker import CorpusPicker
from workbench.ui.state import State
from workbench.ui.widgets.basics import choice, column, heading
from workbench.ui.widgets.file_box import RECORD_FILES, RECORD_SOURCES, FileBox

_TEXT, _OWN = "To continue a text", "Your own task"


class TaskPicker(QWidget):
    changed = Signal()

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.choice = choice("A task is prompts with answers. The model is scored on the answers alone.", _TEXT)
        for name, task in TASKS.items():
            self.choice.addItem(task.title, name)
        self.choice.addItem(_OWN)
        self.corpus = CorpusPicker(state)
        self.file = FileBox("Prompts and answers", RECORD_SOURCES, RECORD_FILES)
        self.setLayout(column(heading("Learn"), self.choice, self.file, self.corpus))
        self.choice.currentIndexChanged.connect(self._follow)
        self._follow()

    @property
    def is_task(self) -> bool:
        return self.choice.currentText() != _TEXT

    @property
    def about(self) -> str:
        """Of a built-in task."""
        return TASKS[name].about if (name := self.choice.currentData()) else ""

    def source(self) -> Corpus | str:
        if self.choice.currentText() != _OWN:
            return self.choice.currentData() or self._state.corpus
        if not self.file.path:
            raise WorkbenchError("Choose a file with a prompt and an answer in each record.")
        return Corpus.of(self.file.path)

    def _follow(self) -> None:
        self.corpus.setVisible(not self.is_task)
        self.file.setVisible(self.choice.currentText() == _OWN)
        self.changed.emit()
