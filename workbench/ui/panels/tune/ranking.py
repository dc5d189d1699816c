"""Ranking a prompt's samples by hand, for a reward model to learn from."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget, QWidget

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.sampling.options import Sample, SampleOptions
from workbench.core.text.chat import chat_ids, template_of
from workbench.core.tuning.rankings import rankings_path, save_ranking
from workbench.ui.panels.base import Panel
from workbench.ui.widgets.basics import STRETCH, button, column, hint, row

_SAMPLING = SampleOptions(max_tokens=24, samples=4, top_p=0.95, stop=("\n\n",))
_INVITATION = "Draw answers to the prompt, drag them into order with the best on top, and save the ranking."


class RankingPage(QWidget):
    def __init__(self, panel: Panel, learn: Callable[[], object]) -> None:
        super().__init__()
        self._panel, self._prompt = panel, ""
        self.list, self.note = QListWidget(), hint(_INVITATION)
        self.list.setDragDropMode(QListWidget.DragDropMode.InternalMove)
        self.list.setWordWrap(True)
        self.list.setSpacing(4)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.draw = button("Draw answers", "Sample four answers to the prompt.", panel.guarded(self._draw))
        self.up = button("Move up", "Rank the chosen answer one higher.", self._raise)
        self.save = button("Save ranking", "Write it to disk at once.", panel.guarded(self._save))
        self.learn = button("Train a reward model", "On all the rankings that you have saved.", learn)
        self.setLayout(column(self.note, (self.list, 1), row(self.draw, self.up, self.save, STRETCH, self.learn)))

    def follow(self) -> None:
        self.learn.setEnabled(rankings_path().is_file())
        for each in (self.up, self.save):
            each.setEnabled(self.list.count() > 1)

    def _draw(self) -> None:
        model, prompt = self._panel.state.model, self._panel.state.prompt
        if not (model and prompt.strip()):
            raise WorkbenchError("Write a prompt first.")
        sent = (
            chat_ids(model.tokenizer, [{"role": "user", "content": prompt}]) if template_of(model.tokenizer) else prompt
        )

        def show(result: Sample) -> None:
            self._prompt = prompt
            self.list.clear()
            self.list.addItems(list(dict.fromkeys(filter(None, map(str.strip, result.texts)))))
            self.note.setText(f"Answers to “{prompt[-200:]}”. The best goes on top.")
            self.follow()

        self._panel.submit("rank", lambda: core.sample(model, sent, _SAMPLING, details=False), show)

    def _raise(self) -> None:
        if (place := self.list.currentRow()) > 0:
            self.list.insertItem(place - 1, self.list.takeItem(place))
            self.list.setCurrentRow(place - 1)

    def _save(self) -> None:
        count = save_ranking(self._prompt, [self.list.item(n).text() for n in range(self.list.count())])
        self.list.clear()
        self.note.setText(f"Saved. There are {count:,} rankings in {rankings_path()}.")
        self.follow()
