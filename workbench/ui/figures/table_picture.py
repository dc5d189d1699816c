"""A table as a figure."""

from collections.abc import Sequence

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QFontMetrics, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from workbench.ui.theme import theme

MARK_COLORS = {"✓": "good", "✗": "bad"}
_LINE, _GAP = 24, 14


class TablePicture(QWidget):
    def __init__(self, rows: Sequence[Sequence[str]], lead_in: int | None = None) -> None:
        """The first row is the header. Text in the column `lead_in` is cut at its start."""
        super().__init__()
        self._rows, self._lead_in = rows, lead_in

    def _widths(self, room: int) -> list[int]:
        """Each as wide as its text, as far as they fit. The widest give way first."""
        metrics = QFontMetrics(theme.font())
        wanted = [max(map(metrics.horizontalAdvance, each)) + theme.px(_GAP) for each in zip(*self._rows, strict=True)]
        widths = list(wanted)
        for done, place in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
            widths[place] = min(wanted[place], room // (len(wanted) - done))
            room -= widths[place]
        return [each + room // len(widths) for each in widths]

    def figure_size(self, width: int) -> QSize:
        return QSize(width, theme.px(_LINE) * len(self._rows))

    def paintEvent(self, event: QPaintEvent) -> None:
        line, widths = theme.px(_LINE), self._widths(self.width())
        with QPainter(self) as painter:
            painter.setFont(theme.font())
            for number, cells in enumerate(self._rows[: self.height() // line]):
                painter.fillRect(0, (number + 1) * line - 1, self.width(), 1, theme.color("border"))
                for place, text in enumerate(cells):
                    box = QRect(sum(widths[:place]), number * line, widths[place] - theme.px(_GAP) // 2, line)
                    painter.setPen(theme.color(MARK_COLORS.get(text[:1], "text") if number else "muted"))
                    cut = Qt.TextElideMode.ElideLeft if place == self._lead_in else Qt.TextElideMode.ElideRight
                    shown = painter.fontMetrics().elidedText(text, cut, box.width())
                    painter.drawText(box, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, shown)
