"""The manual, in a window of its own."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QKeySequence, QShortcut, QTextCursor
from PySide6.QtWidgets import QLineEdit, QListWidget, QWidget

from workbench.ui.help.pages import page_names, read_page
from workbench.ui.help.reader import Reader
from workbench.ui.theme import GAP, theme
from workbench.ui.widgets.basics import button, card, column, label, row

_Keys = QKeySequence.StandardKey


class Manual(QWidget):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, Qt.WindowType.Window)
        self.page = ""
        self._visited: list[tuple[str, int]] = []  # each page that was left, and how far it was scrolled
        self.reader, self.contents, self.outcome = Reader(), QListWidget(), label("", "muted")
        self.contents.addItems([read_page(name).title for name in page_names()])
        self.contents.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.contents.setSpacing(theme.px(2))
        self.contents.setWordWrap(True)
        self.search = QLineEdit(placeholderText="Find in the manual", clearButtonEnabled=True)
        self.search.setToolTip("Enter finds the next place, on this page and then on the others.")
        self.back = button("Back", "The place that you came from.", self._go_back)
        self.back.setShortcut(_Keys.Back)
        text = column(row(self.back, (self.search, 1), self.outcome), (card(self.reader), 1))
        self.setLayout(row((card(self.contents), 1), (text, 4), margin=GAP))
        self.resize(parent.screen().availableSize().boundedTo(parent.size()) * 0.85)
        self.setMinimumWidth(theme.px(400))

        self.reader.anchorClicked.connect(lambda url: self.open(url.toString()))
        self.contents.currentRowChanged.connect(lambda place: self.open(page_names()[place]))
        self.search.returnPressed.connect(self._find_next)
        self.search.textChanged.connect(self.outcome.clear)
        QShortcut(_Keys.Find, self, self._start_finding)
        QShortcut(_Keys.FindNext, self, self._find_next)
        QShortcut(_Keys.Cancel, self, self.close)

    def open(self, address: str) -> None:
        name, _, anchor = address.partition("#")
        if self.page:
            self._visited.append((self.page, self.reader.verticalScrollBar().value()))
        self._show(name)
        if anchor:
            self.reader.scrollToAnchor(anchor)

    def _show(self, name: str) -> None:
        self.page, page = name, read_page(name)
        self.setWindowTitle(f"Manual: {page.title}")
        self.reader.show_html(page.html)
        self.reader.document().size()  # lays all of it out, so that it can be scrolled at once
        self.back.setEnabled(bool(self._visited))
        with QSignalBlocker(self.contents):
            self.contents.setCurrentRow(page_names().index(name))

    def _go_back(self) -> None:
        name, scrolled = self._visited.pop()
        self._show(name)
        self.reader.verticalScrollBar().setValue(scrolled)

    def _start_finding(self) -> None:
        self.search.setFocus()
        self.search.selectAll()

    def _find_next(self) -> None:
        if not (wanted := self.search.text().strip()) or self.reader.find(wanted):
            return
        names, after = page_names(), page_names().index(self.page) + 1
        holding = [name for name in names[after:] + names[:after] if wanted.lower() in read_page(name).text.lower()]
        if not holding:
            self.outcome.setText("Not in the manual")
            return
        if holding[0] != self.page:
            self.open(holding[0])
        self.reader.moveCursor(QTextCursor.MoveOperation.Start)
        self.reader.find(wanted)
