"""What a widget tells of itself so that it can become a figure."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from PySide6.QtWidgets import QWidget

from workbench.core.lessons.origin import Origin

Rows = Iterable[Sequence[object]]


@dataclass(frozen=True)
class Picture:
    widget: QWidget
    numbers: Callable[[], Rows]  # what it shows, as a header and rows
    name: Callable[[], str]  # its title, unless its panel has given it an accessible name
    stand_in: Callable[[], QWidget] | None = None  # a new widget to draw in place of one that scrolls

    @property
    def title(self) -> str:
        title = self.widget.accessibleName() or self.name()
        return title[:1].upper() + title[1:]

    @property
    def origin(self) -> Origin:
        """From the nearest page or panel around it that knows."""
        around: QWidget | None = self.widget
        while around and not callable(getattr(around, "origin", None)):
            around = around.parentWidget()
        return around.origin() if around else Origin()  # type: ignore[attr-defined]

    @property
    def is_empty(self) -> bool:
        rows = iter(self.numbers())
        return next(rows, None) is None or next(rows, None) is None


def pictures_in(parent: QWidget) -> list[Picture]:
    """Those on the screen that show something, the largest first."""
    found = [each.picture for each in parent.findChildren(QWidget) if hasattr(each, "picture") and each.isVisible()]
    shown = [each for each in found if isinstance(each, Picture) and not each.is_empty]
    return sorted(shown, key=lambda each: -each.widget.width() * each.widget.height())
