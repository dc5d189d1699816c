"""The whole stack, and one stage of it as boxes and arrows."""

from collections import Counter
from collections.abc import Sequence

from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, Signal
from PySide6.QtGui import QImage, QMouseEvent, QPainter, QPainterPath, QPaintEvent
from PySide6.QtWidgets import QWidget

from workbench.core.walkthrough.steps import Step, Walk
from workbench.ui.panels.walkthrough.painting import Align, arrow, image_of, line, outline, write
from workbench.ui.theme import faded, theme
from workbench.ui.widgets.saving import offer_pictures

_FIRST = ("earlier", "residual")  # of a block, which need no box for what came before


class Diagram(QWidget):
    """Boxes that can be clicked."""

    chosen = Signal(int)
    opened = Signal()  # by a double click

    def __init__(self) -> None:
        super().__init__()
        self.boxes: dict[int, QRectF] = {}
        offer_pictures(self)

    def minimumSizeHint(self) -> QSize:
        return QSize(theme.px(300), theme.px(200))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for number in [number for number, box in self.boxes.items() if box.contains(event.position())]:
            self.chosen.emit(number)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.opened.emit()


class StackDiagram(Diagram):
    """One token's residual on its way up, with what it would predict at each height."""

    def __init__(self) -> None:
        super().__init__()
        self._walk: Walk | None = None
        self._changed: Sequence[str] = ()

    def show_walk(self, walk: Walk, changed: Sequence[str]) -> None:
        """`changed` says, for each block, what edits and interventions it has."""
        self._walk, self._changed = walk, changed
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (walk := self._walk):
            return
        width, top, count = self.width(), theme.px(24), len(walk.residuals)
        pitch = min(theme.px(64), (self.height() - top) / count)
        size = min(1.1, pitch / theme.px(22))
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            write(
                painter,
                QRectF(0.28 * width, 0, 0.5 * width, top),
                f"The residual of “{walk.labels[walk.token]}” after it",
                "muted",
            )
            write(
                painter, QRectF(0.8 * width, 0, 0.2 * width, top), "If it were the last", "muted", align=Align.AlignLeft
            )
            self.boxes = {}
            for n, guess in enumerate(walk.guesses):
                row = QRectF(1, top + (count - 1 - n) * pitch + 0.14 * pitch, width - 2, 0.72 * pitch)
                box, is_open = QRectF(row.left(), row.top(), 0.24 * width, row.height()), n - 1 == walk.layer
                outline(
                    painter,
                    box,
                    theme.color("accent" if is_open else "border"),
                    1 + is_open,
                    theme.color("tint" if n else "window"),
                    5,
                )
                name = (
                    f"Block {n - 1}" + f" ({self._changed[n - 1]})" * bool(self._changed[n - 1]) if n else "Embeddings"
                )
                write(painter, box, name, size=size, bold=is_open)
                strip, middle = QRectF(0.28 * width, row.top(), 0.5 * width, row.height()), row.center().y()
                painter.drawImage(strip, image_of(walk.residuals[n, None]))
                outline(painter, strip, theme.color("border"))
                arrow(painter, line(QPointF(box.right(), middle), QPointF(strip.left(), middle)), theme.color("muted"))
                write(
                    painter,
                    QRectF(0.8 * width, row.top(), 0.2 * width, row.height()),
                    guess,
                    size=size,
                    bold=n == count - 1,
                    align=Align.AlignLeft,
                )
                if n:
                    self.boxes[n - 1] = row
                    painter.setPen(theme.color("muted"))
                    painter.drawLine(
                        QPointF(box.center().x(), box.bottom()), QPointF(box.center().x(), box.top() + pitch)
                    )


