"""What all plots share, and bar plots, on pyqtgraph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PySide6.QtCore import QEvent, QRectF, Qt
from PySide6.QtGui import QColor, QPen

import pyqtgraph as pg  # isort: skip  (after PySide6, so that it takes that binding)

from workbench.ui.figures.export import offer_figure
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import literal

Matrix = Sequence[Sequence[float]]


class Plot(pg.PlotWidget):
    def __init__(self, x_label: str, y_label: str, **options: Any) -> None:
        super().__init__(enableMenu=False, **options)
        self._labels = {"bottom": x_label, "left": y_label}
        self.plotItem.hideButtons()
        offer_figure(self, self.numbers, self.name)

    def numbers(self) -> list[Sequence[object]]:
        """What it shows, as a header and rows."""
        rows: list[Sequence[object]] = [("curve", self._labels["bottom"], self._labels["left"])]
        for place, item in enumerate(self.plotItem.listDataItems()):
            x, y = item.getData()
            rows += [(place, *point) for point in np.column_stack([x, y]).tolist()] if x is not None else []
        return rows

    def name(self) -> str:
        return f"{self._labels['left']} by {self._labels['bottom']}"

    def prepare_figure(self) -> None:
        """What the event loop and a paint would do. The first round finds out how much room the axes need."""
        for _ in range(2):
            self.plotItem.layout.activate()
            self.scene().prepareForPaint()
            self.viewport().grab()

    def restyle(self) -> None:
        self._styled_as = theme.look  # a StyleChange also comes with every new parent
        self.setBackground(theme.color("surface"))
        for side, text in self._labels.items():
            style_axis(self.plotItem.getAxis(side), text)
        if self.plotItem.legend:
            self.plotItem.legend.setLabelTextSize(f"{theme.font(0.9).pointSizeF():.1f}pt")
            self.plotItem.legend.setLabelTextColor(theme.color("text"))

    def line_pen(self, color: QColor, width: float = 1, style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> QPen:
        """pyqtgraph counts widths in the screen's own pixels, which on a dense screen gives hairlines."""
        density = 1 if theme.in_figure else self.devicePixelRatioF()
        pen: QPen = pg.mkPen(color, width=max(1, round(width * theme.scale * density)), style=style)
        return pen

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and vars(self).get("_styled_as") not in (None, theme.look):
            self.restyle()
        super().changeEvent(event)


def style_axis(axis: Any, text: str) -> None:
    axis.setPen(theme.color("border"))
    axis.setTextPen(theme.color("muted"))
    axis.setTickFont(theme.font(0.9))
    axis.setStyle(tickTextOffset=theme.px(2 if axis.orientation == "bottom" else 5))
    axis.setSIPrefixEnableRanges(())  # enableAutoSIPrefix(False) still rescales an axis that has a label
    axis.enableAutoSIPrefix(False)
    size = f"{theme.font(0.95).pointSizeF():.1f}pt"
    axis.setLabel(literal(text), color=theme.color("muted").name(), **{"font-size": size})
    axis.resizeEvent()  # which centres the new label


class SlantedAxis(pg.AxisItem):
    """A bottom axis with room for a token under each column."""

    slanted = True

    def generateDrawSpecs(self, painter: Any) -> Any:
        specs = super().generateDrawSpecs(painter)
        self._texts = specs[2] if specs and self.slanted else []
        return (specs[0], specs[1], []) if self._texts else specs

    def drawPicture(self, painter: Any, *specs: Any) -> None:
        super().drawPicture(painter, *specs)
        painter.setClipping(False)
        painter.setFont(theme.font(0.9))
        painter.setPen(self.textPen())
        for box, _, text in self._texts:
            painter.save()
            painter.translate(box.center().x(), box.top() + theme.px(2))
            painter.rotate(-45)
            painter.drawText(
                QRectF(-900, -90, 900, 180), Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter, text
            )
            painter.restore()


class GroupedBars(Plot):
    """A group of bars for each category, with one bar for each series."""

    def __init__(self, x_label: str, y_label: str, legend: bool = True) -> None:
        super().__init__(x_label, y_label, axisItems={"bottom": SlantedAxis("bottom")})
        self._legend = self.plotItem.addLegend(offset=(10, 4), colCount=4)
        self._legend.setVisible(legend)
        self._data: tuple[Sequence[str], Sequence[str], Matrix, Matrix] = (), (), (), ()
        self.plotItem.setMouseEnabled(False, False)
        self.plotItem.getAxis("left").setStyle(maxTickLevel=0)
        self.plotItem.showGrid(y=True, alpha=0.5)
        self.restyle()

    def set_values(self, categories: Sequence[str], series: Sequence[str], values: Matrix, hollow: Matrix = ()) -> None:
        """`values` is [category][series]. A bar is only outlined where `hollow` is not zero."""
        self._data = categories, series, values, hollow or [[0] * len(series)] * len(values)
        self.restyle()

    def numbers(self) -> list[Sequence[object]]:
        categories, series, values, _ = self._data
        return [
            [self._labels["bottom"], *series],
            *([name, *row] for name, row in zip(categories, values, strict=True)),
        ]

    def restyle(self) -> None:
        super().restyle()
        categories, series, values, hollow = self._data
        self.plotItem.clear()
        for index, name in enumerate(series):
            width, heights = 0.8 / len(series), [each[index] for each in values]
            lefts = np.arange(len(categories)) - 0.4 + index * width
            color, brushes = theme.series(index), [theme.series(index, 0.1 if each[index] else 1) for each in hollow]
            shape = {"x0": lefts, "width": width * 0.9, "height": heights}
            self.plotItem.addItem(pg.BarGraphItem(**shape, brush=color, brushes=brushes, pen=color, name=literal(name)))
        top = max((max(each, default=0) for each in values), default=0) or 1
        self.plotItem.setRange(xRange=(-0.6, len(categories) - 0.4), yRange=(0, top * 1.15), padding=0)
        axis = self.plotItem.getAxis("bottom")
        axis.setTicks([list(enumerate(name[-14:] for name in categories))[:: 1 + len(categories) // 24], []])
        axis.setStyle(tickLength=0, hideOverlappingLabels=False)
        axis.setHeight(theme.px(38 + 5 * min(14, max(map(len, categories), default=0))))
