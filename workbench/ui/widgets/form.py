"""A form made from a settings dataclass."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QFormLayout, QLineEdit, QWidget

from workbench.core.settings import described, parsed
from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import button, choice, column, holder

T = TypeVar("T")
_AUTO = "auto"


class Form(QWidget, Generic[T]):
    """The `shown` settings stand open, and the rest are folded. An empty box means the default."""

    def __init__(self, owner: type[T], shown: Sequence[str] = (), rest: str = "More settings") -> None:
        super().__init__()
        self._owner = owner
        self.boxes: dict[str, QLineEdit] = {}
        self.choices: dict[str, QComboBox] = {}
        self._rest = rest
        main, folded = QFormLayout(), QFormLayout()
        for name, about in described(owner).items():
            default = getattr(owner, name)
            if about.choices:
                self.choices[name] = choice(about.help, *[_AUTO] * (default is None), *about.choices)
                self.choices[name].setMinimumContentsLength(4)
                (main if name in shown else folded).addRow(about.label, self.choices[name])
                continue
            box = self.boxes[name] = QLineEdit("" if default is None else f"{default:g}")
            box.setPlaceholderText(_AUTO if default is None else f"{default:g}")
            box.setToolTip(about.help)
            box.setAlignment(Qt.AlignmentFlag.AlignRight)
            (main if name in shown else folded).addRow(about.label, box)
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
