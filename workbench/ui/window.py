"""The main window: it puts the parts together, and remembers them for the next start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from PySide6.QtCore import QByteArray, QSettings, Qt
from PySide6.QtGui import QCloseEvent, QGuiApplication, QIcon
from PySide6.QtWidgets import QMainWindow, QMessageBox

from workbench.core.storage import FORMAT_VERSION, data_dir, resource
from workbench.ui.docks import Docks
from workbench.ui.header import Header
from workbench.ui.menus import Menus
from workbench.ui.panels.attention.panel import AttentionPanel
from workbench.ui.panels.edit.panel import EditPanel
from workbench.ui.panels.memory.panel import MemoryPanel
from workbench.ui.panels.prediction.panel import PredictionPanel
from workbench.ui.panels.sample.panel import SamplePanel
from workbench.ui.panels.tokens.panel import TokensPanel
from workbench.ui.panels.train.panel import TrainPanel
from workbench.ui.state import State
from workbench.ui.status_bar import StatusBar
from workbench.ui.theme import GAP, theme
from workbench.ui.widgets.basics import ErrorBanner, column, holder, row

if TYPE_CHECKING:
    from workbench.core.model.model import Model

PANELS = (TokensPanel, TrainPanel, AttentionPanel, MemoryPanel, PredictionPanel, EditPanel, SamplePanel)


class Window(QMainWindow):
    def __init__(self, device: str = "auto", dtype: str = "auto") -> None:
        super().__init__()
        self.setWindowTitle("LM Workbench")
        self.setWindowIcon(QIcon(str(resource("icon.svg"))))
        self._settings = QSettings(str(data_dir() / "window.ini"), QSettings.Format.IniFormat)
        dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        stored_theme = self._settings.value("theme", "dark" if dark else "light")
        scale = self._settings.value("scale", 1.0, float)
        theme.apply(
            "dark" if stored_theme == "dark" else "light",
            scale if isinstance(scale, float) and scale else 1.0,
        )

        self.state = State(self)
        self.state.device, self.state.dtype = device, dtype
        self.header, self.error = Header(self.state), ErrorBanner()
        self.docks = Docks(PANELS, self.state)
        content = row(self.docks.rail, (column(self.header, self.error, (self.docks, 1)), 1))
        content.setContentsMargins(GAP, 0, GAP, 0)
        self.setCentralWidget(holder(content))
        self.setStatusBar(StatusBar(self.state))
        self.menus = Menus(self)
        self.state.panel_wanted.connect(self.docks.show_panel)
        self.state.failed.connect(self.error.tell)
        self.state.opening.connect(self.error.hide)
        self.state.bridge.failed_while_stopping.connect(self.error.tell)
        self._restore()

    def _stored_list(self, key: str) -> list[str]:
        value = self._settings.value(key) or []
        return [value] if isinstance(value, str) else list(value)  # an INI file cannot tell one item from a list

    def _restore(self) -> None:
        geometry = self._settings.value("geometry")
        if not (isinstance(geometry, QByteArray) and self.restoreGeometry(geometry)):
            self.resize(1280, 720)
        self.docks.arrange([title for title in self._stored_list("panels") if title in self.docks.buttons] or ["Train"])
        self.state.recent = self._stored_list("recent")
        self.state.set_prompt(str(self._settings.value("prompt", "")))

    def may_discard(self, models: Sequence[Model]) -> bool:
        """True unless these models have edits that were never exported, and the user wants them."""
        unsaved = [model.title for model in models if self.state.has_unsaved_edits(model)]
        if not unsaved:
            return True
        buttons = QMessageBox.StandardButton
        text = f"These edits were not exported (File menu), and will be lost: {'; '.join(unsaved)}."
        answer = QMessageBox.warning(self, "Discard edits?", text, buttons.Discard | buttons.Cancel, buttons.Cancel)
        return answer == buttons.Discard

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self.may_discard(self.state.models):
            event.ignore()
            return
        remembered = {
            "format_version": FORMAT_VERSION,
            "geometry": self.saveGeometry(),
            "panels": self.docks.shown,
            "prompt": self.state.prompt,
            "recent": self.state.recent,
            "theme": theme.name,
            "scale": theme.scale,
        }
        for key, value in remembered.items():
            self._settings.setValue(key, value)
        self._settings.sync()
        self.hide()
        self.state.bridge.close()  # a run saves its checkpoint on the way out
