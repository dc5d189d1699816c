"""Small builders that keep spacing and style the same everywhere."""

import html
from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFrame,
    QLabel,
    QLayout,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QTabWidget,
    QWidget,
)

from workbench.ui.theme import GAP, PAD, theme

STRETCH = None
Item = QWidget | QLayout | tuple[QWidget | QLayout, int] | None  # a tuple gives a stretch factor


def _box(direction: QBoxLayout.Direction, items: tuple[Item, ...], margin: int, spacing: int) -> QBoxLayout:
    box = QBoxLayout(direction)
    box.setContentsMargins(margin, margin, margin, margin)
    box.setSpacing(spacing)
    for item in items:
        thing, stretch = item if isinstance(item, tuple) else (item, 0)
        if thing is STRETCH:
            box.addStretch(1)
        elif isinstance(thing, QLayout):
            box.addLayout(thing, stretch)
        else:
            box.addWidget(thing, stretch)
    return box


def row(*items: Item, margin: int = 0, spacing: int = GAP) -> QBoxLayout:
    return _box(QBoxLayout.Direction.LeftToRight, items, margin, spacing)


def column(*items: Item, margin: int = 0, spacing: int = GAP) -> QBoxLayout:
    return _box(QBoxLayout.Direction.TopToBottom, items, margin, spacing)


def holder(layout: QLayout, style: str = "bare") -> QFrame:
    frame = QFrame()
    frame.setObjectName(style)
    frame.setLayout(layout)
    return frame


def card(*items: Item) -> QFrame:
    return holder(column(*items, margin=PAD), "card")


def scrolling(widget: QWidget) -> QScrollArea:
    area = QScrollArea(widgetResizable=True)
    area.setObjectName("bare")
    area.setWidget(widget)
    return area


def settings_card(*items: Item) -> QFrame:
    """A card that scrolls when the window is too low for it."""
    area = scrolling(holder(column(*items, margin=PAD)))
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setMinimumWidth(theme.px(200))
    return holder(column(area), "card")


def label(text: str = "", style: str = "", wrap: bool = False) -> QLabel:
    """Always plain text, so that a user's <b> stays <b>."""
    made = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    made.setObjectName(style)
    return made


def heading(text: str = "") -> QLabel:
    return label(text, "heading")


def hint(text: str = "") -> QLabel:
    return label(text, "muted", wrap=True)


def button(text: str, tooltip: str, action: Callable[[], object], style: str = "") -> QPushButton:
    made = QPushButton(text)
    made.setObjectName(style)
    made.setToolTip(tooltip)
    made.setCursor(Qt.CursorShape.PointingHandCursor)
    made.clicked.connect(lambda: action())
    return made


def choice(tooltip: str, *items: str) -> QComboBox:
    """A drop-down list whose long entries do not widen its column."""
    made = QComboBox(minimumContentsLength=8)
    made.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    made.setToolTip(tooltip)
    made.addItems(items)
    return made


def tabs(**pages: QWidget | QLayout) -> QTabWidget:
    made = QTabWidget()
    made.tabBar().setDrawBase(False)
    for title, page in pages.items():
        made.addTab(holder(page) if isinstance(page, QLayout) else page, title.replace("_", " "))
    return made


def literal(text: str) -> str:
    """For tooltips and plot titles, which would otherwise read the text as HTML."""
    return f"<span style='white-space: pre'>{html.escape(text)}</span>"


def exact_text(editor: QPlainTextEdit) -> str:
    """toPlainText would turn a no-break space into a plain one, and so change the tokens."""
    return editor.document().toRawText().replace("\u2029", "\n")


class Shown(str):
    """A number as it is shown. A saved table gets its `value`."""

    value: float

    def __new__(cls, value: float, form: str = "", text: str = "") -> "Shown":
        shown = super().__new__(cls, text or format(value, form))
        shown.value = value
        return shown


def percent(probability: float) -> Shown:
    return Shown(probability, ".0%" if 0.095 < probability < 0.99 else ".1%")


class ErrorBanner(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("error")
        self.message = label(wrap=True)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setLayout(row((self.message, 1), button("Dismiss", "Hide this message.", self.hide, "quiet"), margin=GAP))
        self.hide()

    def tell(self, message: str) -> None:
        self.message.setText(message)
        self.show()
