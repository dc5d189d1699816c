"""A task's problems beside what the current model writes for them."""

from PySide6.QtWidgets import QLineEdit

from workbench import core
from workbench.core.lessons.origin import Origin
from workbench.core.text.task_sets import is_task_run, with_calls_answered
from workbench.core.training.task_results import Attempt
from workbench.ui.state import State
from workbench.ui.widgets.basics import column, hint
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.when_seen import UpdatedWhenSeen

_ABSENT = "A model trained on a task lists some of its problems here, each beside its own answer."


class Attempts(UpdatedWhenSeen):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state, self._kind = state, f"attempts {id(self)}"
        self.attempts: list[Attempt] = []
        self._shown: list[Attempt] = []
        self.summary, self.detail = hint(_ABSENT), hint()
        self.search = QLineEdit(placeholderText="Search examples", clearButtonEnabled=True)
        self.search.setToolTip("Show only the rows that hold this text; ✗ finds the wrong answers.")
        self.table = Table({"Side": 66, "Prompt": 0, "Model": 0})
        self.table.setAccessibleName("Problems, and the model's answers")
        self.detail.hide()
        self.setLayout(column(self.summary, self.search, (self.table, 1), self.detail))
        self.search.textChanged.connect(self._fill)
        self.table.row_chosen.connect(self._choose)
        state.model_changed.connect(self.invalidate)

    def origin(self) -> Origin:
        return Origin(self._state.model.title if self._state.model else "")

    def catch_up(self) -> None:
        if (model := self._state.model) and is_task_run(model.run_folder):
            self._state.bridge.submit(self._kind, lambda: core.task_attempts(model), self._show, self._fail)
        else:
            self.fall_behind()

    def fall_behind(self) -> None:
        self._state.bridge.cancel(self._kind)
        self._show([])

    def _fail(self, message: str) -> None:
        self._show([])
        self.summary.setText(message)

    def _show(self, attempts: list[Attempt]) -> None:
        self.attempts = attempts
        trained, held = ([each.right for each in attempts if each.held_out == side] for side in (False, True))
        right = f"Right: {sum(trained)} of {len(trained)} trained on, and {sum(held)} of {len(held)} held out."
        self.summary.setText(right if attempts else _ABSENT)
        self.detail.hide()
        self._fill()

    def _fill(self) -> None:
        wanted, rows, self._shown = self.search.text().casefold(), [], []
        for each in self.attempts:
            written = f"{'✓' if each.right else '✗'} {with_calls_answered(each.written)}"
            cells = "held out" if each.held_out else "trained", each.problem.prompt, written
            if wanted in " ".join(cells).casefold():
                rows.append(cells)
                self._shown.append(each)
        self.table.set_rows(rows)

    def _choose(self, row: int) -> None:
        attempt = self._shown[row]
        wanted = "" if attempt.right else f"\nThe answer is {attempt.problem.answer[:300]}"
        self.detail.setText(f"It wrote {with_calls_answered(attempt.written)[:300]}{wanted}")
        self.detail.show()
        self._state.set_prompt(attempt.problem.prompt)
