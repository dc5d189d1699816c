"""A table of passages, each with its tokens shaded, lined up at the token that triggers."""

from typing import Any

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QFont, QFontMetricsF, QPainter
from PySide6.QtWidgets import QStyledItemDelegate

from workbench.core.inspection.views import Trigger
from workbench.ui.theme import faded, theme
from workbench.ui.widgets.basics import Shown
from workbench.ui.widgets.table import Index, Table

_TRIGGER_AT = 0.7  # of the width
_FIGURE_LEAD_IN = 56  # characters


class _Shaded(QStyledItemDelegate):
    def __init__(self, table: "PassageTable") -> None:
        super().__init__(table)
        self._table = table

    def initStyleOption(self, option: Any, index: Index) -> None:
        super().initStyleOption(option, index)
        option.text = ""

    def paint(self, painter: QPainter, option: Any, index: Index) -> None:
        super().paint(painter, option, index)
        trigger, cell, plain = self._table.triggers[index.row()], QRectF(option.rect), theme.font()
        bold = QFont(plain)
        bold.setBold(True)
        fonts = [bold if n == trigger.at else plain for n in range(len(trigger.tokens))]
        widths = [QFontMetricsF(font).horizontalAdvance(x) for font, x in zip(fonts, trigger.tokens, strict=True)]
        left = cell.left() + _TRIGGER_AT * cell.width() - sum(widths[: trigger.at])
        painter.save()
        painter.setClipRect(cell)
        for text, value, font, width in zip(trigger.tokens, trigger.coefficients, fonts, widths, strict=True):
            box = QRectF(left, cell.top() + 2, width, cell.height() - 4)
            painter.fillRect(box, faded(theme.color("accent"), 0.6 * min(1, max(0, value / self._table.peak))))
            painter.setFont(font)
            painter.setPen(theme.color("text"))
            painter.drawText(box, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextDontClip, text)
            left += width
        painter.restore()


class PassageTable(Table):
    def __init__(self) -> None:
        super().__init__({"Band": 62, "Fires": 44, "Passage": 0})
        self.triggers: list[Trigger] = []
        self.peak = 1.0
        self.setItemDelegateForColumn(2, _Shaded(self))

    def figure_row(self, place: int) -> list[str]:
        """With only as much before the trigger as leaves it in view."""
        x = self.triggers[place]
        before = "…" * (len(x.before) > _FIGURE_LEAD_IN) + x.before[-_FIGURE_LEAD_IN:]
        return [*super().figure_row(place)[:2], f"{before}[{x.token}]{x.after}"]

    def set_triggers(self, banded: list[tuple[str, Trigger]]) -> None:
        self.triggers = [trigger for _, trigger in banded]
        self.peak = max((each.coefficient for each in self.triggers), default=0) or 1.0
        self.set_rows([(band, Shown(x.coefficient, ".3g"), f"{x.before}[{x.token}]{x.after}") for band, x in banded])
