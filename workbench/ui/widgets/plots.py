"""Line plots and heat maps, on pyqtgraph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QHelpEvent, QKeyEvent
from PySide6.QtWidgets import QGraphicsRectItem, QToolTip

import pyqtgraph as pg  # isort: skip  (after PySide6, so that it takes that binding)

from workbench.ui.theme import theme
from workbench.ui.widgets.basics import literal
from workbench.ui.widgets.saving import offer_pictures

_REDRAW_MILLISECONDS = 200
_MOST_TICKS, _TICK_CHARACTERS = 32, 12
ARROWS: dict[int, tuple[int, int]] = {Qt.Key.Key_Left: (0, -1), Qt.Key.Key_Right: (0, 1), Qt.Key.Key_Up: (-1, 0), Qt.Key.Key_Down: (1, 0)}
_HEAT = "viridis"


def heat_colors() -> list[int]:
    """The heat maps' colours, as a QImage colour table."""
    return [color.rgb() for color in pg.colormap.get(_HEAT).getLookupTable(nPts=256, mode="qcolor")]


class _Plot(pg.PlotWidget):
    def __init__(self, x_label: str, y_label: str, **options: Any) -> None:
        super().__init__(enableMenu=False, **options)
        self._labels = {"bottom": x_label, "left": y_label}
        self.plotItem.hideButtons()
        offer_pictures(self)

    def restyle(self) -> None:
        self.setBackground(theme.color("surface"))
        for side, text in self._labels.items():
            _style_axis(self.plotItem.getAxis(side), text)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and "_labels" in vars(self):
            self.restyle()
        super().changeEvent(event)


def _style_axis(axis: Any, text: str) -> None:
    axis.setPen(theme.color("border"))
    axis.setTextPen(theme.color("muted"))
    axis.setTickFont(theme.font(0.9))
    axis.enableAutoSIPrefix(False)
    size = f"{theme.font(0.95).pointSizeF():.1f}pt"
    axis.setLabel(literal(text), color=theme.color("muted").name(), **{"font-size": size})


class LivePlot(_Plot):
    """Curves that grow. Points are gathered, and drawn a few times a second. A double click shows all again."""

    def __init__(self, x_label: str, y_label: str, curves: Sequence[str], dotted: Sequence[str] = ()) -> None:
        super().__init__(x_label, y_label)
        self._legend = self.plotItem.addLegend(offset=(-10, 10)) if len(curves) > 1 else None
        self._curves = {name: self.plotItem.plot(name=name, antialias=True) for name in curves}
        self._dotted = dotted
        self.points: dict[str, list[tuple[float, float]]] = {name: [] for name in curves}
        self._timer = QTimer(self, singleShot=True, interval=_REDRAW_MILLISECONDS)
        self._timer.timeout.connect(self._redraw)
        self.plotItem.showGrid(y=True, alpha=0.5)
        self.plotItem.getAxis("left").setStyle(maxTickLevel=0)
        self.plotItem.getAxis("bottom").setStyle(maxTickLevel=1)
        self.plotItem.setDownsampling(auto=True, mode="peak")
        self.restyle()

    def restyle(self) -> None:
        super().restyle()
        for index, (name, curve) in enumerate(self._curves.items()):
            color = theme.series(index) if index else theme.color("accent")
            curve.setPen(pg.mkPen(color, width=2 if name in self._dotted else 1))  # thick pens are slow
            if name in self._dotted:
                curve.setSymbol("o")
                curve.setSymbolSize(theme.px(7))
                curve.setSymbolBrush(color)
                curve.setSymbolPen(None)
        for _, text in self._legend.items if self._legend else ():
            text.setText(text.text, color=theme.color("text"), size=f"{theme.font().pointSize()}pt")

    def add(self, curve: str, x: float, y: float) -> None:
        self.points[curve].append((x, y))
        if not self._timer.isActive():
            self._timer.start()

    def reset(self, x_end: float | None = None, y_end: float | None = None) -> None:
        """Empty the curves. An axis with a known end stands still, which is calmer and cheaper to draw."""
        for points in self.points.values():
            points.clear()
        self._redraw()
        self.plotItem.enableAutoRange()
        if x_end:
            self.plotItem.setXRange(0, x_end, padding=0.02)
        if y_end:
            self.plotItem.setYRange(0, y_end, padding=0.04)

    def _redraw(self) -> None:
        for name, curve in self._curves.items():
            curve.setData(*np.array(self.points[name], dtype=float).reshape(-1, 2).T)

    def mouseDoubleClickEvent(self, event: QEvent) -> None:
        self.plotItem.enableAutoRange()


