"""Right-click actions that save a picture or a table."""

import csv
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QAction, QPainter
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QFileDialog, QGraphicsView, QMessageBox, QWidget

from workbench.core.errors import explain
from workbench.core.storage import atomic_file


def offer_save(widget: QWidget, suffix: str, save: Callable[[Path], None]) -> None:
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


def offer_pictures(widget: QWidget) -> None:
    offer_save(widget, "png", lambda path: save_png(widget, path))
    offer_save(widget, "svg", lambda path: save_svg(widget, path))


def save_png(widget: QWidget, path: Path) -> None:
    if not widget.grab().save(str(path), "PNG"):
        raise OSError(f"{path.parent} cannot be written to.")


def save_svg(widget: QWidget, path: Path) -> None:
    """Through Qt's own generator: pyqtgraph's exporter crashes."""
    generator = QSvgGenerator()
    generator.setFileName(str(path))
    generator.setSize(widget.size())
    generator.setViewBox(widget.rect())
    generator.setResolution(widget.logicalDpiX())
    with QPainter(generator) as painter:
        if isinstance(widget, QGraphicsView):
            QGraphicsView.render(widget, painter)
        else:
            widget.render(painter, QPoint())


def save_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([inert(cell) for cell in cells] for cells in rows)
