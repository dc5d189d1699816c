"""One operation up close: its inputs above its result, as numbers. Pointing at one marks those that it came from."""

from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import QWidget

from workbench.core.walkthrough.operations import Cells
from workbench.core.walkthrough.steps import Step
from workbench.ui.panels.walkthrough.painting import Align, outline, shades, usual_top, write
from workbench.ui.theme import theme
from workbench.ui.widgets.heat_map import ARROWS
from workbench.ui.widgets.saving import offer_pictures

_CELL, _NAMED_CELL, _LINE, _LABEL = 52, 84, 24, 84


def _short(value: float) -> str:
    if np.isinf(value):
        return "−∞"
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 3 if 0 < value < 0.1 else 2
    return f"{value:.{decimals}f}".replace("-", "−")


def _window(count: int, fitting: int, around: int | slice) -> range:
    """As many as fit, in pages, so that the picture stays still while the pointer moves."""
    fitting = max(1, min(count, fitting))
    first = min(count - fitting, around // fitting * fitting) if isinstance(around, int) else 0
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
        offer_pictures(self, self._table)

    def minimumSizeHint(self) -> QSize:
        return QSize(theme.px(300), theme.px(200))

    def _table(self) -> list[list[object]]:
        if not (step := self.step):
            return []
        rows = ([name, *values] for name, values in zip(step.rows, step.values.tolist(), strict=True))
        return [[step.title, *(step.columns or range(step.values.shape[1]))], *rows]

    def show_step(self, step: Step, token: int) -> None:
        self.step = step
        self._move(token if step.axes[0] == "token" else 0, 0)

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
        wanted = [max(map(len, inputs), default=-2) + 2, len(step.values) + 2]
        upper = min(wanted[0], max(self.height() // line // 2, self.height() // line - wanted[1])) * line
        with QPainter(self) as painter:
            share = self.width() / max(1, len(inputs))
            for n, each in enumerate(step.inputs):
                self._paint(
                    painter, each, QRectF(n * share, 0, share - line / 2, upper), anchors[n], marks[n], "From: "
                )
            room = QRectF(0, upper + bool(upper) * line / 3, self.width(), self.height() - upper - line / 3)
            self.sheet = self._paint(painter, step, room, self._anchor, self.cell, "")

    def _paint(self, painter: QPainter, step: Step, room: QRectF, around: Cells, marked: Cells, prefix: str) -> Sheet:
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
            f"{prefix}{step.title}: {step.shape}{part}",
            "muted" if prefix else "text",
            bold=not prefix,
            align=Align.AlignLeft,
        )
        values = step.values[rows.start : rows.stop, columns.start : columns.stop]
        colors = shades(values, usual_top(step.values) / 0.7).tolist()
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
            [n for n in shown if n in np.arange(size)[[at] if isinstance(at, int) else at]]
            for shown, size, at in zip((rows, columns), (count, across), marked, strict=True)
        )
        if down and along:
            outline(
                painter, sheet.box(down[0], along[0]).united(sheet.box(down[-1], along[-1])), theme.color("text"), 2
            )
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
            self._move(self.cell[0], self._anchor[1] + len(self.sheet.columns) * (-1 if turn > 0 else 1))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self.step and event.modifiers() & Qt.KeyboardModifier.ShiftModifier and (move := ARROWS.get(event.key())):
            self._move(self.cell[0] + move[0], self.cell[1] + move[1])
        else:
            super().keyPressEvent(event)
