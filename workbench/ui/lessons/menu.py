"""The Lessons menu. The dock and what it needs load when the first lesson opens."""

from functools import cached_property, partial
from pathlib import Path
from time import localtime, strftime
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QFileDialog, QMenu

from workbench.core.workspace import SUFFIX

if TYPE_CHECKING:
    from workbench.core.lessons.lesson import Lesson
    from workbench.ui.lessons.dock import LessonDock
    from workbench.ui.window import Window

_LISTED_COPIES = 30


class LessonMenu(QMenu):
    def __init__(self, window: Window) -> None:
        super().__init__("&Lessons", window)
        self._window, self._state = window, window.state
        self.aboutToShow.connect(self._fill)

    @cached_property
    def dock(self) -> LessonDock:
        from workbench.ui.lessons.dock import LessonDock

        return LessonDock(self._window, self)

    @property
    def lesson(self) -> Lesson | None:
        return self.dock.lesson if "dock" in vars(self) else None

    def save(self) -> bool:
        """Whether all that was typed in the open lesson is on disk."""
        return not self.lesson or self.dock.save()

    def open_first(self) -> None:
        from workbench.core.lessons.library import shipped_lessons

        self.dock.open(next(iter(shipped_lessons())))

    def _fill(self) -> None:
        from workbench.core.lessons import library

        self.clear()
        for number, (name, lesson) in enumerate(library.readable(library.shipped_lessons()).items(), 1):
            self.addAction(f"&{number}  {lesson.title}", partial(self.dock.open, name))
        self.addSeparator()
        yours = self.addMenu("&Yours")
        copies = library.readable(dict(list(library.saved_lessons().items())[:_LISTED_COPIES]))
        for lesson in copies.values():
            changed = strftime("%Y-%m-%d %H:%M", localtime(lesson.folder.stat().st_mtime))
            yours.addAction(f"{lesson.title[:60].replace('&', '&&')}\t{changed}", partial(self.dock.open, lesson.path))
        yours.setEnabled(bool(copies))
        self.addAction("&Open a lesson…", self._ask_file)
        self.addAction("&Write a new lesson", self.dock.new)
        self.addSeparator()
        for text, answers in (("Hand o&ut, without answers…", False), ("Hand &in, with your answers…", True)):
            self.addAction(text, partial(self._ask_where, answers)).setEnabled(bool(self.lesson))

    def _ask_file(self) -> None:
        if path := QFileDialog.getOpenFileName(self._window, "Open a lesson", "", f"Lessons (*.md *{SUFFIX})")[0]:
            self.dock.open(Path(path))

    def _ask_where(self, answers: bool) -> None:
        title, name = ("Hand in", "answers") if answers else ("Hand out", "lesson")
        if path := QFileDialog.getSaveFileName(self._window, title, name + SUFFIX, f"Workspaces (*{SUFFIX})")[0]:
            self.hand_over(path, answers)

    def hand_over(self, path: str | Path, answers: bool) -> None:
        from workbench.core.lessons.library import pack_lesson

        state = self._state
        if self.save() and (lesson := self.lesson):
            work, holds = partial(pack_lesson, lesson, path, answers), "with" if answers else "without"
            state.bridge.submit(
                f"save {path}", work, lambda x: state.notice.emit(f"Saved {x}, {holds} answers"), state.failed.emit
            )
