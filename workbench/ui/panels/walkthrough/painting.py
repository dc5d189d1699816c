"""What the three pictures share: matrices as images, text and arrows."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPainterPath, QPen, QPolygonF

from workbench.core.inspection.views import Floats
from workbench.ui.theme import theme

Align = Qt.AlignmentFlag
_MOST_COLUMNS = 512


def usual_top(values: Floats) -> float:
    """The number that gets the full colour. A few channels can be a hundred times the rest."""
    sizes = np.abs(values[:, :: 1 + values.size // 8192])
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


def image_of(values: Floats) -> QImage:
    pixels = np.ascontiguousarray(shades(values[:, :: 1 + (values.shape[1] - 1) // _MOST_COLUMNS], usual_top(values)))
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


def outline(
    painter: QPainter, box: QRectF, color: QColor, width: float = 1, fill: QColor | None = None, radius: float = 0
) -> None:
    painter.setPen(QPen(color, width))
    painter.setBrush(fill or Qt.BrushStyle.NoBrush)
    painter.drawRoundedRect(box, radius, radius)


def arrow(painter: QPainter, path: QPainterPath, color: QColor, width: float = 1.5) -> None:
    painter.setPen(QPen(color, width))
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
