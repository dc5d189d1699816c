"""What a user can say about how a record file is read."""

from collections.abc import Collection
from typing import Any

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QFormLayout, QLineEdit, QWidget

from workbench.core.text.layouts import layout_names
from workbench.core.text.records import parsed_roles
from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import choice

_AUTO = "auto"


class RecordForm(QWidget):
    changed = Signal()

    def __init__(self, kinds: Collection[str], with_roles: bool = True) -> None:
        super().__init__()
        self.layouts = choice("Which field plays which role. By default it is recognised from the fields.")
        self.layouts.setMinimumContentsLength(4)
        self.encoding, self.roles = QLineEdit(placeholderText=_AUTO), QLineEdit(placeholderText=_AUTO)
        self.encoding.setToolTip("Name it if letters come out wrong; for example, cp1251.")
        self.roles.setToolTip("The column for each role, where it is not recognised: prompt=frage; answer=antwort.")
        form = QFormLayout(self)
        form.setContentsMargins(0, 0, 0, 0)
        form.setVerticalSpacing(SMALL)
        form.addRow("Layout", self.layouts)
        form.addRow("Encoding", self.encoding)
        if with_roles:
            form.addRow("Roles", self.roles)
        self.offer(kinds)
        for signal in (self.layouts.currentIndexChanged, self.encoding.editingFinished, self.roles.editingFinished):
            signal.connect(self.changed)

    def offer(self, kinds: Collection[str]) -> None:
        names = [_AUTO, *layout_names(kinds)]
        if names != [self.layouts.itemText(n) for n in range(self.layouts.count())]:
            with QSignalBlocker(self.layouts):
                self.layouts.clear()
                self.layouts.addItems(names)
            self.layouts.view().setMinimumWidth(self.layouts.view().sizeHintForColumn(0) + 6 * SMALL)

    def value(self) -> dict[str, Any]:
        """The fields of RecordOptions."""
        return {
            "encoding": self.encoding.text().strip() or None,
            "layout": self.layouts.currentText() if self.layouts.currentIndex() else None,
            "columns": parsed_roles(self.roles.text().split(";")),
        }


def as_flags(options: dict[str, Any]) -> dict[str, Any]:
    """The same options, as the command line names them."""
    roles = [f"{role}={column}" for role, column in options.get("columns", {}).items()]
    return {name: value for name, value in options.items() if name != "columns"} | {"role": roles}
