"""Right-click actions that save a file, and tables as CSV."""

import csv
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from workbench.core.errors import explain
from workbench.core.storage import atomic_file


def offer_save(widget: QWidget, suffix: str, save: Callable[[Path], object]) -> None:
    def ask() -> None:
        dialog = QFileDialog(widget, "Save", "", f"{suffix.upper()} (*.{suffix})")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(suffix)
        if dialog.exec():
            try:
                with atomic_file(Path(dialog.selectedFiles()[0])) as scratch:
                    save(scratch)
            except OSError as error:
                QMessageBox.warning(widget, "Not saved", explain(error) or "")

    action = QAction(f"Save as {suffix.upper()}…", widget)
    action.triggered.connect(ask)
    widget.addAction(action)
    widget.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)


def save_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Numbers go in full, and a figure's interval in two more columns. The first row is the header."""
    header, *body = rows
    ranged = {place for cells in body for place, cell in enumerate(cells) if hasattr(cell, "interval")}

    def with_ends(cells: Sequence[object], ends: Callable[[object], Sequence[object]]) -> list[object]:
        return [_plain(x) for place, cell in enumerate(cells) for x in (cell, *(ends(cell) if place in ranged else ()))]

    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerow(with_ends(header, lambda name: (f"{name}, low", f"{name}, high")))
        csv.writer(file).writerows(with_ends(cells, lambda cell: getattr(cell, "interval", ("", ""))) for cells in body)


def _plain(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    cell = getattr(cell, "value", cell)
    if isinstance(cell, float) and math.isnan(cell):
        return ""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
