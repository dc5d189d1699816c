"""A lesson as the student reads and answers it."""

from collections.abc import Callable

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QMenu, QScrollArea, QWidget

from workbench.core.errors import WorkbenchError, explain
from workbench.core.lessons.lesson import Answer, Lesson
from workbench.core.lessons.page import Image, Prose, Question
from workbench.ui.lessons.parts import FittedImage, ProseLabel, QuestionCard
from workbench.ui.theme import PAD
from workbench.ui.widgets.basics import STRETCH, column, hint, holder


class PageView(QScrollArea):
    view_wanted = Signal(str)
    failed = Signal(str)

    def __init__(self, figure_menu: Callable[[QMenu, Callable], None]) -> None:
        super().__init__(widgetResizable=True)
        self.setObjectName("bare")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)  # or it changes the width that it needs
        self._figure_menu = figure_menu
        self._lesson: Lesson | None = None
        self.cards: dict[str, QuestionCard] = {}

    def show_lesson(self, lesson: Lesson) -> None:
        answers, orphans = lesson.answers(), lesson.orphans()
        self._lesson, self.cards = lesson, {}
        parts: list[QWidget] = []
        for part in lesson.page.parts:
            if isinstance(part, Question):
                words = [self._widget(lesson, each) for each in part.parts]
                parts.append(self._card(part.key, f"Question {len(self.cards) + 1}", words, answers.get(part.key)))
            else:
                parts.append(self._widget(lesson, part))
        parts += [self._card(key, "No longer in the lesson", [hint(key)], each) for key, each in orphans.items()]
        layout = column(*parts, STRETCH)
        layout.setContentsMargins(PAD, 0, PAD // 2, PAD)
        self.setWidget(holder(layout))

    def _widget(self, lesson: Lesson, part: Prose | Image) -> QWidget:
        if isinstance(part, Prose):
            label = ProseLabel(part)
            label.view_wanted.connect(self.view_wanted)
            return label
        if path := lesson.assets.get(part.file):
            return FittedImage(path.read_bytes(), f"{part.title}. {part.caption}")
        return hint(f"The picture {part.file[:80]} is left out.")

    def _card(self, key: str, title: str, words: list[QWidget], answer: Answer | None) -> QuestionCard:
        card = self.cards[key] = QuestionCard(title, words, answer or Answer(), self._figure_menu)
        card.changed.connect(self.save)
        return card

    def save(self) -> bool:
        """False if an answer could not be written. It then stays in its box."""
        try:
            for key, card in self.cards.items():
                if self._lesson and card.is_unsaved:
                    self._lesson.answer(key, card.answer)
                    card.mark_saved()
        except (WorkbenchError, OSError) as error:
            self.failed.emit(f"Your answer is not saved. {explain(error)}")
            return False
        return True
