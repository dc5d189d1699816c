"""The fact world's facts beside the current model's answers."""

from typing import TYPE_CHECKING

from PySide6.QtWidgets import QFrame, QLineEdit

from workbench import core
from workbench.core.lessons.origin import Origin
from workbench.core.text.facts import Fact
from workbench.ui.state import State
from workbench.ui.theme import PAD
from workbench.ui.widgets.basics import column, heading, hint
from workbench.ui.widgets.table import Table

if TYPE_CHECKING:
    from workbench.core.evaluation.results import Answer

_ABSENT = "A model trained on the fact world lists its 300 facts here, each beside its own answer."


class FactTable(QFrame):
    def __init__(self, state: State, bare: bool = False) -> None:
        super().__init__()
        self.setObjectName("bare" if bare else "card")
        self._state, self._kind = state, f"facts {id(self)}"
        self._recalled: list[tuple[Fact, Answer]] = []
        self._shown: list[Fact] = []
        self.summary = hint(_ABSENT)
        self.search = QLineEdit(placeholderText="Search facts", clearButtonEnabled=True)
        self.search.setToolTip("Show only the rows that hold this text; ✗ finds the wrong answers.")
        self.table = Table({"Prompt": 0, "Truth": 64, "Model": 84})
        self.table.setAccessibleName("Facts, and the model's answers")
        title = [] if bare else [heading("Facts")]
        self.setLayout(column(*title, self.summary, self.search, (self.table, 1), margin=0 if bare else PAD))
        self.search.textChanged.connect(self._fill)
        self.table.row_chosen.connect(self._choose)
        state.model_changed.connect(self._refresh)

    def origin(self) -> Origin:
        return Origin(self._state.model.title if self._state.model else "")

    def showEvent(self, event: object) -> None:
        self._refresh()

    def _refresh(self) -> None:
        model = self._state.model
        if model and model.run_folder and self.isVisible():
            self._state.bridge.submit(self._kind, lambda: core.recall_facts(model), self._show, self._fail)
        else:
            self._state.bridge.cancel(self._kind)
            self._show([])

    def _fail(self, message: str) -> None:
        self._show([])
        self.summary.setText(message)

    def _show(self, recalled: list[tuple[Fact, Answer]]) -> None:
        self._recalled = recalled
        right = sum(answer.is_top for _, answer in recalled)
        self.summary.setText(f"{right} of {len(recalled)} right. Click one to ask it." if recalled else _ABSENT)
        self._fill()

    def _fill(self) -> None:
        wanted, rows, self._shown = self.search.text().casefold(), [], []
        for fact, answer in self._recalled:
            cells = fact.prompt, fact.answer, f"{'✓' if answer.is_top else '✗'} {answer.said}"
            if wanted in " ".join(cells).casefold():
                rows.append(cells)
                self._shown.append(fact)
        self.table.set_rows(rows)

    def _choose(self, row: int) -> None:
        self._state.choose_fact(self._shown[row])
