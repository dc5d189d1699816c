"""The dock itself: which lesson is open, and whether it is being read or written."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QDockWidget, QMenu, QStackedWidget, QWidget

from workbench.core.errors import WorkbenchError, explain
from workbench.core.lessons import library, materials
from workbench.core.lessons.figures import KeptFigure
from workbench.core.lessons.lesson import Lesson
from workbench.core.lessons.views import LessonView
from workbench.ui.figures.kept import kept_figure
from workbench.ui.figures.picture import Picture, pictures_in
from workbench.ui.lessons.editor import Editor
from workbench.ui.lessons.links import Links
from workbench.ui.lessons.page_view import PageView
from workbench.ui.theme import GAP, SMALL, theme
from workbench.ui.widgets.basics import STRETCH, ErrorBanner, button, column, holder, row

if TYPE_CHECKING:
    from workbench.ui.window import Window

_WIDTH, _SHOWN_PROBLEMS = 330, 4
_NEW = "# A new lesson\n\nWrite here, in Markdown. Set the window up as students should see it, and insert a view.\n"


class LessonDock(QDockWidget):
    def __init__(self, window: Window, menu: QMenu) -> None:
        super().__init__("Lesson", window)
        self.setObjectName("Lesson")
        self.setFeatures(QDockWidget.DockWidgetFeature.NoDockWidgetFeatures)
        self.setTitleBarWidget(QWidget())
        self._window, self._state = window, window.state
        self.lesson: Lesson | None = None
        self.links, self.error = Links(window), ErrorBanner()
        self.page, self.editor = PageView(self._list_figures), Editor(self._list_figures)
        self._modes = QStackedWidget()
        for each in (self.page, self.editor):
            self._modes.addWidget(each)
        lessons = button("Lessons", "Open another lesson, or hand this one out or in.", lambda: None, "quiet")
        lessons.setMenu(menu)
        self.edit = button("Edit", "Switch between reading the lesson and writing it.", self._toggle, "quiet")
        close = button("Close", "Put the lesson away. Your answers are kept.", self.put_away, "quiet")
        tools = row(lessons, STRETCH, self.edit, close, margin=SMALL, spacing=SMALL)
        around = column(holder(column(tools, self.error, (self._modes, 1), spacing=0, margin=1), "card"))
        around.setContentsMargins(0, 0, GAP, 0)
        self.setWidget(holder(around))
        self.setMinimumWidth(theme.px(260))
        window.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self)
        self.hide()
        self.page.view_wanted.connect(self.follow)
        self.page.failed.connect(self.error.tell)
        self.editor.changed.connect(self.save)
        self.editor.view_wanted.connect(self._insert_view)
        self.editor.figure_chosen.connect(self._insert_figure)

    @property
    def is_editing(self) -> bool:
        return self._modes.currentWidget() is self.editor

    def _tried(self, action: Callable[[], object]) -> bool:
        try:
            action()
        except (WorkbenchError, OSError) as error:
            self.error.tell(explain(error) or "")
            return False
        return True

    def save(self) -> bool:
        """Write what was typed in the last moment. False if that fails, and then nothing may replace it."""
        if self.is_editing and self.lesson and self.editor.text != self.lesson.text:
            return self._tried(self._rewrite)
        return self.page.save()

    def _rewrite(self) -> None:
        self.lesson = library.rewrite_lesson(self.lesson, self.editor.text)

    def open(self, source: str | Path) -> None:
        state = self._state
        state.opening.emit()
        work = partial(library.open_lesson, source)
        state.bridge.submit(
            "open lesson", work, self.show_lesson, state.failed.emit, on_event=state.tell, worker="text"
        )

    def new(self) -> None:
        if self.save():
            self.show_lesson(Lesson(Path("new.md"), _NEW))  # it reaches the disk with its first change
            self._toggle()

    def show_lesson(self, lesson: Lesson) -> None:
        if not self.save():
            return
        if self.isHidden():
            self.show()
            self._window.resizeDocks([self], [theme.px(_WIDTH)], Qt.Orientation.Horizontal)
        self._read(lesson)

    def _read(self, lesson: Lesson) -> None:
        if self._tried(lambda: self.page.show_lesson(lesson)):
            self.lesson = lesson
            self._modes.setCurrentWidget(self.page)
            self.edit.setText("Edit")
            more = len(lesson.problems) - _SHOWN_PROBLEMS
            self.error.tell("\n".join(lesson.problems[:_SHOWN_PROBLEMS]) + f"\nAnd {more} more." * (more > 0))
            self.error.setVisible(bool(lesson.problems))

    def put_away(self) -> None:
        if self.save():
            self.lesson = None
            self.hide()

    def _toggle(self) -> None:
        if not (self.save() and self.lesson):
            return
        if self.is_editing:
            if self.lesson.has_answers or self._tried(self._rewrite):
                self._read(self.lesson)
        else:
            self.editor.box.setPlainText(self.lesson.text)
            if not self.lesson.page.views:  # or the end is a view's block, where no link belongs
                self.editor.box.moveCursor(QTextCursor.MoveOperation.End)
            self._modes.setCurrentWidget(self.editor)
            self.edit.setText("Done")
            self.editor.box.setFocus()

    def follow(self, name: str) -> None:
        if self.lesson and name in self.lesson.page.views:
            self.links.follow(self.lesson, self.lesson.page.views[name])
        else:
            self.error.tell(f"No usable view is named {name[:80]}.")

    def _insert_view(self) -> None:
        def insert(view: LessonView) -> None:
            if self.is_editing and self.lesson and self.lesson.folder == folder:
                self.editor.insert_view(view)
                self.save()

        if self._tried(self._rewrite) and self.lesson:  # so that its files go in the teacher's own copy
            folder = self.lesson.folder
            self.links.make(self.lesson, insert)

    def _insert_figure(self, figure: KeptFigure) -> None:
        def insert() -> None:
            self._rewrite()
            assert self.lesson
            self.editor.insert_figure(materials.add_figure(self.lesson, figure), figure)
            self._rewrite()

        self._tried(insert)

    def _list_figures(self, menu: QMenu, take: Callable[[KeptFigure], object]) -> None:
        def choose(picture: Picture) -> None:
            self._tried(lambda: take(kept_figure(picture)))

        menu.clear()
        for picture in pictures_in(self._window.docks) + pictures_in(self._window.header):
            menu.addAction(picture.title.replace("&", "&&"), partial(choose, picture))
        if menu.isEmpty():
            menu.addAction("There is no picture in the window yet").setEnabled(False)
