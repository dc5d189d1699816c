"""A read-only table over any sequence of rows. Only the visible rows are ever asked for."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QEvent, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtWidgets import QStyledItemDelegate, QTableView

from workbench.ui.figures.export import offer_figure
from workbench.ui.figures.table_picture import MARK_COLORS, TablePicture
from workbench.ui.noted import marked, note_on
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import literal

Index = QModelIndex | QPersistentModelIndex
Rows = Sequence[Sequence[Any]]
_Role = Qt.ItemDataRole
_IN_A_FIGURE = 16


def _text(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


class _Model(QAbstractTableModel):
    def __init__(self, parent: QTableView, headers: Sequence[str]) -> None:
        super().__init__(parent)
        self.headers = headers
        self.rows: Rows = []
        self.lead_in: int | None = None

    def rowCount(self, parent: Index = QModelIndex()) -> int:  # noqa: B008
        return len(self.rows)

    def columnCount(self, parent: Index = QModelIndex()) -> int:  # noqa: B008
        return len(self.headers)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        return self.headers[section] if role == _Role.DisplayRole and orientation.name == "Horizontal" else None

    def data(self, index: Index, role: int = _Role.DisplayRole) -> Any:
        if self.lead_in is not None:
            if role == _Role.TextAlignmentRole and index.column() == self.lead_in:
                return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
            if role == _Role.BackgroundRole and index.column() == self.lead_in + 1:
                return theme.color("tint")
        if role not in _ANSWERED:
            return None
        value = self.rows[index.row()][index.column()]
        text = _text(value)
        if role == _Role.ForegroundRole:
            return theme.color(MARK_COLORS[text[:1]]) if text[:1] in MARK_COLORS else None
        if note := note_on(value):
            return marked(value) if role == _Role.DisplayRole else literal(f"{text}: {note}")
        return text if role == _Role.DisplayRole else literal(text)


_ANSWERED = {int(role) for role in (_Role.DisplayRole, _Role.ToolTipRole, _Role.ForegroundRole)}


class _CutAtTheStart(QStyledItemDelegate):
    def initStyleOption(self, option: Any, index: Index) -> None:
        super().initStyleOption(option, index)
        option.textElideMode = Qt.TextElideMode.ElideLeft


class Table(QTableView):
    row_chosen = Signal(int)  # by a click or by the keyboard

    def __init__(self, columns: dict[str, int], lead_in: int | None = None) -> None:
        """`columns` gives each header its width in pixels, or 0 to share the rest.

        The `lead_in` column is text that runs up to a highlighted word in the next column.
        """
        super().__init__(showGrid=False, wordWrap=False)
        self.setTabKeyNavigation(False)
        self._model, self._widths = _Model(self, list(columns)), list(columns.values())
        self._model.lead_in = lead_in
        if lead_in is not None:
            self.setItemDelegateForColumn(lead_in, _CutAtTheStart(self))
        self.setModel(self._model)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.verticalHeader().hide()
        self.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        self.horizontalHeader().setHighlightSections(False)
        self._resize_sections()
        self.clicked.connect(lambda index: self.row_chosen.emit(index.row()))
        offer_figure(self, lambda: chain([self._model.headers], self.rows), self._name, self._first_rows)

    def _name(self) -> str:
        return ", ".join(filter(None, self._model.headers))

    def _first_rows(self) -> TablePicture:
        """From the top one on the screen."""
        first, count = max(0, self.rowAt(0)), len(self.rows)
        rows = [self.figure_row(n) for n in range(first, min(count, first + _IN_A_FIGURE))]
        note = [f"{len(rows)} of {count:,} rows", *[""] * (len(self._model.headers) - 1)]
        return TablePicture([self._model.headers, *rows, *[note] * (len(rows) < count)], self._model.lead_in)

    def figure_row(self, place: int) -> list[str]:
        return list(map(_text, self.rows[place]))

    @property
    def rows(self) -> Rows:
        return self._model.rows

    def set_columns(self, headers: list[str]) -> None:
        """Other headers, which share the width. The rows are emptied."""
        if headers != self._model.headers:
            self._model.beginResetModel()
            self._model.headers, self._model.rows, self._widths = headers, [], [0] * len(headers)
            self._model.endResetModel()
            self._resize_sections()

    def set_rows(self, rows: Rows) -> None:
        """With as many rows as before, the selection and scroll position stay."""
        if len(rows) == len(self.rows):
            self._model.rows = rows
            self.viewport().update()
        else:
            self._model.beginResetModel()
            self._model.rows = rows
            self._model.endResetModel()

    def keyPressEvent(self, event: Any) -> None:
        before = self.currentIndex().row()
        super().keyPressEvent(event)
        now = self.currentIndex().row()
        if now >= 0 and (now != before or event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Space)):
            self.row_chosen.emit(now)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and self.model():
            self._resize_sections()
        super().changeEvent(event)

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        self._resize_sections()

    def _resize_sections(self) -> None:
        """No column is narrower than its header. If they cannot all be that wide, the table scrolls."""
        self.verticalHeader().setDefaultSectionSize(theme.px(24))
        least = [self.horizontalHeader().sectionSizeHint(section) for section in range(len(self._widths))]
        widths = {n: max(least[n], theme.px(width)) for n, width in enumerate(self._widths) if width}
        if sum(widths.get(n, each) for n, each in enumerate(least)) > self.viewport().width():
            widths = {n: least[n] for n in widths}
        sharing = sorted(set(range(len(least))) - widths.keys(), key=lambda n: -least[n])
        for done, section in enumerate(sharing):
            widths[section] = max(
                least[section], (self.viewport().width() - sum(widths.values())) // (len(sharing) - done)
            )
        for section, width in widths.items():
            self.setColumnWidth(section, width)
