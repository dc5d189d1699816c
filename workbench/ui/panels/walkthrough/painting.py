"""What the three pictures share: matrices as images, text and arrows."""

from collections.abc import Iterator

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPainterPath, QPen, QPolygonF

from workbench.core.inspection.views import Floats
from workbench.core.walkthrough.steps import Step
from workbench.ui.theme import theme

Align = Qt.AlignmentFlag
LEGEND = 18  # its height in pixels
_MOST_ROWS, _MOST_COLUMNS, _MOST_PEAKS = 128, 512, 64


def table_of(step: Step | None) -> Iterator[list[object]]:
    if step:
        yield [step.title, *(step.columns or range(step.values.shape[1]))]
        yield from ([name, *values.tolist()] for name, values in zip(step.rows, step.values, strict=True))


def usual_top(values: Floats) -> float:
    """The number that gets the full colour. A few channels can be a hundred times the rest."""
    sizes = np.abs(values[:: 1 + len(values) // _MOST_ROWS, :: 1 + values[:_MOST_ROWS].size // 8192])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.97) if sizes.size > 200 else sizes.max(initial=0)) or 1.0


def shades(values: Floats, top: float) -> np.ndarray:
    """RGB [rows, columns, 3]: blue above zero, orange below, and grey where masked."""
    zero, above, below, masked = (
        np.array(each.getRgb()[:3], np.float32)  # type: ignore[index]
        for each in (theme.color("surface"), theme.color("accent"), theme.series(1), theme.color("border"))
    )
    share = (np.nan_to_num(values / top, posinf=0, neginf=0).clip(-1, 1) * 0.8)[..., None]
    colors = zero + np.abs(share) * (np.where(share > 0, above, below) - zero)
    return np.where(np.isinf(values)[..., None], masked, colors).astype(np.uint8)


def image_of(values: Floats, keep_peaks: bool = False) -> QImage:
    """A large matrix is thinned out. That would lose attention's few large shares, so each square keeps its largest."""
    rows, columns = values.shape
    if keep_peaks:
        starts = np.arange(0, rows, -(-rows // _MOST_PEAKS))
        values = np.maximum.reduceat(np.maximum.reduceat(values, starts, 0), starts, 1)
    else:
        values = values[:: -(-rows // _MOST_ROWS), :: -(-columns // _MOST_COLUMNS)]
    pixels = np.ascontiguousarray(shades(values, usual_top(values)))
    return QImage(pixels.data, pixels.shape[1], len(pixels), pixels.strides[0], QImage.Format.Format_RGB888).copy()


def write(
    painter: QPainter,
    box: QRectF,
    text: str,
    color: str = "text",
    size: float = 1,
    bold: bool = False,
    align: Align = Align.AlignHCenter,
) -> None:
    font = theme.font(size)
    font.setBold(bold)
    painter.setFont(font)
    painter.setPen(theme.color(color))
    shown = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(box.width()))
    painter.drawText(box, align | Align.AlignVCenter | Qt.TextFlag.TextDontClip, shown)


def legend(painter: QPainter, room: QRectF, with_mask: bool = False) -> None:
    """What the colours mean, in the bottom right corner."""
    meanings = {"above zero": 1, "zero": 0, "below zero": -1} | ({"masked": -np.inf} if with_mask else {})
    side, right, top = theme.px(10), room.right(), room.bottom() - theme.px(LEGEND)
    painter.setFont(theme.font(0.85))
    for meaning, value in reversed(meanings.items()):
        width = painter.fontMetrics().horizontalAdvance(meaning) + 2
        write(painter, QRectF(right - width, top, width, theme.px(LEGEND)), meaning, "muted", 0.85)
        swatch = QRectF(right - width - 1.4 * side, top + (theme.px(LEGEND) - side) / 2, side, side)
        outline(
            painter,
            swatch,
            theme.color("border"),
            1,
            QColor(*shades(np.array([[value]], np.float32), 1)[0, 0].tolist()),
        )
        right = swatch.left() - 1.2 * side


def outline(
    painter: QPainter, box: QRectF, color: QColor, width: float = 1, fill: QColor | None = None, radius: float = 0
) -> None:
    painter.setPen(QPen(color, width * theme.scale))
    painter.setBrush(fill or Qt.BrushStyle.NoBrush)
    painter.drawRoundedRect(box, radius, radius)


def arrow(painter: QPainter, path: QPainterPath, color: QColor, width: float = 1.5) -> None:
    painter.setPen(QPen(color, width * theme.scale))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawPath(path)
    tip, back = path.currentPosition(), path.pointAtPercent(path.percentAtLength(max(0.0, path.length() - theme.px(7))))
    across = QPointF(back.y() - tip.y(), tip.x() - back.x()) * 0.5
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(color)
    painter.drawPolygon(QPolygonF([tip, back + across, back - across]))


def line(*points: QPointF) -> QPainterPath:
    path = QPainterPath(points[0])
    for point in points[1:]:
        path.lineTo(point)
    return path
