"""A text editor that colours tokens in place. It paints only what is in view, whatever the text's size."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QMimeData, QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QContextMenuEvent,
    QMouseEvent,
    QPainter,
    QPainterPath,
    QPaintEvent,
    QPen,
    QTextDocument,
    QTextLayout,
    QTextLine,
    QTransform,
)
from PySide6.QtWidgets import QPlainTextEdit

from workbench.core.text.cut import Cut, disputed
from workbench.ui.figures.export import offer_figure
from workbench.ui.theme import TOKEN_OPACITY, theme
from workbench.ui.widgets.token_strip import MOST_IN_A_FIGURE, Chip, TokenStrip

_COLORS = 6


def _top(layout: QTextLayout, line: int) -> float:
    return layout.lineAt(line).y()


def _x(line: QTextLine, position: int) -> float:
    return cast("tuple[float, int]", line.cursorToX(position))[0]


@cache
def _notch(size: int) -> QPainterPath:
    path = QPainterPath(QPointF(-size, -1))
    path.lineTo(size, -1)
    path.lineTo(0, 1.7 * size)
    return path


@dataclass(frozen=True)
class Row:
    """The tokens on one line of the screen."""

    tokens: range
    corner: QPointF
    boxes: list[QRectF]  # from the corner
    ends_here: NDArray[np.bool_]


class TokenEditor(QPlainTextEdit):
    hovered = Signal(int)
    file_dropped = Signal(object)

    def __init__(self, document: QTextDocument) -> None:
        super().__init__(tabChangesFocus=True)
        self.setObjectName("tokens")
        self.setDocument(document)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)  # editors side by side wrap alike
        self.viewport().setMouseTracking(True)
        self.tokens: Cut | None = None
        self.others: Sequence[Cut] = ()
        self.marked = range(0)
        self._measured: dict[Any, list[QRectF]] = {}
        offer_figure(self, self._numbers, self._name, self._as_strip)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.DefaultContextMenu)

    def _numbers(self) -> Iterator[tuple[object, ...]]:
        yield "position", "token", "id"
        if cut := self.tokens:
            yield from ((n, cut.tokenizer.label(int(token)), int(token)) for n, token in enumerate(cut.ids))

    def _name(self) -> str:
        return f"{len(self.tokens.ids):,} tokens of {self.tokens.tokenizer.name}" if self.tokens else "Tokens"

    def _as_strip(self) -> TokenStrip:
        strip = TokenStrip(break_lines=True, captions=True)
        rows = islice(self._numbers(), 1, MOST_IN_A_FIGURE)
        strip.chips = [Chip(str(text), caption=str(token)) for _, text, token in rows]
        return strip

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        menu = self.createStandardContextMenu()
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addSeparator()
        menu.addActions(self.actions())
        menu.popup(event.globalPos())

    def _lines(self) -> Iterator[tuple[QTextLine, int, str, QPointF]]:
        """Each line in view, with its paragraph's place in the text and its text, and the line's corner."""
        block, height = self.firstVisibleBlock(), self.viewport().height()
        while block.isValid():
            origin = self.blockBoundingGeometry(block).translated(self.contentOffset()).topLeft()
            layout, text = block.layout(), block.text()
            numbers = range(layout.lineCount())
            first = bisect_right(numbers, -origin.y(), key=partial(_top, layout))
            for line in map(layout.lineAt, numbers[max(0, first - 1) :]):
                if origin.y() + line.y() > height:
                    return
                yield line, block.position(), text, origin + QPointF(0, line.y())
            block = block.next()

    def rows(self) -> list[Row]:
        """The tokens in view. Measuring is the slow part, so lines that have not changed keep their boxes."""
        cut, rows, measured = self.tokens, [], {}
        for line, paragraph, text, corner in self._lines() if cut else ():
            assert cut
            start, end = line.textStart(), line.textStart() + line.textLength()
            has_break = self.document().characterAt(paragraph + end) == "\u2029"
            tokens = cut.tokens_between(paragraph + start, paragraph + end + has_break)
            ends = cut.unit_ends[tokens.start : tokens.stop] - paragraph
            key = (text, start, end, ends.tobytes(), theme.scale, line.width())
            measured[key] = self._measured.get(key) or self._measure(line, ends.tolist(), has_break)
            rows.append(Row(tokens, corner, measured[key], ends <= end + has_break))
        self._measured = measured
        return rows

    def _measure(self, line: QTextLine, ends: list[int], has_break: bool) -> list[QRectF]:
        """Tokens that share a character share its width."""
        boxes, last, height = [], line.textStart() + line.textLength(), line.height() - 2
        left = _x(line, line.textStart())
        for end, same in groupby(ends):
            right, sharing = _x(line, min(end, last)), len(list(same))
            right += self.fontMetrics().horizontalAdvance("¶") if has_break and end > last else 0
            width = (right - left) / sharing
            boxes += [QRectF(left + share * width, 1, width, height).normalized() for share in range(sharing)]
            left = right
        return boxes

    def boxes(self) -> Iterator[tuple[int, QRectF]]:
        for row in self.rows():
            yield from zip(row.tokens, (box.translated(row.corner) for box in row.boxes), strict=True)

    def token_at(self, point: QPoint) -> int | None:
        return next((token for token, box in self.boxes() if box.contains(QPointF(point))), None)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.tokens:
            with QPainter(self.viewport()) as painter:
                for row in self.rows():
                    painter.setTransform(QTransform.fromTranslate(row.corner.x(), row.corner.y()))
                    self._paint_row(painter, self.tokens, row)
        super().paintEvent(event)

    def _paint_row(self, painter: QPainter, cut: Cut, row: Row) -> None:
        tokens, boxes = row.tokens, row.boxes
        painter.setPen(Qt.PenStyle.NoPen)
        for place, color in enumerate(tokens[:_COLORS]):
            painter.setBrush(theme.series(color, TOKEN_OPACITY))
            painter.drawRects(boxes[place::_COLORS])
        if self.others:
            ink = theme.color("text")
            for place in np.flatnonzero(disputed(cut, self.others, tokens) & row.ends_here).tolist():
                painter.fillPath(_notch(theme.px(3)).translated(boxes[place].topRight()), ink)
        for place in np.flatnonzero(cut.altered[tokens.start : tokens.stop]).tolist():
            painter.fillRect(boxes[place].adjusted(0, boxes[place].height() - 2, 0, 0), theme.color("bad"))
        if marked := boxes[max(0, self.marked.start - tokens.start) : max(0, self.marked.stop - tokens.start)]:
            painter.setPen(QPen(theme.color("accent"), 2))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.drawRect(marked[0].united(marked[-1]))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        if (token := self.token_at(event.position().toPoint())) is not None and token not in self.marked:
            self.hovered.emit(token)

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return source.hasUrls() or super().canInsertFromMimeData(source)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if files := [url.toLocalFile() for url in source.urls() if url.isLocalFile()]:
            self.file_dropped.emit(Path(files[0]))
        else:
            super().insertFromMimeData(source)
