"""What every panel shares: an error banner, an empty screen, and refreshing only while it is seen."""

import os
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QLineEdit, QPushButton, QStackedWidget, QWidget

from workbench import core
from workbench.core.errors import WorkbenchError, explain
from workbench.core.lessons.origin import Origin
from workbench.core.model.abilities import Ability
from workbench.core.text.prompts import Special
from workbench.core.workspace import RESULTS
from workbench.ui.panels.inputs import Inputs
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, ErrorBanner, button, card, column, hint, label, row
from workbench.ui.widgets.controls import Control, Value, typed
from workbench.ui.widgets.when_seen import UpdatedWhenSeen

PICTURE = "picture"  # the kind of job that `look` starts
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)  # of stored data


class Panel(UpdatedWhenSeen):
    title: str
    selects: tuple[str, ...] = ()  # the parts of the shared selection that its pictures depend on

    def __init__(self, state: State) -> None:
        super().__init__()
        self.state = state
        self.error = ErrorBanner()
        self._inputs: Inputs | None = None
        self.setLayout(column(self.error))

    def set_body(self, body: QWidget) -> None:
        self.layout().addWidget(body, 1)  # type: ignore[union-attr, call-arg]

    def job_name(self, kind: str) -> str:
        """The name of one of this panel's jobs. No other panel's job has it, whatever the two call theirs."""
        return f"{kind}/{id(self)}"

    def submit(self, kind: str, work: Callable[[], Any], on_result: Callable[[Any], object], **options: Any) -> None:
        """It replaces this panel's earlier job of the same kind."""
        self.error.hide()
        self.state.bridge.submit(self.job_name(kind), work, on_result, self.fail, **options)

    def cancel_job(self, kind: str) -> None:
        self.state.bridge.cancel(self.job_name(kind))

    def stop_job(self, kind: str) -> None:
        """As the user's Stop does."""
        self.state.bridge.stop(self.job_name(kind))

    def has_job(self, kind: str) -> bool:
        return self.job_name(kind) in self.state.bridge.tasks

    def has_any_job(self) -> bool:
        return any(name.endswith(self.job_name("")) for name in self.state.bridge.tasks)

    def controls(self) -> dict[str, Control]:
        """Its inputs, by the names that a state gives them. They are restored in this order.

        A Form stands for all its settings, each by its label; its own name prefixes a label that is already taken.
        """
        return {}

    def inputs(self) -> Inputs:
        """The first call, which the window makes as soon as the panel is built, notes the defaults."""
        if self._inputs is None:
            self._inputs = Inputs(
                self, self.controls(), self.has_any_job, lambda x: self.state.failed.emit(self._of(x))
            )
        return self._inputs

    def results(self) -> dict[str, Value]:
        """What it has computed, by name. Each reads as JSON values and Paths of files to pack, or as nothing."""
        return {}

    def stored_state(self) -> dict[str, Any]:
        results = {name: stored for name, each in self.results().items() if (stored := each.read())}
        return self.inputs().changed() | ({RESULTS: results} if results else {})

    def restore_state(self, stored: dict[str, Any]) -> None:
        """A control that is not named is reset, but results that are not given stay. Whatever is sound is taken."""
        results, faults = self.results(), []
        for name, each in typed(stored.get(RESULTS, {}), dict).items():  # first, as a control may choose among them
            if name not in results:
                faults.append(f"It keeps no result “{name:.40}”.")
                continue
            try:
                results[name].write(each)
            except (*DAMAGE, WorkbenchError) as error:
                faults.append(f"Its stored {name} cannot be used: {str(error).rstrip('.'):.200}.")
        faults += self.inputs().restore({key: value for key, value in stored.items() if key != RESULTS})
        if faults:
            raise WorkbenchError(self._of(" ".join(faults)))

    def _of(self, fault: str) -> str:
        return f"{self.title} was not wholly restored. {fault}"

    def origin(self) -> Origin:
        """Where its pictures come from. A page may have a method of this name too."""
        selection = {name: getattr(self.state.selection, name) for name in self.selects}
        chosen = {name: value for name, value in selection.items() if value not in (None, -1)}
        return Origin(settings=chosen | self.inputs().shown())

    def fail(self, message: str) -> None:
        self.error.tell(message)

    def guarded(self, action: Callable[[], object]) -> Callable[[], None]:
        """The action, with its complaints about the user's input shown in the banner."""

        def run() -> None:
            try:
                action()
            except (WorkbenchError, OSError) as error:
                self.fail(explain(error) or "")

        return run