class StageDiagram(Diagram):
    """Steps stand in the column after their latest input, and in lanes so that parallel ones do not meet."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[Step] = []
        self._current = 0
        self._images: dict[Step, QImage] = {}

    def show_steps(self, steps: list[Step], current: int) -> None:
        self._images = {each: self._images[each] for each in steps if each in self._images}
        self._steps, self._current = steps, current
        self.update()

    def changeEvent(self, event: QEvent) -> None:
        self._images = {}
        super().changeEvent(event)

    def _places(self) -> tuple[dict[Step, int], dict[Step, int], list[Step]]:
        """Each step's column and lane, for the current stage and what it reads."""
        own = [each for each in self._steps if each.stage == self._steps[self._current].stage]
        shown = [
            each for each in self._steps if each in own or any(each in x.inputs for x in own if x.kind not in _FIRST)
        ]
        columns, lanes, taken = dict[Step, int](), dict[Step, int](), Counter[tuple[int, int]]()
        for before, step in zip([None, *shown], shown, strict=False):
            inputs = [each for each in step.inputs if each in columns]
            loose = (
                columns[before] + 1 if before and step in own and step.kind not in ("positions", "sinusoids") else None
            )
            columns[step] = max(
                (columns[each] + 1 for each in inputs), default=loose or (columns[before] if before else 0)
            )
            lane = min((lanes[each] for each in inputs), default=0)
            while taken[columns[step], lane]:
                lane += 1
            lanes[step], taken[columns[step], lane] = lane, 1
        return columns, lanes, shown

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._steps:
            return
        (columns, lanes, shown), current = self._places(), self._steps[self._current]
        across, down, skip = max(columns.values()) + 1, max(lanes.values()) + 1, theme.px(26)
        pitch, rise = min(theme.px(210), self.width() / across), min(theme.px(170), (self.height() - skip) / down)
        left, top = (self.width() - pitch * across) / 2, skip + (self.height() - skip - rise * down) / 2
        boxes = {
            x: QRectF(left + pitch * (columns[x] + 0.09), top + rise * lanes[x], 0.82 * pitch, 0.86 * rise)
            for x in shown
        }
        self.boxes, size = {self._steps.index(x): box for x, box in boxes.items()}, min(1.05, pitch / theme.px(118))
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for step, source in ((x, each) for x in shown for each in x.inputs if each in boxes):
                start, end = boxes[source], boxes[step]
                if columns[step] - columns[source] > 1 and lanes[source] == lanes[step]:  # the residual goes around
                    ends = [QPointF(each.center().x(), each.top()) for each in (start, end)]
                    path = line(ends[0], *(each - QPointF(0, 0.7 * min(skip, rise / 4)) for each in ends), ends[1])
                elif columns[step] - columns[source] > 1:
                    path = line(
                        QPointF(start.right(), start.center().y()),
                        QPointF(end.center().x(), start.center().y()),
                        QPointF(end.center().x(), end.bottom()),
                    )
                else:
                    path, middle = (
                        QPainterPath(QPointF(start.right(), start.center().y())),
                        (start.right() + end.left()) / 2,
                    )
                    path.cubicTo(
                        middle, start.center().y(), start.right(), end.center().y(), end.left(), end.center().y()
                    )
                arrow(
                    painter,
                    path,
                    theme.color("accent") if step is current else faded(theme.color("muted"), 0.7),
                    1.5 + (step is current),
                )
            for step, box in boxes.items():
                self._paint_step(painter, step, box, step is current, size)

    def _paint_step(self, painter: QPainter, step: Step, box: QRectF, is_current: bool, size: float) -> None:
        is_change, text = step.kind.startswith(("edit", "intervention")), theme.px(20)
        edge = theme.color("accent") if is_current else theme.series(1) if is_change else theme.color("border")
        outline(
            painter, box, edge, 1 + 1.5 * (is_current or is_change), theme.color("tint" if is_current else "window"), 6
        )
        write(painter, QRectF(box.left(), box.top() + 2, box.width(), text), step.title, size=size, bold=is_current)
        if step not in self._images:
            self._images[step] = image_of(step.values)
        picture = box.adjusted(5, text + 4, -5, -text)
        if step.kind == "tokens":
            count = max(1, min(len(step.rows), int(picture.height() // theme.px(15))))
            for n in range(-count, 0):
                cell = QRectF(
                    picture.left(),
                    picture.bottom() + n * picture.height() / count,
                    picture.width(),
                    picture.height() / count,
                )
                write(painter, cell, f"{step.rows[n]} → {step.values[n, 0]:.0f}", size=size)
        else:
            painter.drawImage(picture, self._images[step])
        shape = " × ".join(map(str, step.values.shape))
        write(painter, QRectF(box.left(), picture.bottom(), box.width(), text), shape, "muted", 0.9 * size)
