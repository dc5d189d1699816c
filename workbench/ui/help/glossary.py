"""The glossary as a list that can be searched."""

import html

from PySide6.QtWidgets import QDialog, QLineEdit, QWidget

from workbench.core.glossary import search
from workbench.ui.help.reader import Reader
from workbench.ui.theme import GAP, theme
from workbench.ui.widgets.basics import card, column


class Glossary(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Glossary")
        self.search, self.reader = QLineEdit(placeholderText="Search the glossary", clearButtonEnabled=True), Reader()
        self.setLayout(column(self.search, (card(self.reader), 1), margin=GAP))
        self.resize(theme.px(640), parent.height() * 4 // 5)
        self.search.textChanged.connect(self._list)
        self._list("")

    def _list(self, wanted: str) -> None:
        entries = [f"<p><b>{html.escape(x.name)}</b><br>{html.escape(x.sentence)}</p>" for x in search(wanted)]
        self.reader.show_html("".join(entries) or "<p>No term has that in it. F1 opens the manual, which may.</p>")
