"""A box for a file's path, beside a button that browses for one."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QLineEdit, QWidget

from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import button, row

RECORD_FILES = "Records (*.json *.jsonl *.csv *.tsv *.xlsx *.parquet *.gz);;All files (*)"
RECORD_SOURCES = "A JSON, CSV, Excel or Parquet file, or a data set on the hub, as hf:OWNER/NAME:SPLIT."


class FileBox(QWidget):
    chosen = Signal()

    def __init__(self, placeholder: str, tooltip: str, kinds: str = "") -> None:
        super().__init__()
        self._kinds = kinds
        self.box = QLineEdit(placeholderText=placeholder, clearButtonEnabled=True)
        self.box.setToolTip(tooltip)
        self.box.returnPressed.connect(self.chosen)
        self.setLayout(row((self.box, 1), button("…", "Choose a file.", self._browse), spacing=SMALL))

    @property
    def path(self) -> Path | None:
        return Path(text).expanduser() if (text := self.box.text().strip()) else None

    def set_path(self, path: str | Path) -> None:
        self.box.setText(str(path))
        self.chosen.emit()

    def _browse(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Choose a file", self.box.text(), self._kinds)[0]:
            self.set_path(path)
