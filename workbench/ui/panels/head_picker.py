"""Two boxes for a head's layer and number."""

from collections.abc import Callable

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QSpinBox, QWidget

from workbench.core.model.sites import Unit
from workbench.ui.state import State
from workbench.ui.widgets.basics import label, row


class HeadPicker(QWidget):
    """The selected head, which all panels share."""

    def __init__(self, state: State, text: str, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._state, self._on_change = state, on_change
        self.layer, self.index = QSpinBox(prefix="layer "), QSpinBox(prefix="head ")
        self.setLayout(row(label(text), self.layer, self.index))
        self._shown: Unit | None = None
        for box in (self.layer, self.index):
            box.setToolTip("The selected head, which all panels share.")
            box.valueChanged.connect(lambda: state.select_unit(Unit("head", self.layer.value(), self.index.value())))
        self._follow()
        for signal in (state.selection_changed, state.model_changed):
            signal.connect(self._follow)

    @property
    def head(self) -> Unit:
        return Unit("head", self._state.selection.layer, self._state.selection.head)

    def _follow(self) -> None:
        if model := self._state.model:
            config, head = model.network.config, self.head
            for box, count, value in ((self.layer, config.layers, head.layer), (self.index, config.heads, head.index)):
                with QSignalBlocker(box):
                    box.setMaximum(count - 1)
                    box.setValue(value)
        earlier, self._shown = self._shown, self.head
        if earlier not in (None, self._shown):
            self._on_change()
