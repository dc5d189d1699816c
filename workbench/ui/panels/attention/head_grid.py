"""Every head of every layer as a thumbnail."""

from collections.abc import Iterator, Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QImage, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from workbench.core.inspection.views import Floats
from workbench.ui.figures.drawing import draw_cells
from workbench.ui.figures.export import offer_figure
from workbench.ui.theme import theme
from workbench.ui.widgets.heat_map import ARROWS, heat_colors

_MASKED = 255  # its place in the colour table


class HeadGrid(QWidget):
    head_chosen = Signal(int, int)  # layer, head

    def __init__(self) -> None:
        super().__init__()
        self._levels = np.zeros((0, 1, 1, 1), np.uint8)
        self._shares = self._levels.astype(np.float32)
        self._marked, self._pending = (0, 0), False
        self._fade = QTimer(self, singleShot=True, interval=150)
        self._fade.timeout.connect(self.update)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        offer_figure(self, self._numbers, "Every head's attention: layers run down, and heads across")

    def _numbers(self) -> Iterator[Sequence[object]]:
        """A long prompt's thumbnails have the largest share in each square of tokens."""
        yield "layer", "head", "query", *range(self._shares.shape[-1])
        for place in np.ndindex(self._shares.shape[:-1]):
            yield *place, *self._shares[place].tolist()

    def figure_size(self, width: int) -> QSize:
        layers, heads = self._levels.shape[:2]
        return QSize(width, int(theme.px(22) + min(theme.px(110), (width - theme.px(22)) / heads) * layers))

    def set_thumbnails(self, thumbnails: Floats) -> None:
        """NaN where a cell is masked."""
        self._pending, self._shares = False, thumbnails
        self._levels = np.nan_to_num(thumbnails * (_MASKED - 1), nan=_MASKED).astype(np.uint8)
        self.updateGeometry()
        self.update()

    def set_pending(self) -> None:
        """Fade the thumbnails unless new ones come at once, as those of a long prompt do not."""
        self._pending = True
        self._fade.start()

    def mark(self, layer: int, head: int) -> None:
        self._marked = layer, head
        self.update()

    def _pitch(self, width: int) -> float:
        fitting = (self.height() - theme.px(22)) / max(1, len(self._levels)) if theme.in_figure else width
        return min(theme.px(110), fitting, (width - theme.px(22)) / self._levels.shape[1])

    def hasHeightForWidth(self) -> bool:
        return True

    def heightForWidth(self, width: int) -> int:
        return int(theme.px(22) + self._pitch(width) * len(self._levels))

    def minimumSizeHint(self) -> QSize:
        return QSize(theme.px(140), theme.px(60))

    def cell(self, layer: int, head: int) -> QRectF:
        pitch, margin = self._pitch(self.width()), theme.px(22)
        return QRectF(margin + head * pitch, margin + layer * pitch, pitch - 3, pitch - 3)

    def paintEvent(self, event: QPaintEvent) -> None:
        layers, heads, side, _ = self._levels.shape
        margin, centre = theme.px(22), Qt.AlignmentFlag.AlignCenter
        colors = [*heat_colors()[:_MASKED], theme.color("raised").rgb()]
        with QPainter(self) as painter:
            painter.setOpacity(0.25 if self._pending and not self._fade.isActive() else 1)
            painter.setFont(theme.font(0.85))
            painter.setPen(theme.color("muted"))
            for layer, head in np.ndindex(layers, heads):
                cell = self.cell(layer, head)
                image = QImage(self._levels[layer, head].data, side, side, side, QImage.Format.Format_Indexed8)
                image.setColorTable(colors)
                draw_cells(painter, cell, image)
                if layer == 0:
                    painter.drawText(QRectF(cell.left(), 0, cell.width(), margin), centre, str(head))
                if head == 0:
                    painter.drawText(QRectF(0, cell.top(), margin - 3, cell.height()), centre, str(layer))
            if layers and not theme.in_figure:
                painter.setPen(QPen(theme.series(1), 3))
                painter.drawRect(self.cell(*self._marked))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point: QPointF = event.position()
        for layer, head in np.ndindex(self._levels.shape[:2]):
            if self.cell(layer, head).contains(point):
                self.head_chosen.emit(layer, head)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        down, across = ARROWS.get(event.key(), (0, 0))
        layer, head = self._marked[0] + down, self._marked[1] + across
        if (down or across) and 0 <= layer < self._levels.shape[0] and 0 <= head < self._levels.shape[1]:
            self.head_chosen.emit(layer, head)
        else:
            super().keyPressEvent(event)
