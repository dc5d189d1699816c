"""The glossary's sentence for whatever the pointer rests on."""

import html
import re

from PySide6.QtCore import QEvent, QObject, QPoint, QRect
from PySide6.QtGui import QGuiApplication, QHelpEvent, QMouseEvent, Qt, QWindow
from PySide6.QtWidgets import (
    QAbstractButton,
    QApplication,
    QComboBox,
    QGraphicsView,
    QHeaderView,
    QLabel,
    QLineEdit,
    QTabBar,
    QToolTip,
    QWidget,
)
from shiboken6 import isValid

from workbench.core.glossary import Term, term_named, terms_of_label

_MOST_TERMS = 4
_USERS_OWN = re.compile(r"“.*”|“.*|\S*[\\_]\S*|\S*/\S*[/.]\w\S*|\S+\.[a-z]\S*", re.S)  # quoted text, and names of files
_LONGEST_LABEL = 600


def _label_at(widget: QWidget, point: QPoint) -> tuple[str, QRect]:
    """The window's own words there, and the area that they cover. Tokens, cells and typed text are never labels."""
    parent = widget.parentWidget()
    if isinstance(widget, QLabel) and widget.textFormat() != Qt.TextFormat.RichText:
        return widget.text(), widget.rect()
    if isinstance(widget, QAbstractButton):
        return widget.text().replace("&", ""), widget.rect()
    if isinstance(widget, QLineEdit):
        return widget.placeholderText(), widget.rect()
    if isinstance(widget, QComboBox) and term_named(widget.currentText()):
        return widget.currentText(), widget.rect()
    if isinstance(widget, QTabBar) and (tab := widget.tabAt(point)) >= 0:
        return widget.tabText(tab), widget.tabRect(tab)
    if isinstance(parent, QHeaderView) and (section := parent.logicalIndexAt(point)) >= 0:
        area = QRect(parent.sectionViewportPosition(section), 0, parent.sectionSize(section), widget.height())
        return parent.model().headerData(section, parent.orientation()) or "", area
    if isinstance(parent, QGraphicsView):
        for axis in (each for each in parent.items(point) if hasattr(each, "labelText")):  # pyqtgraph's
            title = axis.label  # type: ignore[attr-defined]
            if (area := parent.mapFromScene(title.sceneBoundingRect()).boundingRect()).contains(point):
                return title.toPlainText(), area
    return widget.label_at(point) if hasattr(widget, "label_at") else ("", QRect())  # one that paints its labels


def _tooltip(own: str, terms: list[Term]) -> str:
    lines = [own if Qt.mightBeRichText(own) else html.escape(own)] * bool(own)
    lines += [f"<b>{html.escape(term.name)}</b><br>{html.escape(term.sentence)}" for term in terms[:_MOST_TERMS]]
    return "".join(f"<p style='margin: 3px 0'>{line}</p>" for line in lines)


class Hover(QObject):
    """It watches each window's input, and the one widget under the pointer.

    A filter on the whole application would run Python for every event of every object.
    """

    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        self._under_pointer: QWidget | None = None
        application = QGuiApplication.instance()
        assert isinstance(application, QGuiApplication)
        application.focusWindowChanged.connect(self._watch)  # only the active window shows tooltips

    def _watch(self, window: QWindow | None) -> None:
        if window:
            window.installEventFilter(self)

    def _follow(self, widget: QWidget | None) -> None:
        if widget is not self._under_pointer:
            if self._under_pointer and isValid(self._under_pointer):
                self._under_pointer.removeEventFilter(self)
            self._under_pointer = widget
            if widget:
                widget.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QMouseEvent) and isinstance(watched, QWindow):
            if active := QApplication.activeWindow():
                self._follow(active.childAt(active.mapFromGlobal(event.globalPosition().toPoint())))
        elif isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip and isinstance(watched, QWidget):
            label, area = _label_at(watched, event.pos())
            own_words = label if term_named(label) else _USERS_OWN.sub("…", label[:_LONGEST_LABEL])
            if terms := terms_of_label(own_words):
                QToolTip.showText(event.globalPos(), _tooltip(watched.toolTip(), terms), watched, area)
                return True
        return False
