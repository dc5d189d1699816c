"""The actions on every picture, and the dialog that saves or copies it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtCore import QMimeData, QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QAction, QCursor, QGuiApplication, QPixmap
from PySide6.QtWidgets import QCheckBox, QDialog, QFileDialog, QLabel, QLineEdit, QSpinBox, QToolTip, QWidget

from workbench.core.errors import WorkbenchError, explain
from workbench.core.storage import atomic_file
from workbench.ui.figures.drawing import FORMATS, Figure, Style
from workbench.ui.figures.picture import Picture, Rows
from workbench.ui.theme import PAD, theme
from workbench.ui.widgets.basics import STRETCH, ErrorBanner, button, choice, column, label, row
from workbench.ui.widgets.saving import offer_save, save_csv

_SIDES = 200, 6000
_PREVIEW = 640, 360


def offer_figure(
    widget: Any,
    numbers: Callable[[], Rows],
    name: Callable[[], str] | str,
    stand_in: Callable[[], QWidget] | None = None,
) -> None:
    """Make it a picture, with the right-click actions of one. The fields of Picture explain the arguments."""
    widget.picture = Picture(widget, numbers, name if callable(name) else lambda: name, stand_in)

    def run(act: Callable[[Picture], object]) -> None:
        if widget.picture.is_empty:
            QToolTip.showText(QCursor.pos(), "There is nothing to draw yet.", widget)
        else:
            act(widget.picture)

    actions: dict[str, Callable[[Picture], object]] = {
        "Export figure…": lambda picture: ExportDialog(picture).open(),
        "Copy figure": lambda picture: copy_figure(Figure(picture, ExportDialog.chosen)),
    }
    for text, act in actions.items():
        widget.addAction(action := QAction(text, widget))
        action.triggered.connect(lambda _=False, act=act: run(act))
    offer_save(widget, "csv", lambda path: save_csv(path, widget.picture.numbers()))


def copy_figure(figure: Figure) -> None:
    """In every format, so that the program that it is pasted into takes the best that it knows."""
    data = QMimeData()
    data.setImageData(figure.image())
    data.setData("image/svg+xml", figure.data("svg"))
    data.setData("application/pdf", figure.data("pdf"))
    QGuiApplication.clipboard().setMimeData(data)


class ExportDialog(QDialog):
    chosen = Style()  # as the user last left it, so that the figures of one talk match

    def __init__(self, picture: Picture) -> None:
        super().__init__(picture.widget.window())
        self.setWindowTitle("Export a figure")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._picture, style = picture, self.chosen
        self.title, self.subtitle = QLineEdit(picture.title), QLineEdit(picture.origin.brief)
        self.title.setPlaceholderText("No title")
        self.subtitle.setPlaceholderText("No second line")
        self.across, self.down = (QSpinBox(minimum=_SIDES[0], maximum=_SIDES[1], singleStep=100) for _ in range(2))
        self.across.setValue(style.width)
        self.down.setMinimum(_SIDES[0] // 4)
        self.across.setToolTip("Its width in pixels. The text grows with it.")
        self.down.setToolTip("Its height in pixels.")
        self.text = QSpinBox(minimum=40, maximum=250, singleStep=10, value=round(100 * style.text), suffix="%")
        self.text.setToolTip("Larger text suits a slide, and smaller text leaves room for more.")
        self.colors = choice("The figure's colours, whatever the window's are.", "light", "dark")
        self.colors.setCurrentText(style.theme)
        self.with_data = QCheckBox("Also save its data as CSV")
        self.with_data.setToolTip("In a file of the same name, beside the figure.")
        self.preview, self.error = QLabel(alignment=Qt.AlignmentFlag.AlignCenter), ErrorBanner()
        self.preview.setFixedSize(*map(theme.px, _PREVIEW))
        self._height_is_chosen = False
        sizes = label("Size"), self.across, label("×"), self.down, label("Text"), self.text, self.colors, STRETCH
        buttons = (
            button("Close", "Close this dialog.", self.reject),
            button("Copy", "Copy it, to paste into a slide.", self._guarded(lambda: copy_figure(self.figure()), True)),
            button("Save…", "Save it as PNG, SVG or PDF.", self._guarded(self._ask), "primary"),
        )
        parts = self.preview, self.title, self.subtitle, row(*sizes), self.error, row(self.with_data, STRETCH, *buttons)
        self.setLayout(column(*parts, margin=PAD))
        self._redraw = QTimer(self, singleShot=True, interval=150)
        self._redraw.timeout.connect(self._guarded(self._draw))
        for box in (self.across, self.down, self.text):
            box.valueChanged.connect(lambda: self._redraw.start())
        for signal in (self.title.textChanged, self.subtitle.textChanged, self.colors.currentTextChanged):
            signal.connect(lambda: self._redraw.start())
        self.down.valueChanged.connect(lambda: setattr(self, "_height_is_chosen", True))
        self._guarded(self._draw)()

    def _guarded(self, action: Callable[[], object], closes: bool = False) -> Callable[[], None]:
        def run() -> None:
            self.error.hide()
            try:
                action()
            except (WorkbenchError, OSError) as error:
                self.error.tell(explain(error) or "")
            else:
                if closes:
                    self.accept()

        return run

    def figure(self) -> Figure:
        ExportDialog.chosen = Style(self.across.value(), None, self.text.value() / 100, self.colors.currentText())
        height = self.down.value() if self._height_is_chosen else None
        style = replace(self.chosen, height=height, title=self.title.text(), subtitle=self.subtitle.text())
        return Figure(self._picture, style)

    def _draw(self) -> None:
        figure, ratio = self.figure(), self.devicePixelRatioF()
        with QSignalBlocker(self.down):
            self.down.setValue(figure.size.height())
        fit, smoothly = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
        shown = QPixmap.fromImage(figure.image().scaled(self.preview.size() * ratio, fit, smoothly))
        shown.setDevicePixelRatio(ratio)
        self.preview.setPixmap(shown)

    def _ask(self) -> None:
        dialog = QFileDialog(self, "Save the figure", "figure", ";;".join(f"{x.upper()} (*.{x})" for x in FORMATS))
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(FORMATS[0])
        dialog.filterSelected.connect(lambda name: dialog.setDefaultSuffix(name[:3].lower()))
        if dialog.exec():
            self.save(Path(dialog.selectedFiles()[0]))

    def save(self, path: Path) -> None:
        table = path.with_suffix(".csv")
        if self.with_data.isChecked() and table.exists() and not path.exists():  # then it is not this figure's
            raise WorkbenchError(f"{table.name} already exists. Choose another name, or leave out the data.")
        self.figure().save(path)
        if self.with_data.isChecked():
            with atomic_file(table) as scratch:
                save_csv(scratch, self._picture.numbers())
        self.accept()
