"""A form made from a settings dataclass."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFormLayout, QLineEdit, QSlider, QWidget

from workbench.core.settings import Setting, described, parsed
from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import button, choice, column, holder
from workbench.ui.widgets.controls import Control, number_box

_AUTO = "auto"


class Form[T](QWidget):
    """The `shown` settings stand open, and the rest are folded. An empty box means the default."""

    changed = Signal()

    def __init__(
        self, owner: type[T], shown: Sequence[str] = (), rest: str = "More settings", dials: Mapping[str, float] = {}
    ) -> None:
        """`dials` gives some of the shown settings a slider, up to the value given."""
        super().__init__()
        self._owner = owner
        self.boxes: dict[str, QLineEdit] = {}
        self.choices: dict[str, QComboBox] = {}
        self._rest = rest
        main, folded = QFormLayout(), QFormLayout()
        self._main = main
        for name, about in described(owner).items():
            default = getattr(owner, name)
            if about.choices:
                self.choices[name] = choice(about.help, *[_AUTO] * (default is None), *about.choices, *about.more())
                self.choices[name].setMinimumContentsLength(4)
                self.choices[name].setCurrentText(default or _AUTO)
                self.choices[name].currentIndexChanged.connect(self.changed)
                (main if name in shown else folded).addRow(about.label, self.choices[name])
                continue
            box = self.boxes[name] = QLineEdit("" if default is None else f"{default:g}")
            box.setPlaceholderText(_AUTO if default is None else f"{default:g}")
            box.setToolTip(about.help)
            box.setAlignment(Qt.AlignmentFlag.AlignRight)
            (main if name in shown else folded).addRow(about.label, box)
            box.textChanged.connect(self.changed)
            if name in dials:
                main.addRow(_dial(box, about, dials[name], default))
        for layout in (main, folded):
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setVerticalSpacing(SMALL)
        self._folded = holder(folded)
        self._folded.hide()
        self._toggle = button(rest, "Show or hide the other settings.", self._fold, "quiet")
        self.setLayout(column(main, self._toggle, self._folded, spacing=SMALL))
        if not folded.rowCount():
            self._toggle.hide()

    def _fold(self) -> None:
        self._folded.setVisible(self._folded.isHidden())
        self._toggle.setText(self._rest if self._folded.isHidden() else "Fewer settings")

    def show_setting(self, name: str, visible: bool) -> None:
        """Of a number among those that stand open."""
        self._main.setRowVisible(self.boxes[name], visible)

    def controls(self) -> dict[str, Control]:
        """By their labels, as keys that TOML needs no quotes for."""
        return {
            re.sub(r"[^a-z0-9]+", "_", about.label.lower()).strip("_"): (
                self.choices[name] if name in self.choices else number_box(self.boxes[name])
            )
            for name, about in described(self._owner).items()
        }

    def value(self, **others: Any) -> T:
        texts = {name: box.text() for name, box in self.boxes.items()}
        texts |= {name: box.currentText() for name, box in self.choices.items() if box.currentText() != _AUTO}
        return self._owner(**parsed(self._owner, texts), **others)

    def set_value(self, settings: T) -> None:
        for name, box in self.boxes.items():
            value = getattr(settings, name)
            box.setText("" if value is None else str(value))
        for name, listed in self.choices.items():
            listed.setCurrentText(getattr(settings, name) or _AUTO)


def _dial(box: QLineEdit, about: Setting, top: float, default: float) -> QSlider:
    per_unit = 1 if isinstance(default, int) else 100
    dial = QSlider(Qt.Orientation.Horizontal)
    dial.setRange(round(about.low * per_unit), round(top * per_unit))
    dial.setToolTip(about.help)

    def follow() -> None:
        dial.blockSignals(True)
        with suppress(ValueError, OverflowError):
            dial.setValue(round(min(top, float(box.text() or default)) * per_unit))
        dial.blockSignals(False)

    follow()
    box.textChanged.connect(follow)
    dial.valueChanged.connect(lambda value: box.setText(f"{value / per_unit:g}"))
    return dial
