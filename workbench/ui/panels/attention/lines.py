"""One head as lines between two columns of tokens. Only the rows in view are drawn."""

from collections.abc import Iterator, Sequence

import numpy as np
from PySide6.QtCore import QLineF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QAbstractScrollArea

from workbench.core.inspection.views import Attention
from workbench.ui.figures.export import offer_figure
from workbench.ui.theme import faded, theme

_FAINTEST = 0.02
_MIDDLE = Qt.AlignmentFlag.AlignVCenter


class AttentionLines(QAbstractScrollArea):
    hovered = Signal(int)
    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("bare")
        self._view: Attention | None = None
        self._query = 0
        self.viewport().setMouseTracking(True)
        self.viewport().setAutoFillBackground(False)
        offer_figure(self, self._numbers, "Attention", self._copy)

    def _numbers(self) -> Iterator[Sequence[object]]:
        if view := self._view:
            yield "query / key", *view.labels
            for name, shares, masked in zip(view.labels, view.pattern, view.masked, strict=True):
                yield name, *np.where(masked, np.nan, shares).tolist()

    def _copy(self) -> "AttentionLines":
        copy = AttentionLines()
        copy._view, copy._query = self._view, self._query
        return copy

    def figure_size(self, width: int) -> QSize:
        return QSize(width, theme.px(22) * (1 + len(self._view.labels) if self._view else 1))

    def show_head(self, view: Attention, query: int) -> None:
        self._view, self._query = view, query
        self._fit()
        if query not in self._rows():
            self.verticalScrollBar().setValue(query - self._room() + 1)
        self.viewport().update()

    def _room(self) -> int:
        return max(1, self.viewport().height() // theme.px(22) - 1)

    def _rows(self) -> range:
        first = self.verticalScrollBar().value()
        return range(first, min(first + self._room(), len(self._view.labels) if self._view else 0))

    def _fit(self) -> None:
        self.verticalScrollBar().setRange(0, max(0, len(self._view.labels) - self._room()) if self._view else 0)
        self.verticalScrollBar().setPageStep(self._room())

    def resizeEvent(self, event: object) -> None:
        if self._view:
            self.show_head(self._view, self._query)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (view := self._view):
            return
        rows, pitch, width = self._rows(), theme.px(22), self.viewport().width()
        side = min(theme.px(130), width // 3)
        with QPainter(self.viewport()) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(theme.font())
            painter.setClipRect(0, pitch, width, pitch * len(rows))
            for row, key in np.argwhere(view.pattern[rows.start : rows.stop] > _FAINTEST).tolist():
                query = rows.start + row
                strength = float(view.pattern[query, key]) * (1 if query == self._query else 0.3)
                painter.setPen(QPen(faded(theme.color("accent"), strength), theme.scale * (1 + (query == self._query))))
                painter.drawLine(QLineF(side, (row + 1.5) * pitch, width - side, (key - rows.start + 1.5) * pitch))
            painter.setClipping(False)
            for row, token in enumerate((None, *rows)):
                left, right = (
                    QRectF(0, row * pitch, side - 4, pitch),
                    QRectF(width - side + 4, row * pitch, side - 4, pitch),
                )
                if token is not None:
                    is_marked = token == self._query and not theme.in_figure
                    painter.fillRect(left, faded(theme.color("accent"), 0.25 * is_marked))
                    painter.fillRect(right, faded(theme.color("accent"), 0.6 * float(view.pattern[self._query, token])))
                painter.setPen(theme.color("muted" if token is None else "text"))
                painter.drawText(
                    left, _MIDDLE | Qt.AlignmentFlag.AlignRight, "query" if token is None else view.labels[token]
                )
                painter.drawText(right, _MIDDLE, "key" if token is None else view.labels[token])

    def _token_at(self, event: QMouseEvent) -> int | None:
        token = self._rows().start + int(event.position().y()) // theme.px(22) - 1
        return token if token in self._rows() else None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if (token := self._token_at(event)) is not None:
            self.hovered.emit(token)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if (token := self._token_at(event)) is not None:
            self.chosen.emit(token)
