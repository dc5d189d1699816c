"""Steps whose few numbers belong to tokens, and read better as a list with bars than as colours."""

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from workbench.core.walkthrough.operations import number
from workbench.core.walkthrough.steps import Step
from workbench.ui.panels.walkthrough.painting import Align, write
from workbench.ui.theme import faded, theme
from workbench.ui.widgets.basics import percent

_ROW = 19  # pixels


def is_listed(step: Step) -> bool:
    return step.kind == "tokens" or step.axes[1] == "candidate"


def _entries(step: Step) -> list[tuple[str, str, float]]:
    """Each token, its number as it is shown, and the length of its bar from 0 to 1."""
    if step.kind == "tokens":
        return [(name, f"{value:.0f}", 0) for name, value in zip(step.rows, step.values[:, 0], strict=True)]
    bars = values = step.values[-1]
    texts = [" → ".join(map(percent, column)) for column in step.values.T.tolist()]  # with a row for each model
    if step.kind == "logits":  # only their differences matter
        texts = [f"{value:z.1f}".replace("-", "−") for value in values.tolist()]
        bars = 0.05 + 0.95 * (values - values.min()) / (np.ptp(values) or 1)
    elif step.kind == "loss":
        texts = [f"{number(values[0])} nats"]
    return list(zip(step.columns, texts, bars.tolist(), strict=True))


def paint_list(painter: QPainter, room: QRectF, step: Step, size: float) -> None:
    entries, height = _entries(step), _ROW * size * theme.scale
    if len(entries) == 1:
        name, text, _ = entries[0]
        write(painter, room.translated(0, -height), name, size=1.1 * size)
        write(painter, room.translated(0, height / 2), text, size=1.7 * size, bold=True)
        return
    if len(entries) > (fitting := max(2, int(room.height() // height))):
        more = [("…", "", 0.0)]
        entries = more + entries[1 - fitting :] if step.kind == "tokens" else entries[: fitting - 1] + more
    height = min(2 * height, room.height() / len(entries))  # so that tokens stand beside their rows in the next box
    for n, (name, text, bar) in enumerate(entries):
        row = QRectF(room.left(), room.center().y() + (n - len(entries) / 2) * height, room.width(), height - 1)
        painter.fillRect(row.adjusted(0, 0, (bar - 1) * row.width(), 0), faded(theme.color("accent"), 0.35))
        row, is_named = row.adjusted(2, 0, -2, 0), name == step.facts.get("token")  # the drawn or the right one
        write(painter, row, text, size=0.95 * size, bold=is_named, align=Align.AlignRight)
        rest = row.adjusted(0, 0, -painter.fontMetrics().horizontalAdvance(text) - 2, 0)
        write(painter, rest, name, size=0.95 * size, bold=is_named, align=Align.AlignLeft)
