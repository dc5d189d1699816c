"""One stage of the walk as boxes and arrows."""

from collections.abc import Iterator, Sequence

from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, QRectF, QSize
from PySide6.QtGui import QImage, QLinearGradient, QPainter, QPainterPath, QPaintEvent

from workbench.core.walkthrough.steps import Step
from workbench.ui.figures.drawing import draw_cells
from workbench.ui.figures.export import offer_figure
from workbench.ui.panels.walkthrough.diagrams import Diagram
from workbench.ui.panels.walkthrough.lists import is_listed, paint_list
from workbench.ui.panels.walkthrough.painting import LEGEND, arrow, image_of, legend, line, outline, table_of, write
from workbench.ui.theme import faded, theme

_FIRST = ("earlier", "residual")  # of a block, which need no box for what came before
_BESIDE = ("positions", "sinusoids")  # they have no input, and stand under the step before
_LEAST_PITCH, _LEAST_LIST_PITCH, _MOST_PITCH, _MOST_RISE, _SKIP = 88, 128, 240, 270, 24  # in pixels
Places = dict[Step, tuple[int, int]]  # column and lane


def places_in_stage(steps: list[Step], stage: str) -> Places:
    """A step stands in the column after its latest input, and in a lane where parallel ones do not meet."""
    own = [each for each in steps if each.stage == stage]
    read = {each for step in own if step.kind not in _FIRST for each in step.inputs}
    places, before = Places(), -1
    for step in (each for each in steps if each in own or each in read):
        inputs = [places[each] for each in step.inputs if each in places]
        loose = before + 1 if step in own and step.kind not in _BESIDE else max(0, before)
        column, lane = max((x + 1 for x, _ in inputs), default=loose), min((y for _, y in inputs), default=0)
        while (column, lane) in places.values():
            lane += 1
        places[step], before = (column, lane), column
    return places


