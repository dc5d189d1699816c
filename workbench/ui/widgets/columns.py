"""A panel's cards, side by side."""

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QSplitter, QWidget

from workbench.ui.theme import GAP, theme
from workbench.ui.widgets.basics import Item, column

_NARROW = 860


def _splitter(splitter: QSplitter) -> QSplitter:
    splitter.setHandleWidth(GAP)
    splitter.setChildrenCollapsible(False)
    return splitter


class Columns(QSplitter):
    """Resizable cards, each with its share. Short of room, the others stack up beside the widest."""

    def __init__(self, *cards: tuple[QWidget, int]) -> None:
        super().__init__()
        _splitter(self)
        self._cards, self._main = cards, max(cards, key=lambda card: card[1])[0]
        self._stack = _splitter(QSplitter(Qt.Orientation.Vertical))
        self._narrow = False
        self._arrange()

    def minimumSizeHint(self) -> QSize:
        side = max(card.minimumSizeHint().width() for card, _ in self._cards if card is not self._main)
        return QSize(side + GAP + self._main.minimumSizeHint().width(), super().minimumSizeHint().height())

    def resizeEvent(self, event: QResizeEvent) -> None:
        if (narrow := self.width() < theme.px(_NARROW)) != self._narrow:
            self._narrow = narrow
            # Not at once: it deletes splitter handles, and Qt may be restyling every widget from a list.
            QTimer.singleShot(0, self, self._arrange)
        super().resizeEvent(event)

    def _arrange(self) -> None:
        self.addWidget(self._stack)
        for card, _ in self._cards:
            (self._stack if self._narrow and card is not self._main else self).addWidget(card)
        self._stack.setVisible(self._narrow)
        self._stack.setSizes([1000] * self._stack.count())
        self.setSizes([3500, 6500] if self._narrow else [0, *(share * 100 for _, share in self._cards)])


class Fitted(QWidget):
    """A panel's body that fits the window. Wrapped text would make it as tall as every plot would like to be."""

    def __init__(self, *items: Item) -> None:
        super().__init__()
        self.setLayout(column(*items))

    def heightForWidth(self, width: int) -> int:
        return -1
