"""Zeroing, scaling or pinning one head or neuron, beside what that does to the next token."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QSlider, QWidget

from workbench import core
from workbench.core.model.sites import Unit
from workbench.ui.state import State
from workbench.ui.widgets.basics import button, choice, column, label, percent, row
from workbench.ui.widgets.table import Table

_TICKS = 50  # either side of zero
_SCALE_REACH = 5.0


class InterventionControl(QWidget):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state, self._kind = state, f"shifts {id(self)}"
        self._unit: Unit | None = None
        self._pin_reach = _SCALE_REACH
        self.mode = choice(
            "Scale multiplies it. Pin fixes a neuron's coefficient, or a head's output on the selected token.",
            *("Scale", "Pin"),
        )
        self.mode.setMinimumContentsLength(4)
        self.zero = button("Zero", "Silence it, in every panel and in sampling.", self._zero)
        self.reset = button("Reset", "Remove the intervention.", self._release)
        self.slider, self._level = QSlider(Qt.Orientation.Horizontal), label()
        self.slider.setRange(-_TICKS, _TICKS)
        self.slider.setToolTip("Its level. The weights are never changed.")
        self.table = Table({"Next token": 0, "Before": 58, "After": 58})
        self.setLayout(
            column(row((self.mode, 1), self.zero, self.reset), row((self.slider, 1), self._level), (self.table, 1))
        )
        self.slider.valueChanged.connect(self._apply)
        self.mode.activated.connect(self._apply)
        state.model_changed.connect(self._refresh)
        state.prompt_changed.connect(self._refresh)

    def set_unit(self, unit: Unit, peak: float = 0.0) -> None:
        """`peak` is a neuron's largest known coefficient, which sets how far it can be pinned."""
        if unit != self._unit:
            self._unit, self._pin_reach = unit, max(_SCALE_REACH, 10.0 * round(peak))
            self._show_level()

    def _step(self) -> float:
        return (self._pin_reach if self.mode.currentIndex() else _SCALE_REACH) / _TICKS

    def _apply(self) -> None:
        if self._unit:
            self._state.intervene(
                f"{self._unit}{'*='[self.mode.currentIndex()]}{self.slider.value() * self._step():.4g}"
            )

    def _zero(self) -> None:
        if self._unit:
            self._state.intervene(f"{self._unit}*0")

    def _release(self) -> None:
        if self._unit:
            self._state.release(self._unit)

    def _show_level(self) -> None:
        model = self._state.model
        dials = [each for each in model.interventions if each.is_dial] if model else []
        own = next((each for each in dials if each.unit == self._unit), None)
        level, pinned = (own.amount, own.operation == "set") if own else (1.0, False)
        self.reset.setEnabled(own is not None)
        self._level.setText(f"{'=' if pinned else '×'} {level:.1f}")
        if not self.slider.isSliderDown():
            self.mode.setCurrentIndex(int(pinned))
            with QSignalBlocker(self.slider):
                self.slider.setValue(round(level / self._step()))

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        model, prompt, bridge = self._state.model, self._state.asked, self._state.bridge
        if model and self.isVisible():
            self._show_level()
            bridge.submit(self._kind, lambda: core.shifts(model, prompt), self._show, lambda _: self._show([]))
        else:
            bridge.cancel(self._kind)
            self._show([])

    def _show(self, shifts: list[tuple[str, float, float]]) -> None:
        self.table.set_rows([(text, percent(before), percent(after)) for text, before, after in shifts])
