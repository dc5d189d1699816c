"""Storing and restoring all of one panel's inputs."""

from collections.abc import Callable, Mapping
from typing import Any

from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtWidgets import QWidget

from workbench.core.errors import WorkbenchError
from workbench.ui.widgets.controls import AUTO, Control, NotOfferedError, Value, as_value, is_filled_later
from workbench.ui.widgets.form import Form

_RETRY_MILLISECONDS = 30


class Inputs(QObject):
    """The values that the controls have when this is made are their defaults."""

    def __init__(
        self,
        panel: QWidget,
        controls: Mapping[str, Control],
        is_busy: Callable[[], bool],
        complain: Callable[[str], None],
    ) -> None:
        super().__init__(panel)
        self._panel, self._is_busy, self._complain = panel, is_busy, complain
        self._values: dict[str, Value] = {}
        for name, control in controls.items():
            for key, each in (control.controls() if isinstance(control, Form) else {name: control}).items():
                self._values[f"{name}_{key}" if key in self._values else key] = as_value(each)
        self._defaults = {key: value.read() for key, value in self._values.items()}
        self._waiting: dict[str, Any] = {}  # for controls that a job has yet to fill
        self._retry = QTimer(self, singleShot=True, interval=_RETRY_MILLISECONDS)
        self._retry.timeout.connect(self._write_waiting)
        panel.installEventFilter(self)

    def changed(self) -> dict[str, Any]:
        now = {key: value.read() for key, value in self._values.items()} | self._waiting
        return {key: value for key, value in now.items() if value != self._defaults[key]}

    def shown(self) -> dict[str, Any]:
        """Those on the screen that hold something, and any other that was changed."""
        seen = {key: x.read() for key, x in self._values.items() if x.widget and x.widget.isVisibleTo(self._panel)}
        return {key: value for key, value in (seen | self.changed()).items() if value not in ("", [], AUTO)}

    def restore(self, stored: Mapping[str, Any]) -> list[str]:
        """In the controls' order, so one may reset those after it. It gives a sentence for each fault."""
        self._waiting = {}
        faults = []
        if unknown := [f"“{key:.40}”" for key in stored if key not in self._values]:
            faults.append(f"There is no setting {', '.join(unknown[:8])}; it has {', '.join(self._values) or 'none'}.")
        for key, default in self._defaults.items():
            if fault := self._write(key, stored.get(key, default), is_filled_later(self._values[key].widget)):
                faults.append(fault)
                self._write(key, default, may_wait=False)
        self._retry.start()
        return faults

    def _write(self, key: str, wanted: Any, may_wait: bool) -> str:
        value = self._values[key]
        try:
            if (type(now := value.read()), now) != (type(wanted), wanted):
                value.write(wanted)
        except (ValueError, WorkbenchError) as error:
            if not (may_wait and isinstance(error, NotOfferedError)):
                return f"{key} cannot be {wanted!r:.60}: {str(error).rstrip('.'):.300}."
            self._waiting[key] = wanted
        return ""

    def _write_waiting(self) -> None:
        """A value is given up once its control is seen and no job is left that could fill it."""
        waiting, self._waiting = self._waiting, {}
        for key, wanted in waiting.items():
            widget = self._values[key].widget
            if fault := self._write(key, wanted, self._is_busy() or not (widget and widget.isVisible())):
                self._complain(fault)
        if self._waiting and self._panel.isVisible():
            self._retry.start()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show and self._waiting:
            self._retry.start()
        return False