class ModelPanel(Panel):
    """A panel about the current model. Until there is one, it says what it is for and offers examples."""

    needs: tuple[Ability, ...] = ()  # of the model; on any other, the panel says so

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._refused = False
        self._picture_jobs = {PICTURE}  # the jobs that are of no use once the panel is hidden
        title, purpose = label(self.title, "title"), hint(state.purposes.get(self.title, ""))
        for each in (title, purpose):
            each.setAlignment(Qt.AlignmentFlag.AlignCenter)
        train = button(
            "Train a small model",
            "Learn the built-in fact world. It takes under a minute and needs no download.",
            state.train_example,
            "primary",
        )
        gpt2 = button("Open GPT-2", "Download GPT-2 (550 MB, once) and open it.", lambda: state.open("gpt2"))
        self._pages = QStackedWidget()
        self._pages.addWidget(card(STRETCH, title, purpose, row(STRETCH, train, gpt2, STRETCH, margin=8), STRETCH))
        self._pages.addWidget(card(STRETCH, row(STRETCH, label(self.title, "muted"), STRETCH), STRETCH))
        super().set_body(self._pages)
        state.model_changed.connect(self.invalidate)
        state.model_closed.connect(self.forget)

    @property
    def model(self) -> core.Model:
        assert self.state.model
        return self.state.model

    def origin(self) -> Origin:
        state = self.state
        return replace(super().origin(), model=state.model.title if state.model else "", prompt=state.prompt)

    def set_body(self, body: QWidget) -> None:
        self._pages.addWidget(body)

    def refresh(self, model: core.Model) -> None:
        """Bring the panel up to date, and call `reveal` once it is."""
        self.reveal()

    def forget(self) -> None:
        """A model was closed: drop whatever keeps one in memory."""

    def reveal(self) -> None:
        self._pages.setCurrentIndex(2)

    def conceal(self) -> None:
        """Hide a picture that is no longer true."""
        self._pages.setCurrentIndex(1 if self.state.model else 0)

    def catch_up(self) -> None:
        model = self.state.model
        if model and all(map(model.network.can, self.needs)):
            if self._refused:
                self.error.hide()
            self._refused = False
            self.refresh(model)
            return
        self.fall_behind()
        if model:
            self._refused = True
            self.guarded(lambda: model.network.require(self.title, *self.needs))()

    def fall_behind(self) -> None:
        for kind in filter(self.has_job, self._picture_jobs):
            self.cancel_job(kind)
        self.conceal()

    def look(self, work: Callable[[], Any], show: Callable[[Any], object]) -> None:
        """Compute this panel's picture. Only the newest request is served."""

        def arrived(result: Any) -> None:
            show(result)
            self.reveal()

        def failed(message: str) -> None:
            self.conceal()
            self.fail(message)

        self.error.hide()
        self.state.bridge.submit(self.job_name(PICTURE), work, arrived, failed, on_stop=self.conceal)

    def look_aside(self, part: str, work: Callable[[], Any], show: Callable[[Any], object], **options: Any) -> None:
        """Compute a part of the picture that need not hold up the rest."""
        self._picture_jobs.add(part)
        self.state.bridge.submit(self.job_name(part), work, show, self.fail, **options)


class AnswerBox(QLineEdit):
    """The word whose logit is explained. All such boxes hold the same."""

    def __init__(self, state: State, placeholder: str) -> None:
        super().__init__(state.answer)
        self._state = state
        self.setPlaceholderText(placeholder)
        self.setToolTip('A word, or "exact text" in double quotes. Its first token counts.')
        self.textChanged.connect(state.set_answer)
        state.answer_changed.connect(self._follow)

    def _follow(self) -> None:
        if self.text() != self._state.answer:
            self.setText(self._state.answer)


class CopyCommand(QPushButton):
    """Copies the command line that repeats a result."""

    def __init__(self) -> None:
        super().__init__("Copy as command")
        self.setObjectName("quiet")
        self._command = ""
        self.clicked.connect(lambda: QGuiApplication.clipboard().setText(self._command))
        self.withdraw("There is no result yet.")

    def withdraw(self, reason: str) -> None:
        self.setEnabled(False)
        self.setToolTip(reason)

    def offer(self, *arguments: object, **options: object) -> None:
        command, *given = (each.text if isinstance(each, Special) else str(each) for each in arguments)
        options["special"] = any(isinstance(each, Special) for each in arguments)
        flags = []
        for name, value in options.items():
            for each in value if isinstance(value, list) else [value]:
                if each is not None and each is not False:
                    flags += [f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])]
        dashed = any(word.startswith("-") for word in given)
        words = ["workbench", command, *([*flags, "--", *given] if dashed else given + flags)]
        self._command = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
        self.setEnabled(True)
        self.setToolTip("Copy the command line that gives this result.")

    def offer_on(self, model: core.Model, command: str, *arguments: object, **options: object) -> None:
        if model.edits or model.in_training:
            self.withdraw("This model is not on disk as it is now. Export it, and open the export.")
        elif not all((x.is_dial and x.value is None) or (x.is_steering and x.unit) for x in model.interventions):
            self.withdraw("An intervention holds values that a command cannot name.")
        elif not all(each.source for each in model.dictionaries):
            self.withdraw("A dictionary came in a workspace. Export it, and open the export.")
        else:
            options["features"] = [each.source for each in model.dictionaries]
            options["intervene"] = list(map(str, model.interventions))
            self.offer(command, model.source, *arguments, **options)
