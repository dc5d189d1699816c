"""A zoomable map of a space. As many labels are written as fit without touching."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Signal
from PySide6.QtGui import QPainter

import pyqtgraph as pg  # isort: skip  (after PySide6, so that it takes that binding)

from workbench.panels import Plot, theme

from .spaces import Space

_MOST_POINTS, _MOST_LABELS = 4000, 150


class WordMap(Plot):
    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__("first principal component", "second principal component")
        self.space: Space | None = None
        self._marked: list[int] = []
        self._shown = np.zeros(0, int)
        self._dots = pg.ScatterPlotItem(pen=None, size=4)
        self.plotItem.addItem(self._dots)
        self.plotItem.vb.sigRangeChanged.connect(self._thin)
        self.scene().sigMouseClicked.connect(self._clicked)
        self.setToolTip("Scroll to zoom, drag to pan, click a point for its neighbours, and double-click to see all.")
        self.restyle()

    def restyle(self) -> None:
        super().restyle()
        self._dots.setBrush(theme.series(0, 0.35))
        self._dots.setSize(theme.px(4))

    def name(self) -> str:
        return "Word vectors on their first two principal components"

    def numbers(self) -> list[Sequence[object]]:
        rows = [(self.space.labels[n], *self.space.plane[n].tolist()) for n in self._shown] if self.space else []
        return [("word", "first component", "second component"), *rows]

    def show_space(self, space: Space | None, marked: list[int]) -> None:
        self.space, self._marked = space, marked
        if space:
            points = space.plane[marked] if len(marked) > 1 else space.plane
            low, high = points.min(0).tolist(), points.max(0).tolist()
            self.plotItem.setRange(xRange=(low[0], high[0]), yRange=(low[1], high[1]), padding=0.15)
        self._thin()

    def _thin(self) -> None:
        """Only the first points in view are drawn: low ids are the common words."""
        points = self.space.plane if self.space else np.zeros((0, 2))
        low, high = np.array(self.plotItem.vb.viewRange()).T
        self._shown = np.flatnonzero(((points >= low) & (points <= high)).all(1))[:_MOST_POINTS]
        self._dots.setData(pos=points[self._shown])
        self.viewport().update()

    def drawForeground(self, painter: QPainter, rect: QRectF) -> None:
        taken: list[QRectF] = []
        painter.setFont(theme.font(0.9))
        painter.setClipRect(self.plotItem.vb.sceneBoundingRect())
        for place in [*self._marked, *self._shown[:: 1 + len(self._shown) // _MOST_LABELS]] if self.space else ():
            assert self.space
            text, at = (
                self.space.labels[place],
                self.plotItem.vb.mapViewToScene(QPointF(*self.space.plane[place].tolist())),
            )
            box = QRectF(painter.fontMetrics().boundingRect(text)).translated(at).adjusted(-2, 0, 4, 0)
            if not any(map(box.intersects, taken)):
                taken.append(box)
                painter.setPen(theme.color("accent" if place in self._marked else "muted"))
                painter.drawText(at + QPointF(3, 0), text)

    def _clicked(self, click: Any) -> None:
        if click.double():
            self.show_space(self.space, [])
        elif self.space and len(self._shown):
            at = self.plotItem.vb.mapSceneToView(click.scenePos())
            distances = np.linalg.norm(self.space.plane[self._shown] - [at.x(), at.y()], axis=1)
            self.chosen.emit(self.space.labels[self._shown[distances.argmin()]])
