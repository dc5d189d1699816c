"""Labelled horizontal bars, for probabilities and other small rankings."""

from collections.abc import Callable, Collection, Iterable

from PySide6.QtCore import QRectF, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from workbench.core.sampling.options import Candidate
from workbench.ui.figures.export import offer_figure
from workbench.ui.theme import faded, theme
from workbench.ui.widgets.basics import percent

_CENTRED = Qt.AlignmentFlag.AlignVCenter
_IN_A_FIGURE = 12


class Bars(QWidget):
    """Shows as many bars as fit. A full bar stands for `full`, or with None, for the largest value."""

    chosen = Signal(int)  # by a click, or by its number on the keyboard

    def __init__(self, text: Callable[[float], str] = percent, full: float | None = 1.0) -> None:
        super().__init__()
        self.values: list[tuple[str, float]] = []
        self._text, self._full = text, full
        self._marked: str | None = None
        self.greyed: Collection[int] = ()
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        offer_figure(self, lambda: [("", "value"), *self.values], "The largest values")

    def set_values(
        self, values: Iterable[tuple[str, float]], marked: str | None = None, greyed: Collection[int] = ()
    ) -> None:
        self.values, self._marked, self.greyed = list(values), marked, greyed
        self.update()

    def set_candidates(self, candidates: Iterable[Candidate], marked: str | None = None) -> None:
        self.set_values(((each.label, each.probability) for each in candidates), marked)

    def minimumSizeHint(self) -> QSize:
        return QSize(theme.px(130), 3 * theme.px(24))

    def figure_size(self, width: int) -> QSize:
        return QSize(width, theme.px(24) * min(_IN_A_FIGURE, len(self.values)))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        place = int(event.position().y()) // theme.px(24)
        if event.button() == Qt.MouseButton.LeftButton and place < min(len(self.values), self.height() // theme.px(24)):
            self.chosen.emit(place)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if 0 <= (place := event.key() - Qt.Key.Key_1) < min(9, len(self.values)):
            self.chosen.emit(place)
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        pitch, pad = theme.px(24), theme.px(6)
        full = self._full or max((abs(value) for _, value in self.values), default=0) or 1
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for place, (name, value) in enumerate(self.values[: self.height() // pitch]):
                track = QRectF(0, place * pitch, self.width(), pitch - 3)
                color = theme.color("accent") if value >= 0 else theme.series(1)
                color = theme.color("muted") if place in self.greyed else color
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(theme.color("window"))
                painter.drawRoundedRect(track, 4, 4)
                painter.setBrush(faded(color, 0.5 if name == self._marked else 0.3))
                painter.drawRoundedRect(track.adjusted(0, 0, (abs(value) / full - 1) * self.width(), 0), 4, 4)
                font = theme.font()
                font.setBold(name == self._marked)
                painter.setFont(font)
                painter.setPen(theme.color("muted" if place in self.greyed else "text"))
                inside, number = track.adjusted(pad, 0, -pad, 0), self._text(value)
                room = int(inside.width()) - painter.fontMetrics().horizontalAdvance(number) - pad
                painter.drawText(
                    inside,
                    _CENTRED,
                    painter.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, room),
                )
                painter.drawText(inside, _CENTRED | Qt.AlignmentFlag.AlignRight, number)
