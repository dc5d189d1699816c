"""The window's small dialogs. None blocks it."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QDialog, QDialogButtonBox, QMessageBox, QWidget

from workbench.core.plugins import plugin_folder, plugins
from workbench.core.upkeep import CACHES, cache_sizes, clear_caches, log_path
from workbench.core.workspace import Extras
from workbench.ui.state import State
from workbench.ui.theme import PAD, theme
from workbench.ui.widgets.basics import Item, button, column, heading, hint, label, row

_Buttons = QDialogButtonBox.StandardButton


def message_box(parent: QWidget, title: str, text: str) -> QMessageBox:
    box = QMessageBox(QMessageBox.Icon.Warning, title, text, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.setModal(False)
    return box


class _Dialog(QDialog):
    def __init__(self, parent: QWidget, title: str, buttons: _Buttons) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(theme.px(480))
        self.buttons = QDialogButtonBox(buttons)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)


class Settings(_Dialog):
    def __init__(self, parent: QWidget, state: State) -> None:
        super().__init__(parent, "Settings", _Buttons.Close)
        self._state, self.sizes = state, {name: label("", "muted") for name in CACHES}
        self.clear = {
            name: button("Clear", "It is made again when needed.", partial(self._measure, name)) for name in CACHES
        }
        rows = [row((label(about), 1), self.sizes[name], self.clear[name]) for name, about in CACHES.items()]
        listed = [label(each.failure or each.name, wrap=True) for each in plugins()]
        parts: list[Item] = [heading("Caches"), *rows, hint("Downloaded models are in the Hugging Face cache.")]
        parts += [heading("Plugins"), *listed, hint(f"Your own go in {plugin_folder()}")]
        self.setLayout(column(*parts, heading("Log"), hint(str(log_path())), self.buttons, margin=PAD))
        self.finished.connect(lambda: state.bridge.cancel("caches"))
        self._measure()

    def _measure(self, *cleared: str) -> None:
        def work() -> dict[str, int]:
            clear_caches(cleared)
            return cache_sizes()

        self._state.bridge.submit("caches", work, self._show, self._state.failed.emit, worker="text")

    def _show(self, sizes: dict[str, int]) -> None:
        for name, size in sizes.items():
            self.sizes[name].setText(f"{size / 1e6:,.1f} MB")
            self.clear[name].setEnabled(bool(size))


class WorkspaceExtras(_Dialog):
    def __init__(self, parent: QWidget, chosen: Callable[[Extras], object]) -> None:
        super().__init__(parent, "Save a workspace", _Buttons.Ok | _Buttons.Cancel)
        boxes = {
            "model": QCheckBox("The model's weights (those of a run always are)"),
            "vocabularies": QCheckBox("OpenAI's vocabularies"),
            "measurements": QCheckBox("Key statistics and the trigger index"),
        }
        saved = "the prompt, every panel, the model's edits and notes, and the open lesson with your answers"
        about = label(f"It holds {saved}. For use offline, also pack:", wrap=True)
        self.setLayout(column(about, *boxes.values(), self.buttons, margin=PAD))
        self.accepted.connect(lambda: chosen(Extras(**{name: box.isChecked() for name, box in boxes.items()})))
