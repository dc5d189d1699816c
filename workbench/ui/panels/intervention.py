"""Scaling, pinning or steering by a head, neuron, feature or direction, beside what that does to the next token."""

from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLineEdit, QSlider, QWidget

from workbench import core
from workbench.core.model.sites import Unit
from workbench.ui.state import State
from workbench.ui.widgets.basics import button, choice, column, label, percent, row
from workbench.ui.widgets.table import Table

_TICKS = 50  # either side of zero
_SCALE_REACH, _STEER_REACH = 5.0, 10.0
_OPERATIONS = SCALE, PIN, STEER = "scale", "set", "add"
_MODES = (
    "Scale multiplies it. Pin fixes a coefficient, or a head's output on the selected token. "
    "Steer adds so many times its usual size."
)


class InterventionControl(QWidget):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state, self._kind = state, f"shifts {id(self)}"
        self._unit: Unit | None = None
        self._direction: core.Direction | None = None
        self._pin_reach = _SCALE_REACH
        self.mode = choice(_MODES, "Scale", "Pin", "Steer")
        self.mode.setMinimumContentsLength(4)
        self.zero = button("Zero", "Silence it, in every panel and in sampling.", self._zero)
        self.reset = button("Reset", "Remove the intervention.", self._release)
        self.slider, self._level = QSlider(Qt.Orientation.Horizontal), label()
        self.slider.setRange(-_TICKS, _TICKS)
        self.slider.setToolTip("Its level. The weights are never changed.")
        self.positions = QLineEdit(placeholderText="All positions")
        self.positions.setToolTip("Only at these tokens, counted from 0, such as 2-4,7. Write 5- for all from 5 on.")
        self.compare = button("Compare", "Sample with and without the interventions.", state.compare_samples)
        self.table = Table({"Next token": 0, "Before": 58, "After": 58})
        self.table.setAccessibleName("The next token, before and after the interventions")
        rows = row((self.mode, 1), self.zero, self.reset), row((self.slider, 1), self._level)
        self.setLayout(column(*rows, row((self.positions, 1), self.compare), (self.table, 1)))
        self.slider.valueChanged.connect(self._apply)
        self.positions.returnPressed.connect(self._apply)
        self.mode.activated.connect(self._apply)
        state.model_changed.connect(self._refresh)
        state.prompt_changed.connect(self._refresh)

    def set_unit(self, unit: Unit, peak: float = 0.0) -> None:
        """`peak` is its largest known coefficient, which sets how far it can be pinned."""
        is_new, self._unit = unit != self._unit, unit
        if is_new or not self._own():
            self._pin_reach = max(_SCALE_REACH, 10.0 * round(peak))
        if is_new:
            if unit.kind == "head":  # which has no one direction
                self.mode.removeItem(_OPERATIONS.index(STEER))
            self.positions.clear()
            self._show_level()

    def set_direction(self, direction: core.Direction) -> None:
        """Steering that is in force goes on with the new one."""
        steering, self._direction = self._own(), direction
        self.mode.setCurrentIndex(_OPERATIONS.index(STEER))
        self.mode.hide()
        self.zero.hide()
        if steering and steering.name == direction.name and steering.value is not direction.vector:
            self._apply()
        else:
            self._show_level()

    def _is_own(self, each: core.Intervention) -> bool:
        if self._direction:
            return each.name == self._direction.name
        return each.unit == self._unit and each.operation in _OPERATIONS

    def _own(self) -> core.Intervention | None:
        return next(filter(self._is_own, self._state.model.interventions), None) if self._state.model else None

    def _step(self) -> float:
        return (_SCALE_REACH, self._pin_reach, _STEER_REACH)[self.mode.currentIndex()] / _TICKS

    def _apply(self) -> None:
        self._change("*=+"[self.mode.currentIndex()], float(f"{self.slider.value() * self._step():.4g}"))

    def _zero(self) -> None:
        self._change("*", 0)

    def _change(self, sign: str, level: float) -> None:
        state, unit, direction, positions = self._state, self._unit, self._direction, self.positions.text()
        prompt, token = state.asked, state.selection.token
        if not state.model or not (unit or direction):
            return
        model, rest = state.model, [each for each in state.model.interventions if not self._is_own(each)]

        def work() -> Any:
            free = model.with_interventions(rest)
            if direction:
                return core.steer(free, direction, level, core.parsed_positions(positions, free))
            return core.intervene(free, f"{unit}{sign}{level}@{positions}", prompt, token)

        state.change_interventions(work)

    def _release(self) -> None:
        if own := self._own():
            self._state.release(own)

    def _show_level(self) -> None:
        own = self._own()
        steers = self.mode.currentIndex() == _OPERATIONS.index(STEER)
        operation, level = (own.operation, own.amount) if own else (STEER, 0.0) if steers else (SCALE, 1.0)
        self.reset.setEnabled(own is not None)
        self.compare.setEnabled(bool(self._state.model and self._state.model.interventions))
        self._level.setText({SCALE: f"× {level:.1f}", PIN: f"= {level:.1f}", STEER: f"{level:+.1f} × usual"}[operation])
        if own and not self.positions.hasFocus():
            self.positions.setText(own.places)
        if not self.slider.isSliderDown():
            self.mode.setCurrentIndex(_OPERATIONS.index(operation))
            with QSignalBlocker(self.slider):
                self.slider.setValue(round(max(-_TICKS, min(_TICKS, level / self._step()))))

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
