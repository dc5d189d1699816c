"""What the panel's pages share: each computes only while it is seen, and says why if it has nothing to show."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from workbench import core
from workbench.core.circuits.views import Part
from workbench.core.errors import WorkbenchError
from workbench.core.events import Notice
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.circuits.form import ContrastForm
from workbench.ui.widgets.basics import STRETCH, button, column, hint, holder, row
from workbench.ui.widgets.when_seen import UpdatedWhenSeen

ONLY_THE_PROMPT = "This page uses the prompt, and not the contrast."
_START = "Type a prompt, and a contrast that has another answer. Or begin with an example."


class Page(UpdatedWhenSeen):
    command = "circuit"

    def __init__(self, panel: ModelPanel, form: ContrastForm, copy: CopyCommand) -> None:
        super().__init__()
        self.panel, self.state, self.form, self._copy = panel, panel.state, form, copy
        self.result: Any = None  # of the latest request, once any of it has come
        self.remark = ""  # on pairs that were left out
        self.message, self._job = hint(), type(self).__name__
        self.message.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.example = button("Try an example", "Fill in the first of the examples.", self._first_example, "primary")
        self._stack = QStackedWidget()
        self._stack.addWidget(holder(column(STRETCH, self.message, row(STRETCH, self.example, STRETCH), STRETCH)))

    def set_body(self, body: QWidget, *controls: Any) -> None:
        """The controls stay while there is no result."""
        self._stack.addWidget(body)
        self.setLayout(column(*[row(*controls)] * bool(controls), (self._stack, 1)))

    def _first_example(self) -> None:
        for action in self.form.examples.menu().actions()[:1]:
            action.trigger()

    def work(self, model: core.Model) -> Callable[[], Any]:
        """The job, for the worker. It yields partial results of its result's type."""
        raise NotImplementedError

    def draw(self, result: Any) -> None:
        raise NotImplementedError

    def flags(self) -> tuple[list[object], dict[str, Any]] | None:
        """What follows the model in the command for this result."""
        return self.form.command()

    @property
    def is_busy(self) -> bool:
        return self.panel.has_job(self._job)

    def catch_up(self) -> None:
        self.result, self.remark = None, ""
        if self.state.model is None or self.form.is_empty:
            self.say(_START)
            return
        try:
            work = self.work(self.state.model)
        except WorkbenchError as error:
            self.say(str(error))
            return
        name = self.panel.job_name(self._job)
        self.state.bridge.submit(name, work, self._arrive, self.say, on_event=self._arrive, on_stop=self._stopped)
        self.offer_command()
        if not self._stack.currentIndex():
            self.message.setText("Working…")
            self.example.hide()

    def offer_command(self) -> None:
        if self.state.model and (flags := self.flags()):
            self._copy.offer_on(self.state.model, self.command, *flags[0], **flags[1])
        else:
            self._copy.withdraw("No command can name this.")

    def _arrive(self, event: object) -> None:
        if isinstance(event, Notice):
            self.remark = event.text
            return
        self.result = event
        self.draw(event)
        self._stack.setCurrentIndex(1)

    def _stopped(self) -> None:
        if self.result is None:
            self.say("Stopped.")
        else:
            self.draw(self.result)

    def say(self, message: str) -> None:
        """In place of the picture."""
        self.fall_behind()
        self.message.setText(message)
        self.example.show()
        self.form.show_outset(None)
        self._copy.withdraw("There is no result yet.")

    def fall_behind(self) -> None:
        self.result = None
        self.panel.cancel_job(self._job)
        self._stack.setCurrentIndex(0)

    def hideEvent(self, event: QHideEvent) -> None:
        if self.is_busy and not event.spontaneous():
            self.fall_behind()
            self._stale = True

    def showEvent(self, event: QShowEvent) -> None:
        if self.result is None and not self.is_busy:
            self._stale = True
        elif not self._stale and self.result is not None:
            self.draw(self.result)
            self.offer_command()
        super().showEvent(event)

    def select(self, part: Part | None) -> None:
        if part is None:
            return
        if part.unit:
            self.state.select_unit(part.unit)
        elif part.kind != "embedding":
            self.state.select(layer=part.layer, neuron=None)
        if part.position is not None and not self.form.uses_file:
            self.state.select(token=part.position)

    def open(self, part: Part | None) -> None:
        """In the panel that explains it."""
        titles = {
            "head": "Attention",
            "attention": "Attention",
            **dict.fromkeys(("neuron", "feature", "feed-forward"), "Memory"),
        }
        if part:
            self.select(part)
            self.state.panel_wanted.emit(titles.get(part.kind, "Prediction"))
