"""Beam search as a lattice: a column for each step, and a line from each beam to the one that it grew from."""

from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from workbench.core.sampling.options import Beam
from workbench.ui.figures.export import offer_figure
from workbench.ui.theme import faded, theme

_COLUMN, _BOX, _ROW = 124, 104, 26


class BeamView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[list[Beam]] = []
        self.setToolTip("Each box is a beam's newest token and its log-probability so far. The best text is coloured.")
        offer_figure(self, self._numbers, "Beam search: each beam's newest token and log-probability", self._copy)

    def _copy(self) -> "BeamView":
        copy = BeamView()
        copy.steps = self.steps
        return copy

    def _numbers(self) -> list[tuple[object, ...]]:
        rows = [
            (step, place, x.parent, x.label, x.log_probability, x.finished)
            for step, beams in enumerate(self.steps)
            for place, x in enumerate(beams)
        ]
        return [("step", "beam", "parent", "token", "log-probability", "finished"), *rows]

    def figure_size(self, width: int) -> QSize:
        return QSize(theme.px(_COLUMN) * len(self.steps), theme.px(_ROW) * max(map(len, self.steps), default=1))

    def clear(self) -> None:
        self.steps = []
        self.setMinimumSize(0, 0)
        self.update()

    def add(self, beams: list[Beam]) -> None:
        self.steps.append(beams)
        self.setMinimumSize(theme.px(_COLUMN) * len(self.steps), max(self.minimumHeight(), theme.px(_ROW) * len(beams)))
        self.update()

    def best_path(self) -> set[tuple[int, int]]:
        """(step, place) along the best finished text, or the leading beam while there is none."""
        ends = [
            (beam.finished, beam.log_probability / (step + 1), step, place)
            for step, beams in enumerate(self.steps)
            for place, beam in enumerate(beams)
            if beam.finished or step == len(self.steps) - 1
        ]
        *_, last, place = max(ends, default=(False, 0.0, -1, 0))
        path = set()
        for step in range(last, -1, -1):
            path.add((step, place))
            place = self.steps[step][place].parent
        return path

    def _box(self, step: int, place: int) -> QRectF:
        return QRectF(step * theme.px(_COLUMN), place * theme.px(_ROW) + 1, theme.px(_BOX), theme.px(_ROW) - 4)

    def paintEvent(self, event: QPaintEvent) -> None:
        best, width, pad = self.best_path(), theme.px(_COLUMN), theme.px(5)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(theme.font(0.9))
            if not self.steps:
                painter.setPen(theme.color("muted"))
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "Set Beams above 1, under More settings.")
            for step in range(len(self.steps))[event.rect().left() // width : event.rect().right() // width + 2]:
                for place, beam in enumerate(self.steps[step]):
                    box, is_best = self._box(step, place), (step, place) in best
                    if step:
                        parent = self._box(step - 1, beam.parent)
                        painter.setPen(
                            QPen(theme.color("accent" if is_best else "muted"), theme.px(2 if is_best else 1))
                        )
                        painter.drawLine(
                            QPointF(parent.right(), parent.center().y()), QPointF(box.left(), box.center().y())
                        )
                    painter.setPen(theme.color("muted") if beam.finished else Qt.PenStyle.NoPen)
                    painter.setBrush(faded(theme.color("accent"), 0.35) if is_best else theme.color("window"))
                    painter.drawRoundedRect(box, 4, 4)
                    inside, centred = box.adjusted(pad, 0, -pad, 0), Qt.AlignmentFlag.AlignVCenter
                    painter.setPen(theme.color("text"))
                    painter.drawText(
                        inside,
                        centred,
                        painter.fontMetrics().elidedText(beam.label, Qt.TextElideMode.ElideRight, theme.px(62)),
                    )
                    painter.setPen(theme.color("muted"))
                    painter.drawText(inside, centred | Qt.AlignmentFlag.AlignRight, f"{beam.log_probability:.1f}")
