"""A lesson as the teacher writes it."""

import re
from collections.abc import Callable
from itertools import count

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QMenu, QPlainTextEdit, QWidget

from workbench.core.lessons.figures import KeptFigure
from workbench.core.lessons.views import LessonView
from workbench.ui.theme import GAP, SMALL
from workbench.ui.widgets.basics import STRETCH, button, column, exact_text, label, row

_SAVE_AFTER_MS = 600


def _plain(text: str) -> str:
    """On one line, and with nothing that Markdown would read as markup."""
    return re.sub(r'([\\\[\]"*_`<&])', r"\\\1", " ".join(text.split()))


class Editor(QWidget):
    changed = Signal()
    view_wanted = Signal()
    figure_chosen = Signal(object)

    def __init__(self, figure_menu: Callable[[QMenu, Callable], None]) -> None:
        super().__init__()
        self.box = QPlainTextEdit(tabChangesFocus=True)
        self.box.setAccessibleName("The lesson's Markdown")
        about_view = "A link that brings back the window as it is now. Selected words become the link."
        self.view = button("View", about_view, self.view_wanted.emit)
        self.figure = button("Figure", "A picture that is now in the window.", lambda: None)
        self.figure.setMenu(menu := QMenu(self))
        menu.aboutToShow.connect(lambda: figure_menu(menu, self.figure_chosen.emit))
        self.question = button("Question", "A question with a box for its answer.", self._insert_question)
        tools = row(label("Insert", "muted"), self.view, self.figure, self.question, STRETCH, spacing=SMALL)
        self.setLayout(column(tools, self.box, margin=GAP))
        self._pause = QTimer(self, singleShot=True, interval=_SAVE_AFTER_MS)
        self._pause.timeout.connect(self.changed)
        self.box.textChanged.connect(self._pause.start)

    @property
    def text(self) -> str:
        return exact_text(self.box)

    def _insert_block(self, before: str, middle: str = "", after: str = "") -> None:
        """After the cursor's line, with `middle` selected, to be typed over."""
        cursor = self.box.textCursor()
        cursor.movePosition(QTextCursor.MoveOperation.EndOfBlock)
        cursor.insertText(f"\n\n{before}{middle}{after}\n")
        if middle:
            cursor.setPosition(end := cursor.position() - len(after) - 1)
            cursor.setPosition(end - len(middle), QTextCursor.MoveMode.KeepAnchor)
        self.box.setTextCursor(cursor)
        self.box.setFocus()

    def _insert_question(self) -> None:
        self._insert_block("```question\n", "What do you notice?", "\n```")

    def insert_figure(self, file: str, figure: KeptFigure) -> None:
        self._insert_block(f'![{_plain(figure.title)}]({file} "{_plain(figure.caption)}")')

    def insert_view(self, view: LessonView) -> None:
        """The link goes at the cursor, and its block at the end, out of the way."""
        stem, text = re.sub(r"\W+", "-", view.panels[0].lower()), self.text.lower()
        name = next(name for number in count(1) if (name := f"{stem}-{number}") not in text)
        cursor = self.box.textCursor()
        words = cursor.selectedText() or f"Open {' and '.join(view.panels)}"
        cursor.beginEditBlock()
        cursor.insertText(f"[{_plain(words)}](view:{name})")
        place = cursor.position()
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.insertText(f"\n\n{view.block(name)}")
        cursor.endEditBlock()
        cursor.setPosition(place)
        self.box.setTextCursor(cursor)
        self.box.setFocus()
