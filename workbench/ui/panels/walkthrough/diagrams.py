"""What both diagrams share, and the one of the whole stack."""

from collections.abc import Iterator, Sequence

from PySide6.QtCore import QPointF, QRectF, QSize, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from workbench.core.walkthrough.steps import Walk
from workbench.ui.figures.drawing import draw_cells
from workbench.ui.figures.export import offer_figure
from workbench.ui.panels.walkthrough.painting import LEGEND, Align, arrow, image_of, legend, line, outline, write
from workbench.ui.theme import theme

_HEADER, _LEAST_ROW, _MOST_ROW, _LEAST_TOWER = 24, 18, 64, 210  # in pixels


class Diagram(QWidget):
    """Boxes that can be clicked."""

    chosen = Signal(int)
    opened = Signal()  # by a double click

    def __init__(self) -> None:
        super().__init__()
        self.boxes: dict[int, QRectF] = {}

    def minimumSizeHint(self) -> QSize:
        return QSize(theme.px(300), theme.px(200))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for number in [number for number, box in self.boxes.items() if box.contains(event.position())]:
            self.chosen.emit(number)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.opened.emit()


class StackDiagram(Diagram):
    """One token's residual on its way up, with what it would predict at each height.

    A stack too tall to read is cut into towers, which stand side by side.
    """

    def __init__(self) -> None:
        super().__init__()
        self._walk: Walk | None = None
        self._changed: Sequence[str] = ()
        offer_figure(self, self._numbers, "One token's residual on its way through the model")

    def _numbers(self) -> Iterator[Sequence[object]]:
        if walk := self._walk:
            yield "blocks passed", "likeliest token", *range(walk.residuals.shape[1])
            yield from ((n, guess, *walk.residuals[n].tolist()) for n, guess in enumerate(walk.guesses))

    def show_walk(self, walk: Walk | None, changed: Sequence[str] = ()) -> None:
        """`changed` says, for each block, what edits and interventions it has."""
        self._walk, self._changed = walk, changed
        self.setAccessibleName(f"The residual of “{walk.labels[walk.token]}” through the model" if walk else "")
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (walk := self._walk):
            return
        count, top, gap = len(walk.residuals), theme.px(_HEADER), theme.px(20)
        room = self.height() - top - theme.px(LEGEND)
        wanted = -(-count // max(1, room // theme.px(_LEAST_ROW)))
        towers = max(1, min(wanted, self.width() // theme.px(_LEAST_TOWER)))
        storeys, width = -(-count // towers), (self.width() - 2 - gap * (towers - 1)) / towers
        pitch = min(theme.px(_MOST_ROW), room / storeys)
        self.boxes = {}
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for n in range(count):
                tower, storey = divmod(n, storeys)
                left = 1 + tower * (width + gap)
                if not storey:
                    _, strip, guess = self._parts(QRectF(left, 0, width, top))
                    write(painter, strip, "Residual", "muted", 0.95)
                    write(painter, guess, "Predicts", "muted", 0.95, align=Align.AlignLeft)
                row = QRectF(left, top + (storeys - storey - 0.92) * pitch, width, 0.84 * pitch)
                if storey:
                    x = self._parts(row)[0].center().x()
                    painter.setPen(theme.color("muted"))
                    painter.drawLine(QPointF(x, row.bottom()), QPointF(x, row.top() + pitch))
                self._paint_row(painter, walk, n, row)
                if n:
                    self.boxes[n - 1] = row
            legend(painter, QRectF(self.rect()))

    def _parts(self, row: QRectF) -> list[QRectF]:
        """For the block's name, the residual and the prediction."""
        name = min(max(0.3 if any(self._changed) else 0.16, theme.px(92) / row.width()), 0.4) * row.width()
        guess, gap = min(theme.px(130), 0.26 * row.width()), min(theme.px(28), 0.05 * row.width())
        return [
            row.adjusted(0, 0, name - row.width(), 0),
            row.adjusted(name + gap, 0, -guess - gap / 2, 0),
            row.adjusted(row.width() - guess, 0, 0, 0),
        ]

    def _paint_row(self, painter: QPainter, walk: Walk, n: int, row: QRectF) -> None:
        (box, strip, guess), size = self._parts(row), min(1.05, row.height() / theme.px(17))
        is_open, changes = n - 1 == walk.layer and not theme.in_figure, self._changed[n - 1] if n else ""
        edge = theme.series(1) if changes else theme.color("accent" if is_open else "border")
        outline(painter, box, edge, 1 + bool(is_open or changes), theme.color("tint" if is_open else "window"), 4)
        name = f"Block {n - 1}" + f": {changes}" * bool(changes) if n else "Embeddings"
        write(painter, box.adjusted(2, 0, -2, 0), name, size=size, bold=is_open)
        draw_cells(painter, strip, image_of(walk.residuals[n, None]))
        outline(painter, strip, theme.color("border"))
        middle = row.center().y()
        arrow(painter, line(QPointF(box.right(), middle), QPointF(strip.left(), middle)), theme.color("muted"), 1)
        is_final = walk.guesses[n] == walk.guesses[-1]
        write(painter, guess, walk.guesses[n], size=size, bold=is_final, align=Align.AlignLeft)
