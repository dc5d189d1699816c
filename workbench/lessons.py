"""The Python API for lessons and reports."""

from collections.abc import Callable
from pathlib import Path

from workbench.core.events import blocking, drain
from workbench.core.lessons import library, materials
from workbench.core.lessons.lesson import Answer, Lesson
from workbench.core.lessons.report import report_of
from workbench.ui.lessons.reports import require_report_name, write_report

__all__ = ["Answer", "Lesson"]

shipped, saved = library.shipped_lessons, library.saved_lessons
read = blocking(library.read_lesson)
own_copy = blocking(library.open_lesson)
pack = blocking(library.pack_lesson)
model = blocking(materials.lesson_model)


def report(source: str | Path, out: str | Path, on_event: Callable[[object], None] | None = None) -> Path:
    """Write a lesson or a workspace as one HTML file or a PDF."""
    require_report_name(Path(out))
    return write_report(drain(report_of(source), on_event), Path(out))
