"""A judge model's rankings, beside how far it agrees with itself and with the user."""

from collections.abc import Callable

from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.lessons.origin import Origin
from workbench.core.tuning.judgements import HEADERS, PRINCIPLE, Feedback, FeedbackOptions
from workbench.ui.panels.base import CopyCommand, Panel
from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import STRETCH, button, column, hint, label, row
from workbench.ui.widgets.controls import Control
from workbench.ui.widgets.file_box import RECORD_FILES, RECORD_SOURCES, FileBox
from workbench.ui.widgets.table import Table

_JOB = "feedback"
_WIDTHS = (0, 0, 54, 54, 124, 70)
_INVITATION = (
    "A judge reads two of the model's answers and picks one by your principle. It is asked again with the two swapped, "
    "and its pick is saved, as model-labelled, only if it stays the same."
)


class FeedbackPage(QWidget):
    def __init__(self, panel: Panel, on_saved: Callable[[], object]) -> None:
        super().__init__()
        self._panel, self._on_saved, self._origin = panel, on_saved, Origin()
        self.principle, self.judge = QLineEdit(PRINCIPLE), QLineEdit(placeholderText="The open model")
        self.principle.setToolTip("What makes one answer better than another, in your own words.")
        self.principle.setCursorPosition(0)
        self.judge.setToolTip("A hub name or a folder, best of a model that was tuned to chat.")
        self.prompts = FileBox("The one above", f"Many prompts, from a file. {RECORD_SOURCES}", RECORD_FILES)
        self.averaged = QCheckBox("Save by the mean too")
        self.averaged.setToolTip("Also save pairs on which the two orders disagree. They are marked as such.")
        self.start = button("Ask the judge", "Draw answers and judge them, or stop.", panel.guarded(self._toggle))
        self.note, self.copy, self.table = (
            hint(_INVITATION),
            CopyCommand(),
            Table(dict(zip(HEADERS, _WIDTHS, strict=True))),
        )
        self.table.setAccessibleName("The judge's pick in each pair, and its probability in each order")
        self.setLayout(
            column(
                row(label("Principle"), (self.principle, 1)),
                row(label("Judge"), (self.judge, 1), label("Prompts"), (self.prompts, 1)),
                row(self.start, self.averaged, STRETCH, self.copy),
                self.note,
                (self.table, 1),
                spacing=SMALL,
            )
        )
        panel.state.bridge.tasks_changed.connect(self._label_button)

    def controls(self) -> dict[str, Control]:
        """The judge may be a folder, which is no part of a state."""
        return {"principle": self.principle, "save_by_the_mean": self.averaged}

    def origin(self) -> Origin:
        return self._origin

    def _label_button(self) -> None:
        self.start.setText("Stop" if self._panel.has_job(_JOB) else "Ask the judge")

    def _toggle(self) -> None:
        if self._panel.has_job(_JOB):
            self._panel.stop_job(_JOB)
            return
        state, name, file = self._panel.state, self.judge.text().strip(), self.prompts.box.text().strip()
        model, device, dtype, principle = state.model, state.device, state.dtype, self.principle.text()
        texts, options = [] if file else [state.prompt], FeedbackOptions(averaged=self.averaged.isChecked())
        if not model:
            raise WorkbenchError("Open a model first.")

        def work() -> Job[Feedback]:
            asked = (yield from core.read_prompts(file)) if file else texts
            judge = (yield from core.open_model(name, device, dtype)) if name else model
            return (yield from core.ai_feedback(model, judge, asked, principle, options))

        def show(result: Feedback) -> None:
            self._origin = Origin(model.title, settings={"judge": result.judge, "principle": result.principle})
            self.note.setText(result.summary)
            self.table.set_rows(result.rows)
            flags = {"judge": name or None, "prompts": file or None, "averaged": options.averaged}
            self.copy.offer_on(model, "feedback", *texts, principle=principle, seed=result.seed, **flags)
            if model.interventions or model.dictionaries:
                self.copy.withdraw("The command takes no interventions.")
            self._on_saved()

        def stopped() -> None:
            self.note.setText("Stopped. What held up to then is under Saved.")
            self.table.set_rows([])
            self.copy.withdraw("There is no result yet.")

        self._panel.submit(_JOB, work, show, on_stop=stopped)
