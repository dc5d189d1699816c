"""Colours, spacing and scale."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from string import Template

from PySide6.QtGui import QColor, QFont, QFontDatabase, QPalette
from PySide6.QtWidgets import QApplication

from workbench.core.storage import resource

SMALL, GAP, PAD = 4, 8, 12  # the spacing scale, in pixels
_SIZES = {"xs": 2, "s": SMALL, "r": 6, "m": GAP, "l": PAD, "xl": 20}
TOKEN_OPACITY = 0.26
_POINTS = 10
_ROLES = {
    "window": ("Window",),
    "surface": ("Base", "Button", "ToolTipBase"),
    "raised": ("AlternateBase",),
    "text": ("WindowText", "Text", "ButtonText", "ToolTipText"),
    "muted": ("PlaceholderText",),
    "accent": ("Highlight", "Link", "Accent"),
    "on_accent": ("HighlightedText",),
}


class Theme:
    """Applying it sends every widget a StyleChange event, on which painted widgets restyle themselves."""

    def __init__(self) -> None:
        self._palettes = tomllib.loads(resource("palettes.toml").read_text(encoding="utf-8"))
        self.name, self.scale = "light", 1.0
        self.in_figure = False  # a figure is being drawn, so nothing is marked as selected

    @property
    def look(self) -> tuple[str, float, bool]:
        return self.name, self.scale, self.in_figure

    @contextmanager
    def for_figure(self, name: str, scale: float) -> Iterator[None]:
        """Other colours and sizes for what is painted meanwhile. The window itself is not restyled."""
        before, (self.name, self.scale, self.in_figure) = self.look, (name, scale, True)
        try:
            yield
        finally:
            self.name, self.scale, self.in_figure = before

    def color(self, name: str) -> QColor:
        return QColor(self._palettes[self.name][name])

    def series(self, index: int, opacity: float = 1.0) -> QColor:
        colors = self._palettes[self.name]["series"]
        return faded(QColor(colors[index % len(colors)]), opacity)

    def font(self, relative_size: float = 1.0, fixed: bool = False) -> QFont:
        kind = QFontDatabase.SystemFont
        font = QFontDatabase.systemFont(kind.FixedFont if fixed else kind.GeneralFont)
        font.setPointSizeF(_POINTS * self.scale * relative_size)
        return font

    def px(self, pixels: float) -> int:
        return round(pixels * self.scale)

    def apply(self, name: str, scale: float) -> None:
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.setStyleSheet("")  # replacing one sheet by another restyles each widget once for each ancestor
        self.name, self.scale = name, min(2.5, max(0.7, scale))
        palette = QPalette(self.color("surface"), self.color("window"))
        for color, roles in _ROLES.items():
            for role in roles:
                palette.setColor(QPalette.ColorRole[role], self.color(color))
        values = {key: self.px(size) for key, size in _SIZES.items()} | self._palettes[name]
        values |= {
            name: self.font(size).pointSize() for name, size in (("title", 1.5), ("large", 1.15), ("small", 0.8))
        }
        sheet = Template(resource("style.qss").read_text(encoding="utf-8"))
        rules = sheet.substitute(values, images=resource(".").as_posix())
        application.setPalette(palette)
        application.setFont(self.font())
        application.setStyleSheet(f"* {{ font-size: {self.font().pointSizeF():.1f}pt; }}\n{rules}")


def faded(color: QColor, opacity: float) -> QColor:
    color.setAlphaF(min(1.0, max(0.0, opacity)))
    return color


theme = Theme()