class _SlantedAxis(pg.AxisItem):
    """A bottom axis with room for a token under each column."""

    def generateDrawSpecs(self, painter: Any) -> Any:
        specs = super().generateDrawSpecs(painter)
        self._texts = specs[2] if specs else []
        return specs and (specs[0], specs[1], [])

    def drawPicture(self, painter: Any, *specs: Any) -> None:
        super().drawPicture(painter, *specs)
        painter.setClipping(False)
        painter.setFont(theme.font(0.9))
        painter.setPen(self.textPen())
        for box, _, text in self._texts:
            painter.save()
            painter.translate(box.center().x(), box.top() + 2)
            painter.rotate(-45)
            painter.drawText(QRectF(-300, -12, 300, 24), Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter, text)
            painter.restore()


class HeatMap(_Plot):
    """A matrix with labelled rows and columns, a colour bar, and one marked cell or row."""

    cell_chosen = Signal(int, int)  # row, column

    def __init__(self, x_label: str, y_label: str, value_label: str, slanted: bool = True) -> None:
        super().__init__(x_label, y_label, axisItems={"bottom": _SlantedAxis("bottom")} if slanted else None)
        self.values: NDArray[np.float32] = np.zeros((0, 0), np.float32)
        self._rows: Sequence[str] = ()
        self._columns: Sequence[str] = ()
        self._value_label, self._slanted, self._marked = value_label, slanted, (0, 0)
        self._image = pg.ImageItem(axisOrder="row-major")
        self._mark = QGraphicsRectItem()
        self._bar = pg.ColorBarItem(values=(0, 1), colorMap=_HEAT, interactive=False, width=12)
        self.plotItem.addItem(self._image)
        self.plotItem.addItem(self._mark, ignoreBounds=True)
        self.plotItem.invertY()
        self.plotItem.setMouseEnabled(False, False)
        self._bar.setImageItem(self._image, insert_in=self.plotItem)
        self.scene().sigMouseClicked.connect(self._clicked)
        self.restyle()

    def restyle(self) -> None:
        super().restyle()
        _style_axis(self._bar.axis, self._value_label)
        self._bar.axis.setWidth(theme.px(52))
        self._mark.setPen(pg.mkPen(theme.series(1), width=2))
        self._label_ticks()

    def set_matrix(self, values: NDArray[np.float32], rows: Sequence[str], columns: Sequence[str], top: float) -> None:
        """With fewer labels than the matrix has rows and columns, each labelled cell is a block of it."""
        self.values, self._rows, self._columns = values, rows, columns
        self._image.setImage(values, levels=(0, top), rect=QRectF(0, 0, len(columns), len(rows)))
        self._bar.setLevels((0, top))
        self.plotItem.setRange(xRange=(0, len(columns)), yRange=(0, len(rows)), padding=0.004)
        self._label_ticks()

    def mark(self, row: int, column: int | None = None) -> None:
        self._marked = row, column or 0
        self._mark.setRect(column or 0, row, len(self._columns) if column is None else 1, 1)

    def _label_ticks(self) -> None:
        for side, labels, room in (("left", self._rows, self.height()), ("bottom", self._columns, self.width())):
            stride = 1 + len(labels) // max(1, min(_MOST_TICKS, (room - theme.px(100)) // theme.px(17)))
            ticks = [(place + 0.5, labels[place][:_TICK_CHARACTERS]) for place in range(0, len(labels), stride)]
            axis = self.plotItem.getAxis(side)
            axis.setTicks([ticks, []])
            axis.setStyle(tickLength=0, hideOverlappingLabels=False)
            longest = max((self.fontMetrics().horizontalAdvance(text) for _, text in ticks), default=0)
            if side == "left":
                axis.setWidth(longest + theme.px(28))
            elif self._slanted:
                axis.setHeight(0.7 * longest + theme.px(38))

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
            lines = [f"{self._labels['left']}: {self._rows[cell[0]]}", f"{self._labels['bottom']}: {self._columns[cell[1]]}"]
            if self.values.shape == (len(self._rows), len(self._columns)):
                lines.append(f"{self._value_label}: {self.values[cell]:.3g}")
            QToolTip.showText(event.globalPos(), literal("\n".join(lines)))
            return True
        return bool(super().viewportEvent(event))
