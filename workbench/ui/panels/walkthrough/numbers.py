"""One operation up close: its inputs above its result, as numbers. Pointing at one marks those that it came from."""

from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from workbench.core.walkthrough.operations import Cells
from workbench.core.walkthrough.steps import Step
from workbench.ui.figures.export import offer_figure
from workbench.ui.panels.walkthrough.painting import Align, outline, shades, table_of, usual_top, write
from workbench.ui.theme import theme
from workbench.ui.widgets.heat_map import ARROWS

_CELL, _NAMED_CELL, _LINE, _LABEL = 52, 84, 24, 84
_LINES_IN_A_FIGURE = 28
_PAGES: dict[int, int] = {Qt.Key.Key_PageUp: -1, Qt.Key.Key_PageDown: 1}


def _short(value: float) -> str:
    if np.isinf(value):
        return "−∞"
    decimals = 0 if abs(value) >= 100 or not value else 1 if abs(value) >= 10 else 3 if 0 < value < 0.1 else 2
    return f"{value:z.{decimals}f}".replace("-", "−")


def _window(count: int, fitting: int, around: int) -> range:
    """As many as fit, in pages, so that the picture stays still while the pointer moves."""
    fitting = max(1, min(count, fitting))
    first = min(count - fitting, around // fitting * fitting)
    return range(first, first + fitting)


@dataclass(frozen=True)
class Sheet:
    """The part of a step's matrix that is on the screen."""

    step: Step
    origin: QPointF
    rows: range
    columns: range
    width: float

    def box(self, row: int, column: int) -> QRectF:
        x, y = self.width * (column - self.columns.start), theme.px(_LINE) * (row - self.rows.start)
        return QRectF(self.origin.x() + x, self.origin.y() + y, self.width, theme.px(_LINE))


class NumbersView(QWidget):
    pointed = Signal(str)  # the working of that number

    def __init__(self) -> None:
        super().__init__()
        self.step: Step | None = None
        self.sheet: Sheet | None = None  # of the result
        self.cell = self._anchor = (0, 0)
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        offer_figure(self, lambda: table_of(self.step), lambda: self.step.title if self.step else "")

    def minimumSizeHint(self) -> QSize:
        return QSize(theme.px(300), theme.px(200))

    def show_step(self, step: Step, token: int) -> None:
        self.step, row = step, min(token, len(step.rows) - 1) if step.axes[0] == "token" else 0
        if step.kind == "intervention":  # at the number that it changed most, in this token's row if it acts there
            moved = np.nan_to_num(np.abs(step.values - np.nan_to_num(step.inputs[0].values)), posinf=0)
            row = row if moved[row].any() else int(moved.max(1).argmax())
            self._move(row, int(moved[row].argmax()))
        else:
            self._move(row, row if step.axes[1] == "key" else 0)

    def _wanted_lines(self, step: Step) -> tuple[int, int]:
        """For the inputs and for the result, with their headings."""
        return max((len(each.rows) for each in step.inputs), default=-2) + 2, len(step.rows) + 2

    def figure_size(self, width: int) -> QSize:
        lines = sum(self._wanted_lines(self.step)) if self.step else 0
        return QSize(width, theme.px(_LINE) * (1 + min(lines, _LINES_IN_A_FIGURE)))

    def _move(self, row: int, column: int) -> None:
        assert self.step
        self._anchor = min(max(0, row), len(self.step.values) - 1), min(max(0, column), self.step.values.shape[1] - 1)
        self._point(self._anchor)

    def _point(self, cell: tuple[int, int]) -> None:
        assert self.step
        self.cell = cell
        self.pointed.emit(self.step.working(*cell))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (step := self.step):
            return
        inputs, line = [each.values for each in step.inputs], theme.px(_LINE)
        marks, anchors = (step.operation.sources(*each, *inputs) for each in (self.cell, self._anchor))
        wanted = self._wanted_lines(step)
        upper = min(wanted[0], max(self.height() // line // 2, self.height() // line - wanted[1])) * line
        with QPainter(self) as painter:
            share = self.width() / max(1, len(inputs))
            for n, each in enumerate(step.inputs):
                room = QRectF(n * share, 0, share - line / 2, upper)
                self._paint(painter, each, room, self._within(step, each, anchors[n]), marks[n], "From: ")
            room = QRectF(0, upper + bool(upper) * line / 3, self.width(), self.height() - upper - line / 3)
            self.sheet = self._paint(painter, step, room, self._anchor, self.cell, "")

    def _within(self, step: Step, source: Step, cells: Cells) -> tuple[int, int]:
        """Where a whole row or column of an input counts, the part that is shown lines up with the result."""
        row, column = self._anchor
        if source.values.shape[1] != step.values.shape[1]:
            column = row if source.axes[1] == "key" else 0
        return cells[0] if isinstance(cells[0], int) else row, cells[1] if isinstance(cells[1], int) else column

    def _paint(
        self, painter: QPainter, step: Step, room: QRectF, around: tuple[int, int], marked: Cells, prefix: str
    ) -> Sheet:
        line, label, (count, across) = theme.px(_LINE), theme.px(_LABEL), step.values.shape
        width = theme.px(
            _NAMED_CELL if step.columns and across * theme.px(_NAMED_CELL) < room.width() - label else _CELL
        )
        rows = _window(count, int(room.height() // line) - 2, around[0])
        columns = _window(across, int((room.width() - label) // width), around[1])
        sheet = Sheet(step, room.topLeft() + QPointF(label, 2 * line), rows, columns, width)
        part = ", of which some are shown" * (len(rows) * len(columns) < step.values.size)
        title = QRectF(room.left(), room.top(), room.width(), line)
        write(
            painter,
            title,
            f"{prefix}{step.title}: " * bool(prefix or not theme.in_figure) + f"{step.shape}{part}",
            "muted" if prefix else "text",
            bold=not prefix,
            align=Align.AlignLeft,
        )
        values = step.values[rows.start : rows.stop, columns.start : columns.stop]
        colors = shades(values * (step.kind != "tokens"), usual_top(step.values) / 0.7).tolist()
        for column in columns:
            name = step.columns[column] if step.columns else str(column)
            write(painter, sheet.box(rows.start - 1, column), name, "muted", 0.9)
        for row, numbers, fills in zip(rows, values.tolist(), colors, strict=True):
            first = sheet.box(row, columns.start)
            write(painter, QRectF(room.left(), first.top(), label - 6, line), step.rows[row], align=Align.AlignRight)
            for column, value, fill in zip(columns, numbers, fills, strict=True):
                painter.fillRect(box := sheet.box(row, column).adjusted(0, 0, -1, -1), QColor(*fill))
                painter.drawText(box, Align.AlignCenter, f"{value:.0f}" if step.kind == "tokens" else _short(value))
        down, along = (
            np.intersect1d(shown, np.arange(size)[at]).tolist()
            for shown, size, at in zip((rows, columns), (count, across), marked, strict=True)
        )
        if down and along and not theme.in_figure:
            is_apart = along[-1] - along[0] >= len(along)  # as the two channels of a rotary pair are
            for left, right in zip(along, along, strict=True) if is_apart else [(along[0], along[-1])]:
                outline(painter, sheet.box(down[0], left).united(sheet.box(down[-1], right)), theme.color("text"), 2)
        return sheet

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if (sheet := self.sheet) and sheet.step is self.step:
            offset = event.position() - sheet.origin
            row, column = (
                sheet.rows.start + int(offset.y() // theme.px(_LINE)),
                sheet.columns.start + int(offset.x() // sheet.width),
            )
            if row in sheet.rows and column in sheet.columns and (row, column) != self.cell:
                self._point((row, column))

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self.sheet and (turn := event.angleDelta().y() or event.angleDelta().x()):
            pages, (row, column) = -1 if turn > 0 else 1, self._anchor
            if event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
                self._move(row + pages * len(self.sheet.rows), column)
            else:
                self._move(row, column + pages * len(self.sheet.columns))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self.step and event.modifiers() & Qt.KeyboardModifier.ShiftModifier and (move := ARROWS.get(event.key())):
            self._move(self.cell[0] + move[0], self.cell[1] + move[1])
        elif self.sheet and (pages := _PAGES.get(event.key())):
            self._move(self.cell[0] + pages * len(self.sheet.rows), self.cell[1])
        else:
            super().keyPressEvent(event)
