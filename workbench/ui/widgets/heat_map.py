"""A matrix as a picture."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFontMetrics, QHelpEvent, QKeyEvent, QPainter
from PySide6.QtWidgets import QGraphicsRectItem, QToolTip

import pyqtgraph as pg  # isort: skip  (after PySide6, so that it takes that binding)

from workbench.core.circuits.views import LOWERS, RAISES
from workbench.ui.theme import GAP, theme
from workbench.ui.widgets.basics import literal
from workbench.ui.widgets.plots import Plot, SlantedAxis, style_axis

_MOST_TICKS, _TICK_CHARACTERS, _FIGURE_PIXELS = 32, 12, 1200
BAR_WIDTH, BAR_AXIS_WIDTH = 12, 56
ARROWS: dict[int, tuple[int, int]] = {
    Qt.Key.Key_Left: (0, -1),
    Qt.Key.Key_Right: (0, 1),
    Qt.Key.Key_Up: (-1, 0),
    Qt.Key.Key_Down: (1, 0),
}
_HEAT, _MASKED = "viridis", "masked: this query is not allowed to read this key"
_SIGNED = pg.ColorMap(None, [LOWERS, "#f7f7f7", RAISES])


@cache
def heat_colors() -> list[int]:
    """The heat maps' colours, as a QImage colour table."""
    return [color.rgb() for color in pg.colormap.get(_HEAT).getLookupTable(nPts=256, mode="qcolor")]


