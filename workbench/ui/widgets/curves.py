"""A plot of curves, which may be long, and come and go."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtGui import QColor, QPolygonF
from PySide6.QtWidgets import QGraphicsPolygonItem

from workbench.ui.theme import faded, theme
from workbench.ui.widgets.basics import literal
from workbench.ui.widgets.plots import Plot, pg


@dataclass(frozen=True)
class Curve:
    name: str
    x: ArrayLike
    y: ArrayLike
    color: int = 0
    style: str = "line"  # or "dots", joined by a line, or "dashed"
    band: tuple[ArrayLike, ArrayLike] | None = None  # the lowest and highest y at each x
    in_legend: bool = True

    @classmethod
    def dots(cls, name: str, values: Sequence[float], color: int = 0, first: int = 0) -> "Curve":
        """One value for each of x = first, first + 1..."""
        return cls(name, np.arange(len(values)) + first, values, color, "dots")


def _color(curve: Curve) -> QColor:
    return theme.series(curve.color) if curve.color > 0 else theme.color("muted" if curve.color else "accent")


class _RoomyAxis(pg.AxisItem):
    """On a log scale, only ticks at 1, 2 and 5 are labelled: only at 1 over many decades, and evenly within one."""

    def __init__(self, side: str, whole_numbers: bool) -> None:
        super().__init__(side)
        self._whole_numbers = whole_numbers

    def tickSpacing(self, low: float, high: float, size: float) -> list[tuple[float, float]]:
        levels: list[tuple[float, float]] = super().tickSpacing(low, high, size)
        if not self._whole_numbers:
            return levels
        return [level for level in levels if level[0] >= 1 and level[0] % 1 == 0] or [(1, 0)]

    def logTickValues(self, low: float, high: float, size: float, usual: Any) -> Any:
        if not 0 < high - low < 1:
            return super().logTickValues(low, high, size, usual)
        span = 10**high - 10**low
        spacing = next(
            each for each in np.array([5, 2, 1, 0.5, 0.2]) * 10 ** np.floor(np.log10(span)) if span >= 3 * each
        )
        values = np.arange(np.ceil(10**low / spacing), 10**high / spacing) * spacing
        return [(None, np.log10(values).tolist())]

    def logTickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        if self.range[1] - self.range[0] < 1:
            return [f"{10**each:,.6g}" for each in values]
        digits = "125" if self.range[1] - self.range[0] < 2.5 else "1"
        return [f"{10**each:,g}" * (f"{10**each:.0e}"[0] in digits) for each in values]


class CurvePlot(Plot):
    """Drag to pan, scroll to zoom, and double-click to see everything. Only what is in view is drawn."""

    def __init__(
        self, x_label: str, y_label: str, legend: bool = True, *, whole_x: bool = False, rising: bool = False
    ) -> None:
        """The legend keeps out of the way of curves that are `rising`."""
        super().__init__(
            x_label, y_label, axisItems={"bottom": _RoomyAxis("bottom", whole_x), "left": _RoomyAxis("left", False)}
        )
        self.curves: dict[str, Curve] = {}
        self._items: dict[str, pg.PlotDataItem] = {}
        self._bands: list[QGraphicsPolygonItem] = []
        self._marks: list[pg.InfiniteLine] = []
        self._marked: Sequence[tuple[float, str]] = ()
        self._log = False, False
        self._legend = self.plotItem.addLegend(offset=(-4, -4 if rising else 4), verSpacing=-6)
        self._legend.setVisible(legend)
        self.plotItem.showGrid(y=True, alpha=0.5)
        self.plotItem.getAxis("bottom").setStyle(maxTickLevel=1)
        self.plotItem.getAxis("left").setStyle(maxTickLevel=1)
        self.restyle()

    def put_legend_below(self) -> None:
        """For points that may lie in any corner."""
        self._legend.setParentItem(self.plotItem)
        self._legend.setColumnCount(3)
        self._legend.anchor((0.5, 1), (0.5, 1))
        self.restyle()

    def restyle(self) -> None:
        super().restyle()
        if self._legend.parentItem() is self.plotItem:
            self.plotItem.layout.setContentsMargins(1, theme.px(8), theme.px(16), theme.px(52))
        self._legend.setBrush(faded(theme.color("surface"), 0.8))
        curves, marks = list(self.curves.values()), self._marked
        self.set_curves([])
        self.set_curves(curves)
        self.set_marks(())
        self.set_marks(marks)

    def set_axes(self, x_label: str, y_label: str, log_x: bool = False, log_y: bool = False) -> None:
        if (self._labels, self._log) != ({"bottom": x_label, "left": y_label}, (log_x, log_y)):
            self._labels, self._log = {"bottom": x_label, "left": y_label}, (log_x, log_y)
            self.set_curves([])
            self.set_marks(())
            self.plotItem.setRange(xRange=(0, 1), yRange=(0, 1))  # or the old range is read as powers of ten
            self.plotItem.setLogMode(log_x, log_y)
            self.restyle()
            self.show_all()

    def show_all(self, y_end: float | None = None) -> None:
        """An axis with a known end stands still, which is calmer and cheaper to draw."""
        self.plotItem.enableAutoRange()
        if y_end:
            self.plotItem.setYRange(0, y_end, padding=0.04)

    def set_curves(self, curves: Sequence[Curve]) -> None:
        self.curves = {curve.name: curve for curve in curves}
        for name in self._items.keys() - self.curves.keys():
            self.plotItem.removeItem(self._items.pop(name))
        for name, curve in self.curves.items():
            if name not in self._items:
                self._items[name] = self._new_item(curve)
            self._items[name].setData(np.asarray(curve.x, float), np.asarray(curve.y, float))
        for band in self._bands:
            self.plotItem.removeItem(band)
        self._bands = [self._new_band(curve, *curve.band) for curve in curves if curve.band]

    def _new_band(self, curve: Curve, low: ArrayLike, high: ArrayLike) -> QGraphicsPolygonItem:
        """Along the lows and back along the highs. Its outline is all that shows of a band at a single x."""
        outline = np.append(curve.x, np.flip(curve.x)), np.append(low, np.flip(high))
        x, y = (np.log10(each.clip(1e-9)) if log else each for each, log in zip(outline, self._log, strict=True))
        band = QGraphicsPolygonItem(QPolygonF([QPointF(*point) for point in np.column_stack([x, y]).tolist()]))
        band.setBrush(faded(_color(curve), 0.2))
        band.setPen(pg.mkPen(faded(_color(curve), 0.3), width=0))
        band.setZValue(-1)
        self.plotItem.addItem(band)
        return band

    def name_ticks(self, names: Sequence[str]) -> None:
        """For x = 0, 1... With none, the axis shows numbers."""
        self.plotItem.getAxis("bottom").setTicks([list(enumerate(names)), []] if names else None)

    def numbers(self) -> list[Sequence[object]]:
        banded = any(curve.band for curve in self.curves.values())
        rows: list[Sequence[object]] = [("curve", *self._labels.values(), *("lowest", "highest") * banded)]
        for name, curve in self.curves.items():
            columns = [curve.x, curve.y, *(curve.band or (curve.y, curve.y)) * banded]
            rows += [(name, *point) for point in np.column_stack(columns).tolist()]
        return rows

    def _new_item(self, curve: Curve) -> pg.PlotDataItem:
        color = _color(curve)
        dash = Qt.PenStyle.DashLine if curve.style == "dashed" else Qt.PenStyle.SolidLine
        dots = (
            {"symbol": "o", "symbolSize": theme.px(7), "symbolBrush": color, "symbolPen": None}
            if curve.style == "dots"
            else {}
        )
        item = self.plotItem.plot(
            name=literal(curve.name) if curve.in_legend else None,
            pen=self.line_pen(color, 2 if dots else 1, dash),
            antialias=bool(dots) or theme.in_figure,
            **dots,
        )
        if curve.style == "line":
            item.setDownsampling(auto=True, method="peak")
            item.setClipToView(True)
        return item

    def set_marks(self, marks: Sequence[tuple[float, str]]) -> None:
        """Labelled vertical lines."""
        if marks == self._marked:
            return
        for line in self._marks:
            self.plotItem.removeItem(line)
        self._marked, self._marks = marks, []
        for x, text in marks:
            place, muted = np.log10(max(x, 1e-9)) if self._log[0] else x, theme.color("muted")
            options = {"position": 0.35 + 0.07 * (len(self._marks) % 4), "color": muted}
            self._marks.append(
                pg.InfiniteLine(
                    place, pen=self.line_pen(muted, style=Qt.PenStyle.DotLine), label=text, labelOpts=options
                )
            )
            self._marks[-1].label.setFont(theme.font(0.9))
            self.plotItem.addItem(self._marks[-1], ignoreBounds=True)

    def mouseDoubleClickEvent(self, event: QEvent) -> None:
        self.show_all()
