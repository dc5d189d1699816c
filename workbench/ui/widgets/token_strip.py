"""Tokens as chips that wrap like text. They can be shaded, hovered, clicked and walked with the arrow keys."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from PySide6.QtCore import QEvent, QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import QFontMetrics, QHelpEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QAbstractScrollArea, QToolTip

from workbench.ui.figures.export import offer_figure
from workbench.ui.theme import TOKEN_OPACITY, faded, theme
from workbench.ui.widgets.basics import literal

MOST_IN_A_FIGURE = 5000  # more than fit


@dataclass(frozen=True)
class Chip:
    text: str
    tooltip: str = ""
    shade: float | None = None  # -1 to 1; without one, neighbours differ by colour
    caption: str = ""  # a second, smaller line
    color: int | None = None  # its place in the colour cycle, if not its place in the strip


class TokenStrip(QAbstractScrollArea):
    chosen = Signal(int)
    hovered = Signal(int)

    def __init__(
        self, lines: int | None = None, break_lines: bool = False, captions: bool = False, arrows_choose: bool = True
    ) -> None:
        """With `lines`, it is that high; otherwise it takes the room it is given."""
        super().__init__()
        self.setObjectName("bare")
        self.chips: list[Chip] = []
        self.selected: int | None = None
        self._lines, self._break_lines, self._captions = lines, break_lines, captions
        self.most_lines = lines  # it grows to so many, if its chips need them
        self._arrows_choose = arrows_choose  # if not, Enter does
        self._boxes: list[QRect] = []
        self._shades: Sequence[float] | None = None
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor)
        self.viewport().setAutoFillBackground(False)
        self.viewport().setMouseTracking(True)
        offer_figure(self, self._numbers, "Tokens", self._copy)

    def _numbers(self) -> list[Sequence[object]]:
        rows = [(n, x.text, self.shade(n), x.caption, x.tooltip) for n, x in enumerate(self.chips)]
        return [("position", "token", "shade", "caption", "about"), *rows]

    def _copy(self) -> "TokenStrip":
        copy = TokenStrip(break_lines=self._break_lines, captions=self._captions)
        copy.chips = [replace(each, shade=self.shade(n)) for n, each in enumerate(self.chips[:MOST_IN_A_FIGURE])]
        return copy

    def figure_size(self, width: int) -> QSize:
        self.resize(width, self.height())
        self._lay_out(self.chips, None)
        return QSize(width, self._boxes[-1].bottom() + theme.px(4) if self._boxes else 1)

    def set_chips(self, chips: Sequence[Chip], selected: int | None = None) -> None:
        self._shades = None
        self._lay_out(chips, selected)

    def _lay_out(self, chips: Sequence[Chip], selected: int | None) -> None:
        self.chips, self._boxes = [], []
        self.extend(chips)
        self.select(selected)  # which repaints everything

    def extend(self, chips: Sequence[Chip]) -> None:
        metrics, gap, width = QFontMetrics(theme.font(1.05)), theme.px(2), self.viewport().width()
        height, small = self._line_height(), QFontMetrics(theme.font(0.8))
        known = len(self._boxes)
        for chip in chips:
            needed = max(metrics.horizontalAdvance(chip.text), small.horizontalAdvance(chip.caption))
            box = QRect(0, 0, min(width, needed + 4 * gap), height - 2 * gap)
            if self._boxes:
                box.moveTo(self._boxes[-1].right() + 1 + gap, self._boxes[-1].top())
                if box.right() >= width or (self._break_lines and "↵" in self.chips[-1].text):
                    box.moveTo(0, box.top() + height)
            self._boxes.append(box)
            self.chips.append(chip)
        bar, bottom = self.verticalScrollBar(), self._boxes[-1].bottom() + gap if self._boxes else 0
        if self._lines and self.most_lines:
            self.setFixedHeight(max(self._lines, min(self.most_lines, -(-bottom // height))) * height)
        follow = bar.value() == bar.maximum()
        bar.setRange(0, max(0, bottom - self.viewport().height()))
        bar.setPageStep(self.viewport().height())
        bar.setSingleStep(height)
        if follow and self._break_lines and self.selected is None and not theme.in_figure:
            bar.setValue(bar.maximum())
        if known:  # while text streams, painting takes cores from the model; a scroll repaints by itself
            for index in range(known, len(self._boxes)):
                self.viewport().update(self.box(index))
        else:
            self.viewport().update()

    def select(self, index: int | None) -> None:
        """A negative index counts from the end."""
        self.selected = None if index is None or not self.chips else min(index, len(self.chips) - 1) % len(self.chips)
        if self.selected is not None and not self.viewport().rect().contains(self.box(self.selected)):
            self.verticalScrollBar().setValue(self._boxes[self.selected].top())
        self.viewport().update()

    def set_shades(self, shades: Sequence[float]) -> None:
        """Shade the same chips anew, without laying them out again."""
        self._shades = shades
        self.viewport().update()

    def box(self, index: int) -> QRect:
        """Where a chip is in the viewport."""
        return self._boxes[index].translated(0, -self.verticalScrollBar().value())

    def shade(self, index: int) -> float | None:
        return self.chips[index].shade if self._shades is None else self._shades[index]

    def set_labels(self, labels: Sequence[str]) -> None:
        if labels != [chip.text for chip in self.chips]:
            self.set_chips([Chip(text) for text in labels])

    def _line_height(self) -> int:
        return QFontMetrics(theme.font(1.05)).height() + theme.px(22 if self._captions else 8)

    def _visible(self, part: QRect | None = None) -> range:
        part = (part or self.viewport().rect()).translated(0, self.verticalScrollBar().value())
        first = bisect_left(self._boxes, part.top(), key=QRect.bottom)
        return range(first, bisect_left(self._boxes, part.bottom() + 1, key=QRect.top))

    def _index_at(self, point: QPoint) -> int | None:
        return next((index for index in self._visible() if self.box(index).contains(point)), None)

    def sizeHint(self) -> QSize:
        return QSize(200, (self._lines or 3) * self._line_height())

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self.viewport()) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            font, small = theme.font(1.05), theme.font(0.8)
            for index in self._visible(event.rect()):
                chip, box = self.chips[index], self.box(index)
                if not event.region().intersects(box):
                    continue
                shade = self.shade(index)
                if shade is None:
                    painter.setBrush(theme.series(index if chip.color is None else chip.color, TOKEN_OPACITY))
                else:
                    color = theme.color("accent") if shade >= 0 else theme.series(1)
                    painter.setBrush(faded(color, 0.04 + 0.56 * abs(shade)))
                painter.setPen(QPen(theme.color("accent"), 2) if index == self.selected else Qt.PenStyle.NoPen)
                painter.drawRoundedRect(box.adjusted(1, 1, -1, -1) if index == self.selected else box, 4, 4)
                if self._captions:
                    painter.setFont(small)
                    painter.setPen(theme.color("muted"))
                    painter.drawText(box, Qt.AlignmentFlag.AlignHCenter | Qt.AlignmentFlag.AlignBottom, chip.caption)
                    box.adjust(0, 0, 0, -theme.px(14))
                painter.setFont(font)
                painter.setPen(theme.color("text"))
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, chip.text)

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._lay_out(self.chips, self.selected)
        elif isinstance(event, QHelpEvent) and (index := self._index_at(event.pos())) is not None:
            QToolTip.showText(event.globalPos(), literal(self.chips[index].tooltip or self.chips[index].text))
            return True
        return super().viewportEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            self._lay_out(self.chips, self.selected)
        super().changeEvent(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        index = self._index_at(event.position().toPoint())
        if index is not None and event.button() == Qt.MouseButton.LeftButton:
            self.select(index)
            self.chosen.emit(index)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if (index := self._index_at(event.position().toPoint())) is not None:
            self.hovered.emit(index)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        move = {int(Qt.Key.Key_Left): -1, int(Qt.Key.Key_Right): 1}.get(event.key())
        if move and self.chips:
            self.select(max(0, (self.selected or 0) + move))
            if self._arrows_choose:
                self.chosen.emit(self.selected)
        elif event.key() == Qt.Key.Key_Return and self.selected is not None:
            self.chosen.emit(self.selected)
        else:
            super().keyPressEvent(event)
