"""The widgets of a lesson's page: prose with its terms explained, pictures, and questions."""

from collections.abc import Callable
from dataclasses import replace
from html import escape

from PySide6.QtCore import QEvent, QSize, Qt, QTimer, QUrl, Signal
from PySide6.QtGui import QCursor, QDesktopServices, QPainter, QPaintEvent, QPixmap
from PySide6.QtWidgets import QFrame, QLabel, QMenu, QPlainTextEdit, QSizePolicy, QToolTip, QWidget

from workbench.core.glossary import Term, find_terms, term_named
from workbench.core.lessons.figures import KeptFigure
from workbench.core.lessons.lesson import Answer
from workbench.core.lessons.page import VIEW_LINK, Prose
from workbench.ui.theme import GAP, SMALL, theme
from workbench.ui.widgets.basics import STRETCH, button, column, exact_text, heading, holder, row

_TERM_LINK, _SAVE_AFTER_MS = "term:", 400
_STYLE = """<style>
p, li {{ line-height: 120%; }} li {{ margin-bottom: 4px; }} ol, ul {{ margin-left: -16px; }}
h1 {{ font-size: x-large; }} h2 {{ font-size: large; margin-bottom: 0; }} pre {{ white-space: pre-wrap; }}
code {{ background-color: {raised}; }} td, th {{ padding-right: 10px; }}
a {{ color: {accent}; font-weight: 600; text-decoration: none; }}
a.term {{ color: {text}; font-weight: normal; text-decoration: underline; text-decoration-color: {muted}; }}
</style>"""


def tip(text: str) -> str:
    """As rich text a tooltip wraps."""
    return f"<p>{escape(text)}</p>"


class ProseLabel(QLabel):
    view_wanted = Signal(str)

    def __init__(self, prose: Prose) -> None:
        super().__init__(textFormat=Qt.TextFormat.RichText, wordWrap=True)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextBrowserInteraction)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)  # a long word widens nothing
        self._explained: set[Term] = set()
        self._html = prose.html(self._with_terms)
        self._restyle()
        self.linkActivated.connect(self._follow)
        self.linkHovered.connect(self._explain)

    def _with_terms(self, text: str) -> str:
        """Each term is underlined where it first appears."""
        html, done = "", 0
        for start, end, term in find_terms(text):
            if term not in self._explained:
                self._explained.add(term)
                link = f'<a class="term" href="{_TERM_LINK}{escape(term.name)}">{escape(text[start:end])}</a>'
                html, done = html + escape(text[done:start]) + link, end
        return html + escape(text[done:])

    def _restyle(self) -> None:
        colors = {name: theme.color(name).name() for name in ("raised", "accent", "text", "muted")}
        self.setText(_STYLE.format(**colors) + self._html)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and self.text():
            self._restyle()
        super().changeEvent(event)

    def _explain(self, link: str) -> None:
        term = term_named(link.removeprefix(_TERM_LINK)) if link.startswith(_TERM_LINK) else None
        about = term.sentence if term else "Show this in the window." if link.startswith(VIEW_LINK) else link
        QToolTip.showText(QCursor.pos(), about and tip(about), self)

    def _follow(self, link: str) -> None:
        if link.startswith(VIEW_LINK):
            self.view_wanted.emit(link.removeprefix(VIEW_LINK))
        elif link.startswith(_TERM_LINK):
            self._explain(link)
        else:  # the page lets only web addresses through
            QDesktopServices.openUrl(QUrl(link))


class FittedImage(QWidget):
    """As wide as the dock, and no larger than it is."""

    def __init__(self, data: bytes, about: str) -> None:
        super().__init__()
        self.pixmap = QPixmap()
        self.pixmap.loadFromData(data)
        self.setToolTip(tip(about))
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        policy.setHeightForWidth(True)
        self.setSizePolicy(policy)

    def heightForWidth(self, width: int) -> int:
        if self.pixmap.isNull():
            return theme.px(24)
        return self.pixmap.height() * min(width, self.pixmap.width()) // self.pixmap.width()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            if self.pixmap.isNull():
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, "This picture is damaged.")
                return
            ratio, fit = self.devicePixelRatioF(), Qt.AspectRatioMode.KeepAspectRatio
            size = QSize(self.width(), self.heightForWidth(self.width())) * ratio
            shown = self.pixmap.scaled(size, fit, Qt.TransformationMode.SmoothTransformation)
            shown.setDevicePixelRatio(ratio)
            painter.drawPixmap(0, 0, shown)


class QuestionCard(QFrame):
    changed = Signal()

    def __init__(
        self, title: str, words: list[QWidget], answer: Answer, figure_menu: Callable[[QMenu, Callable], None]
    ) -> None:
        super().__init__()
        self.setObjectName("question")
        self.answer, self._stored = answer, answer
        self.box = QPlainTextEdit(answer.text, placeholderText="Your answer", tabChangesFocus=True)
        self.box.setAccessibleName(f"Answer to {title}")
        self.box.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.box.setFixedHeight(theme.px(84))
        self.pin = button("Pin a figure", "Add a picture that is now in the window to your answer.", lambda: 0, "quiet")
        self.pin.setMenu(menu := QMenu(self))
        menu.aboutToShow.connect(lambda: figure_menu(menu, self.add_figure))
        self._figures = column(spacing=SMALL)
        below = column(self.box, self._figures, row(self.pin, STRETCH), spacing=SMALL)
        self.setLayout(column(heading(title), *words, below, margin=GAP, spacing=SMALL))
        self._pause = QTimer(self, singleShot=True, interval=_SAVE_AFTER_MS)
        self._pause.timeout.connect(self.changed)
        self.box.textChanged.connect(self._typed)
        self._show_figures()

    @property
    def is_unsaved(self) -> bool:
        return self.answer != self._stored

    def mark_saved(self) -> None:
        self._stored = self.answer

    def _typed(self) -> None:
        self.answer = replace(self.answer, text=exact_text(self.box))
        self._pause.start()

    def add_figure(self, figure: KeptFigure) -> None:
        self._set_figures([*self.answer.figures, figure])

    def _set_figures(self, figures: list[KeptFigure]) -> None:
        self.answer = replace(self.answer, figures=figures)
        self._show_figures()
        self.changed.emit()

    def _show_figures(self) -> None:
        while item := self._figures.takeAt(0):
            item.widget().deleteLater()  # type: ignore[union-attr]
        for figure in self.answer.figures:

            def remove(figure: KeptFigure = figure) -> None:
                self._set_figures([each for each in self.answer.figures if each is not figure])

            drop = button("Remove", "Take this figure out of your answer.", remove, "quiet")
            image = FittedImage(figure.png, f"{figure.title}. {figure.caption}")
            self._figures.addWidget(holder(column(image, row(STRETCH, drop), spacing=0)))