class StageDiagram(Diagram):
    """A stage too wide to read does not shrink: it slides along with the current step."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[Step] = []
        self._current = 0
        self._places = Places()
        self._images: dict[Step, QImage] = {}
        offer_figure(self, self._numbers, "Steps")

    def _numbers(self) -> Iterator[Sequence[object]]:
        """One table after another."""
        for step in self._places:
            yield from table_of(step)

    def show_steps(self, steps: list[Step], current: int) -> None:
        self._images = {each: self._images[each] for each in steps if each in self._images}
        self._steps, self._current = steps, current
        self._places = places_in_stage(steps, steps[current].stage) if steps else {}
        self.update()

    def changeEvent(self, event: QEvent) -> None:
        self._images = {}
        super().changeEvent(event)

    def label_at(self, point: QPoint) -> tuple[str, QRect]:
        for place, box in self.boxes.items():
            if box.contains(point) and place < len(self._steps):
                return self._title(self._steps[place]), box.toRect()
        return "", QRect()

    def _title(self, step: Step) -> str:
        """What an earlier stage hands on is the residual, whichever step made it."""
        return step.title if step.stage == self._steps[self._current].stage else "Residual"

    def _extent(self) -> tuple[int, int]:
        columns, lanes = zip((0, 0), *self._places.values(), strict=True)
        return max(columns) + 1, max(lanes) + 1

    def _has_lists(self) -> bool:
        return any(map(is_listed, self._places))

    def _least_pitch(self) -> int:
        return theme.px(_LEAST_LIST_PITCH if self._has_lists() else _LEAST_PITCH)

    def figure_size(self, width: int) -> QSize:
        across, down = self._extent()
        return QSize(max(width, across * self._least_pitch()), theme.px(_SKIP + LEGEND + max(220, 110 * down)))

    def _lay_out(self) -> dict[Step, QRectF]:
        (across, down), skip, width = self._extent(), theme.px(_SKIP), self.width()
        room = self.height() - skip - theme.px(LEGEND)
        pitch = min(theme.px(_MOST_PITCH), max(self._least_pitch(), width / across))
        rise = min(theme.px(_MOST_RISE) if self._has_lists() else 1.5 * pitch, room / down)
        left, top = (width - pitch * across) / 2, skip + (room - rise * down) / 2
        if left < 0:
            centred = width / 2 - pitch * (self._places[self._steps[self._current]][0] + 0.5)
            left = min(0, max(width - pitch * across, centred))
        return {
            step: QRectF(left + pitch * (column + 0.08), top + rise * lane, 0.84 * pitch, rise - theme.px(10))
            for step, (column, lane) in self._places.items()
        }

    def _path(self, source: Step, step: Step, boxes: dict[Step, QRectF]) -> QPainterPath:
        start, end = boxes[source], boxes[step]
        (first, from_lane), (last, to_lane) = self._places[source], self._places[step]
        leaves, arrives = QPointF(start.right(), start.center().y()), QPointF(end.left(), end.center().y())
        if last - first > 1 and from_lane == to_lane:  # the residual goes around, and above any shorter detour
            ends = [QPointF(each.center().x(), each.top()) for each in (start, end)]
            lift = theme.px(_SKIP) * (0.8 if last - first > 3 else 0.45) if not to_lane else theme.px(6)
            return line(ends[0], *(each - QPointF(0, lift) for each in ends), ends[1])
        if from_lane > to_lane:
            return line(leaves, QPointF(end.center().x(), leaves.y()), QPointF(end.center().x(), end.bottom()))
        if from_lane < to_lane:
            x = start.center().x()
            return line(QPointF(x, start.bottom()), QPointF(x, arrives.y()), arrives)
        return line(leaves, arrives)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._steps:
            return
        boxes, current = self._lay_out(), None if theme.in_figure else self._steps[self._current]
        self.boxes, width = {self._steps.index(x): box for x, box in boxes.items()}, next(iter(boxes.values())).width()
        size = min(1.05, max(0.85, width / theme.px(100)))
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for step in sorted(boxes, key=lambda each: each is current):
                color = theme.color("accent") if step is current else theme.color("muted")
                for source in (each for each in step.inputs if each in boxes):
                    arrow(painter, self._path(source, step, boxes), color, 1.2 + (step is current))
            for step, box in boxes.items():
                self._paint_step(painter, step, box, step is current, size)
            if min(box.left() for box in boxes.values()) < 0:
                self._fade(painter, 0, theme.px(48))
            if max(box.right() for box in boxes.values()) > self.width():
                self._fade(painter, self.width(), self.width() - theme.px(48))
            legend(painter, QRectF(self.rect()), with_mask=any(each.kind == "mask" for each in boxes))

    def _fade(self, painter: QPainter, edge: float, inside: float) -> None:
        """More steps lie beyond this edge."""
        fade = QLinearGradient(edge, 0, inside, 0)
        fade.setStops([(0, theme.color("surface")), (1, faded(theme.color("surface"), 0))])
        painter.fillRect(QRectF(min(edge, inside), 0, abs(edge - inside), self.height()), fade)

    def _paint_step(self, painter: QPainter, step: Step, box: QRectF, is_current: bool, size: float) -> None:
        is_change, text = step.kind.startswith(("edit", "intervention")), theme.px(17 * size)
        edge = theme.color("accent") if is_current else theme.series(1) if is_change else theme.color("border")
        fill = theme.color("tint" if is_current else "window")
        outline(painter, box, edge, 1 + 1.5 * (is_current or is_change), fill, theme.px(6))
        font, title = theme.font(size), self._title(step)
        font.setBold(is_current)
        painter.setFont(font)
        fits = painter.fontMetrics().horizontalAdvance(title) < box.width() - 4
        picture = box.adjusted(theme.px(5), theme.px(3), -theme.px(5), -text - theme.px(2))
        for words in [title] if fits else title.rsplit(" ", 1):
            write(painter, QRectF(box.left(), picture.top(), box.width(), text), words, size=size, bold=is_current)
            picture.setTop(picture.top() + text)
        picture.setTop(picture.top() + theme.px(2))
        if is_listed(step):
            paint_list(painter, picture, step, size)
        else:
            if step not in self._images:
                self._images[step] = image_of(step.values, keep_peaks=step.axes[1] == "key")
            spare = max(0, picture.height() - theme.px(38) * len(step.rows)) / 2  # one row should look like one
            draw_cells(painter, picture.adjusted(0, spare, 0, -spare), self._images[step])
        shape = " × ".join(map(str, step.values.shape))
        below = QRectF(box.left(), picture.bottom(), box.width(), text)
        write(painter, below, shape, "muted", 0.9 * size)
