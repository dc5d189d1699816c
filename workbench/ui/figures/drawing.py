"""Drawing a picture afresh, under its title, as PNG, SVG or PDF."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QBuffer, QCoreApplication, QEvent, QMarginsF, QPoint, QRect, QRectF, QSize, QSizeF, Qt
from PySide6.QtGui import QFont, QFontMetrics, QImage, QPageSize, QPaintDevice, QPainter, QPdfWriter, QRegion
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QAbstractScrollArea, QGraphicsView, QWidget

from workbench.core.errors import WorkbenchError
from workbench.core.storage import atomic_file
from workbench.ui.figures.picture import Picture
from workbench.ui.theme import theme

FORMATS = ("png", "svg", "pdf")
_LAID_OUT_AT = 800  # a figure of any width looks like a panel this wide, so its text is legible on a slide
_MARGIN, _LEAST_SHRINK, _UNLIMITED = 16, 0.4, 2**24 - 1


@dataclass(frozen=True)
class Style:
    width: int = 1600
    height: int | None = None  # by default 16:9, or what its rows need
    text: float = 1.0  # the relative size of the text
    theme: str = "light"
    title: str | None = None  # by default the picture's own
    subtitle: str | None = None  # by default its model and prompt


class Figure:
    """A widget that has a method `figure_size(width)` is shrunk until that size fits."""

    def __init__(self, picture: Picture, style: Style = Style()) -> None:
        self._picture, self._style = picture, style
        self.title = picture.title if style.title is None else style.title
        self.subtitle = picture.origin.brief if style.subtitle is None else style.subtitle
        self._scale = style.text * style.width / _LAID_OUT_AT
        self._dpi = picture.widget.logicalDpiX()
        with theme.for_figure(style.theme, self._scale):
            self._margin = theme.px(_MARGIN)
            self._top = self._margin + sum(QFontMetrics(font).height() for _, font, _ in self._heading())
            self._top += theme.px(8) * bool(self._heading())
        width, around = style.width - 2 * self._margin, self._top + self._margin
        needed = self._needed(width, self._scale)
        natural = min(style.width, needed.height() + around) if needed else style.width * 9 // 16
        self.size = QSize(style.width, style.height or natural)
        self._room = QSize(width, self.size.height() - around)
        if self._room.height() < 1 or width < 1:
            raise WorkbenchError("The title leaves no room. Make the figure larger, or its text smaller.")
        self._inner_scale, self.is_cut = self._scale, False
        while needed and needed.boundedTo(self._room) != needed and not self.is_cut:
            self._inner_scale *= 0.9
            needed = self._needed(width, self._inner_scale)
            self.is_cut = self._inner_scale < _LEAST_SHRINK * self._scale
        self.subtitle = "Only the start fits. " * self.is_cut + self.subtitle

    def _heading(self) -> list[tuple[str, QFont, str]]:
        bold = theme.font(1.3)
        bold.setBold(True)
        return [each for each in ((self.title, bold, "text"), (self.subtitle, theme.font(0.95), "muted")) if each[0]]

    def _needed(self, width: int, scale: float) -> QSize | None:
        with theme.for_figure(self._style.theme, scale), _subject(self._picture) as widget:
            return widget.figure_size(width) if hasattr(widget, "figure_size") else None

    def _paint(self, device: QPaintDevice) -> None:
        with QPainter(device) as painter:
            with theme.for_figure(self._style.theme, self._scale):
                painter.fillRect(QRect(QPoint(), self.size), theme.color("surface"))
                top = self._margin
                for text, font, color in self._heading():
                    painter.setFont(font)
                    painter.setPen(theme.color(color))
                    metrics = painter.fontMetrics()
                    shown = metrics.elidedText(text, Qt.TextElideMode.ElideRight, self._room.width())
                    painter.drawText(self._margin, top + metrics.ascent(), shown)
                    top += metrics.height()
            painter.translate(self._margin, self._top)
            with _subject(self._picture) as widget, _posed(widget, self._room, self._style.theme, self._inner_scale):
                _render(widget, painter)

    def image(self) -> QImage:
        image = QImage(self.size, QImage.Format.Format_RGB32)
        image.setDotsPerMeterX(round(self._dpi / 0.0254))
        image.setDotsPerMeterY(image.dotsPerMeterX())
        self._paint(image)
        return image

    def data(self, format: str) -> bytes:
        """SVG and PDF keep text as text and lines as lines."""
        buffer = QBuffer()
        buffer.open(QBuffer.OpenModeFlag.WriteOnly)
        if format == "png":
            self.image().save(buffer, "PNG")  # type: ignore[call-overload]
        elif format == "svg":  # through Qt's own generator: pyqtgraph's exporter crashes
            svg = QSvgGenerator()
            svg.setOutputDevice(buffer)
            svg.setSize(self.size)
            svg.setViewBox(QRect(QPoint(), self.size))
            svg.setResolution(self._dpi)
            svg.setTitle(self.title)
            svg.setDescription(self.subtitle)
            self._paint(svg)
        elif format == "pdf":
            pdf = QPdfWriter(buffer)
            pdf.setResolution(self._dpi)
            exactly = QPageSize.SizeMatchPolicy.ExactMatch
            pdf.setPageSize(QPageSize(QSizeF(self.size) / self._dpi, QPageSize.Unit.Inch, "", exactly))
            pdf.setPageMargins(QMarginsF())
            pdf.setTitle(self.title)
            self._paint(pdf)
        else:
            raise WorkbenchError(f"A figure's name must end in .png, .svg or .pdf, not .{format}.")
        return bytes(buffer.data().data())

    def save(self, path: Path) -> None:
        data = self.data(path.suffix[1:].lower())
        with atomic_file(path) as scratch:
            scratch.write_bytes(data)


@contextmanager
def _subject(picture: Picture) -> Iterator[QWidget]:
    if not picture.stand_in:
        yield picture.widget
        return
    widget = picture.stand_in()
    widget.setAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
    if isinstance(widget, QAbstractScrollArea):
        widget.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    try:
        widget.show()
        yield widget
    finally:
        widget.hide()
        widget.deleteLater()


@contextmanager
def _posed(widget: QWidget, size: QSize, colors: str, scale: float) -> Iterator[None]:
    """At this size and in this style. It is put back before the screen is next painted."""

    def restyle(geometry: QRect) -> None:
        widget.setGeometry(geometry)
        QCoreApplication.sendEvent(widget, QEvent(QEvent.Type.StyleChange))

    least, most, geometry = widget.minimumSize(), widget.maximumSize(), QRect(widget.geometry())
    widget.setMinimumSize(0, 0)
    widget.setMaximumSize(_UNLIMITED, _UNLIMITED)
    try:
        with theme.for_figure(colors, scale):
            restyle(QRect(geometry.topLeft(), size))
            yield
    finally:
        restyle(geometry)
        widget.setMinimumSize(least)
        widget.setMaximumSize(most)


def _render(widget: QWidget, painter: QPainter) -> None:
    if isinstance(widget, QGraphicsView):
        widget.prepare_figure()  # type: ignore[attr-defined]
        QGraphicsView.render(widget, painter, QRectF(widget.rect()))
    else:
        source = widget.viewport() if isinstance(widget, QAbstractScrollArea) else widget
        source.render(painter, QPoint(), QRegion(), QWidget.RenderFlag.DrawChildren)


def draw_cells(painter: QPainter, box: QRectF, image: QImage) -> None:
    """An image whose pixels are cells. For a figure it is enlarged first, or viewers of SVG and PDF blur it."""
    if theme.in_figure:
        image = image.scaled(box.size().toSize().expandedTo(image.size()))
    painter.drawImage(box, image)
