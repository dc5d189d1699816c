"""A text editor that colours tokens in place. It paints only what is in view, whatever the text's size."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from PySide6.QtCore import QMimeData, QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPainterPath, QPaintEvent, QPen, QTextDocument, QTextLine
from PySide6.QtWidgets import QPlainTextEdit

from workbench.core.text.cut import Cut, disputed
from workbench.ui.theme import TOKEN_OPACITY, theme


def _x(line: QTextLine, position: int) -> float:
    return cast("tuple[float, int]", line.cursorToX(position))[0]


def _notch(corner: QPointF) -> QPainterPath:
    size = theme.px(3)
    path = QPainterPath(corner + QPointF(-size, -1))
    path.lineTo(corner + QPointF(size, -1))
    path.lineTo(corner + QPointF(0, 1.7 * size))
    return path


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

    def _lines(self) -> Iterator[tuple[QTextLine, int, QPointF]]:
        """Each line in view, with its paragraph's place in the text and on the screen."""
        block, height = self.firstVisibleBlock(), self.viewport().height()
        while block.isValid():
            origin = self.blockBoundingGeometry(block).translated(self.contentOffset()).topLeft()
            layout = block.layout()
            pitch = layout.lineAt(0).height() if layout.lineCount() else 1
            first = min(layout.lineCount() - 1, max(0, int(-origin.y() / pitch)))
            while first > 0 and origin.y() + layout.lineAt(first).y() > 0:
                first -= 1
            for number in range(max(0, first), layout.lineCount()):
                line = layout.lineAt(number)
                if origin.y() + line.y() > height:
                    return
                yield line, block.position(), origin
            block = block.next()

    def boxes(self) -> Iterator[tuple[int, QRectF, bool]]:
        """(token, its box on a line, whether it ends there). Tokens that share a character share its width."""
        cut, space = self.tokens, self.fontMetrics().horizontalAdvance("¶")
        for line, paragraph, origin in self._lines() if cut else ():
            assert cut
            start, end = paragraph + line.textStart(), paragraph + line.textStart() + line.textLength()
            has_break = self.document().characterAt(end) == "\u2029"
            tokens = cut.tokens_between(start, end + has_break)
            if not tokens:
                continue
            ends = cut.unit_ends[tokens.start : tokens.stop].tolist()
            top, height, left_unit, place = (
                origin.y() + line.y(),
                line.height(),
                max(start, cut.unit_start(tokens.start)),
                0,
            )
            while place < len(ends):
                sharing = 1
                while place + sharing < len(ends) and ends[place + sharing] == ends[place]:
                    sharing += 1
                left, right = (_x(line, min(unit, end) - paragraph) for unit in (left_unit, ends[place]))
                right += space if has_break and ends[place] > end else 0
                width = (right - left) / sharing
                for share in range(sharing):
                    box = QRectF(origin.x() + left + share * width, top + 1, width, height - 2).normalized()
                    yield tokens.start + place + share, box, ends[place] <= end + has_break
                left_unit, place = max(left_unit, ends[place]), place + sharing

    def token_at(self, point: QPoint) -> int | None:
        return next((token for token, box, _ in self.boxes() if box.contains(QPointF(point))), None)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.tokens and (boxes := list(self.boxes())):
            first = boxes[0][0]
            differs = disputed(self.tokens, self.others, range(first, boxes[-1][0] + 1))
            colors = [theme.series(index, TOKEN_OPACITY) for index in range(6)]
            with QPainter(self.viewport()) as painter:
                for token, box, _ in boxes:
                    painter.fillRect(box, colors[token % len(colors)])
                for token, box, ends_here in boxes:
                    if ends_here and differs[token - first]:
                        painter.fillPath(_notch(box.topRight()), theme.color("text"))
                    if self.tokens.altered[token]:
                        painter.fillRect(QRectF(box.left(), box.bottom() - 2, box.width(), 2), theme.color("bad"))
                    if token in self.marked:
                        painter.setPen(QPen(theme.color("accent"), 2))
                        painter.drawRect(box)
        super().paintEvent(event)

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
