"""A graph's drawing, which answers to the mouse and the arrow keys."""

from collections.abc import Sequence
from dataclasses import astuple, fields

from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QContextMenuEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QMenu, QToolTip, QWidget

from workbench.core.circuits.drawing import ON_PAPER, Box, Drawing
from workbench.core.circuits.graph_view import Edge, Graph
from workbench.core.storage import write_json
from workbench.ui.figures.export import offer_figure
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import literal
from workbench.ui.widgets.heat_map import ARROWS
from workbench.ui.widgets.saving import offer_save


class GraphCanvas(QWidget):
    opened = Signal(object)  # a Node
    chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.drawing: Drawing | None = None
        self.node_menu = QMenu(self)  # its actions come first on a node
        self._selected, self._renderer = "", QSvgRenderer(self)
        self._hovered: Box | None = None
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        offer_figure(self, self._numbers, self._name)
        offer_save(self, "json", lambda path: write_json(path, self.drawing.graph.as_file()) if self.drawing else None)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.DefaultContextMenu)

    def _numbers(self) -> list[Sequence[object]]:
        edges = self.drawing.graph.edges if self.drawing else []
        return [[each.name for each in fields(Edge)], *map(astuple, edges)]

    def _name(self) -> str:
        graph = self.drawing.graph if self.drawing else None
        return f"A circuit of {graph.size} nodes, which explain {graph.explained:.0%}" if graph else "A circuit"

    def minimumSizeHint(self) -> QSize:
        return QSize(theme.px(260), theme.px(200))

    def show_graph(self, graph: Graph, selected: str = "") -> None:
        size = self.size().toSizeF() / theme.scale
        drawing = Drawing(graph, size.width(), size.height())
        scale = min(1, size.width() / drawing.width, size.height() / drawing.height) or 1
        # A drawing that must shrink to fit one way has room to spread the other.
        self.drawing = Drawing(graph, size.width() / scale, size.height() / scale) if scale < 1 else drawing
        self._selected, self._hovered = selected, None
        self._render()

    def _selected_box(self) -> Box | None:
        boxes = self.drawing.boxes if self.drawing else []
        return next((box for box in boxes if any(each.id == self._selected for each in box.nodes)), None)

    def _render(self) -> None:
        if self.drawing:
            colors = {name: theme.color(name).name() for name in ON_PAPER}
            focus = None if theme.in_figure else self._hovered or self._selected_box()
            svg = self.drawing.svg(colors, focus, font=self.fontInfo().family())
            self._renderer.load(svg.encode())
        self.update()

    def _scale(self) -> float:
        assert self.drawing
        return min(theme.scale, self.width() / self.drawing.width, self.height() / self.drawing.height)

    def centre_of(self, box: Box) -> QPointF:
        return QPointF(box.x, box.y) * self._scale()

    def _box_at(self, point: QPointF) -> Box | None:
        return self.drawing.box_at(point.x() / self._scale(), point.y() / self._scale()) if self.drawing else None

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.drawing:
            with QPainter(self) as painter:
                scale = self._scale()
                self._renderer.render(painter, QRectF(0, 0, self.drawing.width * scale, self.drawing.height * scale))

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self.drawing:
            self.show_graph(self.drawing.graph, self._selected)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and self.drawing:
            self.show_graph(self.drawing.graph, self._selected)
        super().changeEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if (box := self._box_at(event.position())) is not self._hovered and self.drawing:
            self._hovered = box
            self.setCursor(Qt.CursorShape.PointingHandCursor if box and box.nodes else Qt.CursorShape.ArrowCursor)
            text = literal(self.drawing.describe(box)) if box and box.nodes else ""
            QToolTip.showText(event.globalPosition().toPoint(), text, self)
            self._render()

    def leaveEvent(self, event: QEvent) -> None:
        self._hovered = None
        self._render()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        box = self._box_at(event.position())
        self.chosen.emit(box.nodes[0] if box and box.nodes else None)
        if box and len(box.nodes) == 1 and event.button() == Qt.MouseButton.LeftButton and not event.modifiers():
            self.opened.emit(box.nodes[0])

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        if self._selected_box():
            menu.addActions(self.node_menu.actions())
            menu.addSeparator()
        menu.addActions(self.actions())
        menu.popup(event.globalPos())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        boxes, here = [x for x in self.drawing.boxes if x.nodes] if self.drawing else [], self._selected_box()
        down, across = ARROWS.get(event.key(), (0, 0))
        if here and event.key() == Qt.Key.Key_Return:
            self.opened.emit(here.nodes[0])
        elif here and (down or across):
            ahead = [x for x in boxes if (x.y - here.y) * down + (x.x - here.x) * across > 0]
            sideways = 3  # a step aside counts for more than one ahead

            def distance(box: Box) -> float:
                return abs(box.x - here.x) * (sideways if down else 1) + abs(box.y - here.y) * (
                    sideways if across else 1
                )

            self.chosen.emit(min(ahead, key=distance, default=here).nodes[0])
        elif boxes and (down or across):
            self.chosen.emit(boxes[0].nodes[0])
        else:
            super().keyPressEvent(event)
