"""Ranking a prompt's samples, by hand or by a judge model, for a reward model to learn from."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget, QWidget

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.tuning.judgements import Agreement, FeedbackOptions
from workbench.core.tuning.rankings import Ranking, rankings_path, read_rankings, save_ranking
from workbench.ui.panels.base import Panel
from workbench.ui.panels.tune.feedback import FeedbackPage
from workbench.ui.widgets.basics import STRETCH, button, column, hint, row, tabs
from workbench.ui.widgets.controls import Control
from workbench.ui.widgets.table import Table

_INVITATION = "Draw answers to the prompt, drag them into order with the best on top, and save the ranking."


def _cells(saved: Ranking) -> tuple[str, ...]:
    ranked = saved.prompt, " › ".join(saved.ranking)
    if not (label := saved.model_labelled):
        return "by you", *ranked, "", "", ""
    orders = "agree" if label.orders_agree else "differ"
    return "model-labelled", *ranked, orders, str(Agreement(*label.self_agreement)), f"{label.judge}: {label.principle}"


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
        self.learn = button("Train a reward model", "On all saved rankings, model-labelled ones too.", learn)
        self.feedback, self.counts = FeedbackPage(panel, self.follow), hint()
        self.saved = Table({"Ranked": 108, "Prompt": 0, "Best first": 0, "Orders": 56, "Self-agreement": 0, "Judge": 0})
        self.saved.setAccessibleName("The saved rankings, the latest first")
        by_hand = column(self.note, (self.list, 1), row(self.draw, self.up, self.save, STRETCH))
        self.pages = tabs(By_hand=by_hand, AI_feedback=self.feedback, Saved=column(self.counts, (self.saved, 1)))
        self.pages.currentChanged.connect(self.follow)
        self.setLayout(column((self.pages, 1), row(STRETCH, self.learn)))

    def controls(self) -> dict[str, Control]:
        return {"rank": self.pages, **self.feedback.controls()}

    def follow(self) -> None:
        self.learn.setEnabled(rankings_path().is_file())
        for each in (self.up, self.save):
            each.setEnabled(self.list.count() > 1)
        if self.saved.isVisibleTo(self):
            self._panel.guarded(self._list_saved)()

    def _list_saved(self) -> None:
        saved = read_rankings()
        labelled = sum(bool(each.model_labelled) for each in saved)
        self.counts.setText(
            f"{len(saved) - labelled:,} by you and {labelled:,} model-labelled, in {rankings_path().name}."
        )
        self.saved.set_rows(list(map(_cells, reversed(saved))))

    def _draw(self) -> None:
        model, prompt = self._panel.state.model, self._panel.state.prompt
        if not (model and prompt.strip()):
            raise WorkbenchError("Write a prompt first.")

        def show(answers: list[str]) -> None:
            self._prompt = prompt
            self.list.clear()
            self.list.addItems(answers)
            self.note.setText(f"Answers to “{prompt[-200:]}”. The best goes on top.")
            self.follow()

        self._panel.submit("rank", lambda: core.draw_answers(model, prompt, FeedbackOptions()), show)

    def _raise(self) -> None:
        if (place := self.list.currentRow()) > 0:
            self.list.insertItem(place - 1, self.list.takeItem(place))
            self.list.setCurrentRow(place - 1)

    def _save(self) -> None:
        count = save_ranking(self._prompt, [self.list.item(n).text() for n in range(self.list.count())])
        self.list.clear()
        self.note.setText(f"Saved. There are {count:,} rankings in {rankings_path()}.")
        self.follow()