class HeatMap(Plot):
    """A matrix with labelled rows and columns, a colour bar, and one marked cell or row."""

    cell_chosen = Signal(int, int)  # row, column

    def __init__(
        self, x_label: str, y_label: str, value_label: str, slanted: bool = True, signed: bool = False
    ) -> None:
        super().__init__(x_label, y_label, axisItems={"bottom": SlantedAxis("bottom")})
        self.values: NDArray[np.float32] = np.zeros((0, 0), np.float32)
        self._signed, self._has_masked = signed, False
        self.texts: Sequence[Sequence[str]] = ()
        self._rows: Sequence[str] = ()
        self._columns: Sequence[str] = ()
        self._value_label, self._slanted, self._marked = value_label, slanted, (0, 0)
        self._image = pg.ImageItem(axisOrder="row-major", autoDownsample=False)
        self._mark = QGraphicsRectItem()
        self._bar = pg.ColorBarItem(values=(0, 1), colorMap=_SIGNED if signed else _HEAT, interactive=False, width=12)
        self.plotItem.addItem(self._image)
        self.plotItem.addItem(self._mark, ignoreBounds=True)
        self.plotItem.invertY()
        self.plotItem.setMouseEnabled(False, False)
        self._bar.setImageItem(self._image, insert_in=self.plotItem)
        self.scene().sigMouseClicked.connect(self._clicked)
        self.restyle()

    def restyle(self) -> None:
        super().restyle()
        self.plotItem.getAxis("bottom").slanted = self._slanted
        style_axis(self._bar.axis, self._value_label)
        self._bar.axis.setWidth(theme.px(BAR_AXIS_WIDTH))
        self._bar.layout.setColumnFixedWidth(1, theme.px(BAR_WIDTH))
        self.plotItem.setContentsMargins(0, theme.px(GAP), 0, 0)  # room for the colour bar's top label
        self._mark.setPen(self.line_pen(theme.series(1), 2))
        self._mark.setVisible(not theme.in_figure)
        self.plotItem.vb.setBackgroundColor(theme.color("raised") if self._has_masked else None)
        self._label_ticks()
        self._draw_cells()

    def name(self) -> str:
        down, across = (self._labels[side].partition(" (")[0] for side in ("left", "bottom"))
        return f"{self._value_label} by {down} and {across}"

    def _draw_cells(self) -> None:
        """A figure gets many pixels for each cell, or viewers of SVG and PDF blur it."""
        if self.values.size:
            down, across = (max(1, _FIGURE_PIXELS // each) if theme.in_figure else 1 for each in self.values.shape)
            cells = self.values.repeat(down, 0).repeat(across, 1) if theme.in_figure else self.values
            whole = QRectF(0, 0, len(self._columns), len(self._rows))
            self._image.setImage(cells, levels=self._bar.levels(), rect=whole)

    def set_axes(self, x_label: str, y_label: str, value_label: str, slanted: bool) -> None:
        axes = {"bottom": x_label, "left": y_label}, value_label, slanted
        if axes != (self._labels, self._value_label, self._slanted):
            self._labels, self._value_label, self._slanted = axes
            self.restyle()

    def set_matrix(
        self,
        values: NDArray[np.float32],
        rows: Sequence[str],
        columns: Sequence[str],
        top: float,
        texts: Sequence[Sequence[str]] = (),
        masked: NDArray[np.bool_] | None = None,
    ) -> None:
        """`texts` are written in the cells. Those that are `masked` have no value, and are drawn grey."""
        self._has_masked = masked is not None
        self.plotItem.vb.setBackgroundColor(theme.color("raised") if self._has_masked else None)
        values = values if masked is None else np.where(masked, np.float32("nan"), values)
        relabelled = (rows, columns) != (self._rows, self._columns)
        self.values, self._rows, self._columns, self.texts = values, rows, columns, texts
        self._bar.setLevels((-top if self._signed else 0, top))
        self._draw_cells()
        if relabelled:
            self.plotItem.setRange(xRange=(0, len(columns)), yRange=(0, len(rows)), padding=0.004)
            self._label_ticks()
        self.viewport().update()

    def numbers(self) -> list[Sequence[object]]:
        """The cells' texts, if they have any, follow in rows of their own."""
        rows = [[name, *values] for name, values in zip(self._rows, self.values.tolist(), strict=True)]
        rows += [[f"{name}, text", *texts] for name, texts in zip(self._rows, self.texts, strict=False)]
        header = [f"{self._labels['left']} / {self._labels['bottom']}", *self._columns]
        return [header] if np.isnan(self.values).all() else [header, *rows]

    def drawForeground(self, painter: QPainter, rect: QRectF) -> None:
        painter.setFont(theme.font(0.85))
        if self._has_masked and len(self._rows) > 3:
            corner = QRectF(len(self._columns) / 2, 0, len(self._columns) / 2, len(self._rows) / 2)
            painter.setPen(theme.color("muted"))
            painter.drawText(
                self.plotItem.vb.mapViewToScene(corner).boundingRect(), Qt.AlignmentFlag.AlignCenter, "masked"
            )
        for row, texts in enumerate(self.texts):
            for column, text in enumerate(texts):
                cell = self.plotItem.vb.mapViewToScene(QRectF(column, row, 1, 1)).boundingRect()
                if cell.height() >= 0.8 * painter.fontMetrics().height():
                    share = abs(self.values[row, column]) / self._bar.levels()[1]
                    painter.setPen(QColor("black" if (share > 0.55) != self._signed else "white"))
                    shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(cell.width()) - 2)
                    painter.drawText(cell, Qt.AlignmentFlag.AlignCenter, shown)

    def mark(self, row: int, column: int | None = None) -> None:
        self._marked = row, column or 0
        self._mark.setRect(column or 0, row, len(self._columns) if column is None else 1, 1)

    def _label_ticks(self) -> None:
        metrics = QFontMetrics(theme.font(0.9))
        line = metrics.ascent() + 1  # labels need no room for descenders that most lack
        below = 0.0
        for side, labels in (("bottom", self._columns), ("left", self._rows)):
            room = self.width() - theme.px(130) if side == "bottom" else self.height() - below - theme.px(12)
            pitch = theme.px(17) if side == "bottom" else line
            stride = -(-len(labels) // max(1, min(_MOST_TICKS, int(room // pitch)))) or 1
            ticks = [(place + 0.5, labels[place][:_TICK_CHARACTERS]) for place in range(0, len(labels), stride)]
            axis = self.plotItem.getAxis(side)
            axis.setTicks([ticks, []])
            axis.setStyle(tickLength=0, hideOverlappingLabels=False)
            longest = max((metrics.horizontalAdvance(text) for _, text in ticks), default=0)
            if side == "left":
                axis.setWidth(longest + theme.px(30))
            else:
                below = 0.75 * longest * self._slanted + theme.px(40)
                axis.setHeight(below)

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        if "_bar" in vars(self):
            self._label_ticks()

    def _cell_at(self, scene_point: QPointF) -> tuple[int, int] | None:
        point = self.plotItem.vb.mapSceneToView(scene_point)
        inside = 0 <= point.y() < len(self._rows) and 0 <= point.x() < len(self._columns)
        return (int(point.y()), int(point.x())) if inside else None

    def _clicked(self, click: Any) -> None:
        if click.button() == Qt.MouseButton.LeftButton and (cell := self._cell_at(click.scenePos())):
            self.cell_chosen.emit(*cell)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        down, across = ARROWS.get(event.key(), (0, 0))
        row, column = self._marked[0] + down, self._marked[1] + across
        if (down or across) and 0 <= row < len(self._rows) and 0 <= column < len(self._columns):
            self.cell_chosen.emit(row, column)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (cell := self._cell_at(self.mapToScene(event.pos()))):
            lines = [
                f"{self._labels['left']}: {self._rows[cell[0]]}",
                f"{self._labels['bottom']}: {self._columns[cell[1]]}",
            ]
            if self.values.shape == (len(self._rows), len(self._columns)):
                is_masked = self._has_masked and np.isnan(self.values[cell])
                lines.append(_MASKED if is_masked else f"{self._value_label}: {self.values[cell]:.3g}")
            lines += [self.texts[cell[0]][cell[1]]] if self.texts else []
            QToolTip.showText(event.globalPos(), literal("\n".join(lines)))
            return True
        return bool(super().viewportEvent(event))
