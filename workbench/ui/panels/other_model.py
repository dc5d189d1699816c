"""Choosing a model to set beside the current one."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QComboBox

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.ui.state import State
from workbench.ui.widgets.controls import Value, filled_later, place_among

Opener = Callable[[], "core.Model"]  # to be called on the worker


def _itself(model: core.Model) -> core.Model:
    return model


class OtherModel(QComboBox):
    """The current model without its changes, the other open models, and its run's checkpoints."""

    def __init__(self, state: State) -> None:
        super().__init__(minimumContentsLength=10, placeholderText="Edit the model, or open another")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setToolTip("The model to compare with.")
        self._state = state
        self._openers: dict[str, Opener] = {}
        self._options: dict[str, dict[str, object]] = {}
        self._picked = ""  # by the user. An entry that merely came first does not outlast a better one.
        self.activated.connect(self._pick)
        state.models_changed.connect(self.follow)

    def pick_first(self) -> None:
        self._picked = ""
        self.follow()

    def as_value(self) -> Value:
        """Only the user's own pick is part of a state."""

        def write(value: object) -> None:
            self.follow()
            self._picked = "" if value == "" else self.itemText(place_among(list(self._openers), value))
            self.setCurrentIndex(max(0, self.findText(self._picked)))
            if self._picked:
                self.activated.emit(self.currentIndex())

        return Value(lambda: self._picked * (self._picked == self.currentText()), write, filled_later(self))

    def _pick(self) -> None:
        self._picked = self.currentText()

    def follow(self) -> None:
        model = self._state.model
        self._openers, self._options = {}, {}
        if model and model.edits and model.interventions:
            self._openers[f"{model.name}, without its interventions"] = partial(model.with_interventions, ())
        if model and (model.edits or model.interventions):
            self._options[f"{model.name}, unchanged"] = {}
            self._openers[f"{model.name}, unchanged"] = partial(_itself, model.base)
        self._openers |= {each.title: partial(_itself, each) for each in self._state.models if each is not model}
        on_disk = (x for x in self._state.models if not (x.edits or x.interventions or x.in_training))
        self._options |= {each.title: {"against": each.source} for each in on_disk}
        for step, opener in core.checkpoints_of(model).items() if model and self.isVisible() else ():
            title = f"{model and model.name} at step {step:,}"
            self._openers[title], self._options[title] = opener, {"step": step}
        self.clear()
        self.addItems(list(self._openers))
        self.setCurrentIndex(max(0, self.findText(self._picked)))

    def showEvent(self, event: object) -> None:
        self.follow()

    def as_options(self) -> dict[str, object] | None:
        """How the `diff` command names it, if it can."""
        return self._options.get(self.currentText())

    def opener(self) -> Opener:
        if self.currentText() not in self._openers:
            raise WorkbenchError("There is nothing to compare with. Edit the model, or open another.")
        return self._openers[self.currentText()]
