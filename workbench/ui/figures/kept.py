"""Pictures as an answer or a workspace keeps them."""

from typing import Any

import msgspec
from PySide6.QtWidgets import QWidget

from workbench.core.lessons.figures import KeptFigure
from workbench.ui.figures.drawing import Figure, Style
from workbench.ui.figures.picture import Picture, pictures_in

_STYLE, _MOST = Style(width=1200), 6


def kept_figure(picture: Picture) -> KeptFigure:
    return KeptFigure(picture.title, picture.origin, Figure(picture, _STYLE).data("png"))


def figures_on_screen(parent: QWidget) -> list[dict[str, Any]]:
    """The largest, as JSON values."""
    return [msgspec.to_builtins(kept_figure(each)) for each in pictures_in(parent)[:_MOST]]
