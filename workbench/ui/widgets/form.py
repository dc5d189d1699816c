"""A form made from a settings dataclass."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar, get_args, get_type_hints

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFormLayout, QLineEdit, QWidget

from workbench.core.errors import WorkbenchError
from workbench.core.settings import described
from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import button, column, holder

T = TypeVar("T")


class Form(QWidget, Generic[T]):
    """The `shown` settings stand open, and the rest are folded. An empty box means the default."""

    def __init__(self, owner: type[T], shown: Sequence[str] = ()) -> None:
        super().__init__()
        self._owner = owner
        self.boxes: dict[str, QLineEdit] = {}
        main, folded = QFormLayout(), QFormLayout()
        for name, about in described(owner).items():
            default = getattr(owner, name)
            box = self.boxes[name] = QLineEdit("" if default is None else f"{default:g}")
            box.setPlaceholderText("auto" if default is None else f"{default:g}")
            box.setToolTip(about.help)
            box.setAlignment(Qt.AlignmentFlag.AlignRight)
            (main if name in shown else folded).addRow(about.label, box)
        for layout in (main, folded):
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setVerticalSpacing(SMALL)
        self._folded = holder(folded)
        self._folded.hide()
        self._toggle = button("More settings", "Show or hide the other settings.", self._fold, "quiet")
        self.setLayout(column(main, self._toggle, self._folded, spacing=SMALL))
        if not folded.rowCount():
            self._toggle.hide()

    def _fold(self) -> None:
        self._folded.setVisible(self._folded.isHidden())
        self._toggle.setText("More settings" if self._folded.isHidden() else "Fewer settings")

    def value(self, **others: Any) -> T:
        values, kinds = {}, get_type_hints(self._owner)
        for name, about in described(self._owner).items():
            if text := self.boxes[name].text().strip():
                whole = int in (kinds[name], *get_args(kinds[name]))
                try:
                    values[name] = int(text) if whole else float(text)
                except ValueError as error:
                    wanted = "a whole number" if whole else "a number such as 0.5"
                    raise WorkbenchError(f"{about.label} must be {wanted}, not {text!r}.") from error
        return self._owner(**values, **others)

    def set_value(self, settings: T) -> None:
        for name, box in self.boxes.items():
            value = getattr(settings, name)
            box.setText("" if value is None else str(value))
