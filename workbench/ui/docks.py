"""The panels as docks, and the rail that chooses among them."""

from collections.abc import Iterable, Sequence
from typing import Any

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QGuiApplication, QKeySequence, QShortcut
from PySide6.QtWidgets import QDockWidget, QMainWindow, QPushButton, QScrollArea, QSizePolicy, QWidget

from workbench.core.errors import WorkbenchError
from workbench.core.plugins import PanelEntry
from workbench.core.upkeep import record_failure
from workbench.ui.panels.base import DAMAGE, Panel
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, column, holder, label, scrolling
from workbench.ui.widgets.controls import typed

_GROUPS = ("Text", "Train", "Look inside", "Change", "Use")  # by what the user is doing


class _Rail(QScrollArea):
    """As wide as its buttons. The wheel scrolls it when the window is zoomed far in."""

    def sizeHint(self) -> QSize:
        return self.widget().sizeHint()  # type: ignore[union-attr]


class Docks(QMainWindow):
    """One panel fills the room, or two share it. Each is built when first shown, so the window opens sooner."""

    def __init__(self, panels: Sequence[PanelEntry], state: State) -> None:
        super().__init__()
        self.setWindowFlags(Qt.WindowType.Widget)
        self._state, self._kinds = state, {kind.title: kind for kind in panels}
        self.panels: dict[str, Panel] = {}
        self.shown: list[str] = []
        self.buttons: dict[str, QPushButton] = {}
        self._docks: dict[str, QDockWidget] = {}
        self._foreign: dict[str, Any] = {}  # a workspace's states of panels that this window lacks
        for number, panel in enumerate(panels, 1):
            self._add(panel, number)
        entries: list[QWidget] = []
        for group in dict.fromkeys([*_GROUPS, *(each.group for each in panels)]):
            entries += [label(group.upper(), "group"), *(self.buttons[x.title] for x in panels if x.group == group)]
        self.rail = _Rail(widgetResizable=True)
        self.rail.setObjectName("bare")
        self.rail.setWidget(holder(column(*entries, STRETCH, spacing=1)))
        self.rail.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Ignored)
        self.rail.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def _add(self, panel: PanelEntry, number: int) -> None:
        title = panel.title
        self._state.purposes[title] = panel.purpose
        dock = self._docks[title] = QDockWidget(title, self)
        dock.setObjectName(title)
        dock.setFeatures(QDockWidget.DockWidgetFeature.NoDockWidgetFeatures)
        dock.setTitleBarWidget(QWidget())  # the rail names it
        dock.hide()
        self.addDockWidget(Qt.DockWidgetArea.TopDockWidgetArea, dock)

        def clicked() -> None:
            held = QGuiApplication.keyboardModifiers() & Qt.KeyboardModifier.ControlModifier
            self.show_panel(title, beside=bool(held))

        shortcut = f" Ctrl+{number} opens it." * (number < 10)
        tooltip = f"{panel.purpose}{shortcut} Ctrl+click puts it beside the current panel."
        self.buttons[title] = button(title, tooltip, clicked, "nav")
        self.buttons[title].setCheckable(True)
        if shortcut:
            QShortcut(QKeySequence(f"Ctrl+{number}"), self, lambda: self.show_panel(title))

    def withdraw(self, title: str) -> None:
        """For good: its plugin was switched off."""
        if title in self._kinds:
            del self._kinds[title]
            self.buttons[title].hide()
            self.arrange(self.shown)
            if panel := self.panels.pop(title, None):
                panel.deleteLater()

    def show_panel(self, title: str, beside: bool = False) -> None:
        others = [other for other in self.shown if other != title]
        self.arrange([*others[:1], title] if beside else [title])

    def states(self) -> dict[str, Any]:
        own = {title: panel.stored_state() for title, panel in self.panels.items() if isinstance(panel, Panel)}
        return self._foreign | {title: state for title, state in own.items() if state}

    def restore(self, states: dict[str, Any]) -> None:
        """Only the panels that are named change. An empty state resets one."""
        self._build(states)
        foreign = {title: state for title, state in states.items() if title not in self.panels}
        self._foreign |= foreign
        faults = []
        for title in (each for each in states if isinstance(self.panels.get(each), Panel)):
            try:
                self.panels[title].restore_state(typed(states[title], dict))
            except WorkbenchError as error:
                faults.append(str(error))
            except DAMAGE as error:
                faults.append(f"What is stored for {title} is damaged ({error!s:.200}).")
        if faults:
            self._state.failed.emit(" ".join(faults))
        if foreign:
            self._state.notice.emit(f"It also holds panels that are not here: {', '.join(foreign)[:200]}.")

    def _build(self, titles: Iterable[str]) -> None:
        for title in [each for each in titles if each in self._kinds and each not in self.panels]:
            try:
                panel = self._kinds[title].build(self._state)
                if isinstance(panel, Panel):
                    panel.inputs()
                self.panels[title] = panel
                self._docks[title].setWidget(scrolling(panel))
            except Exception as error:
                self._state.failed.emit(record_failure(error))

    def arrange(self, titles: Sequence[str]) -> None:
        self._build(titles)
        self.shown = [title for title in titles if title in self._kinds and title in self.panels]
        if not self.shown and titles != (first := list(self._kinds)[:1]):
            self.arrange(first)
            return
        for title in sorted(self._docks, key=lambda title: title in self.shown):  # hide first, to make room
            self._docks[title].setVisible(title in self.shown)
            self.buttons[title].setChecked(title in self.shown)
        docks = [self._docks[title] for title in self.shown]
        self.resizeDocks(docks, [self.width() // len(docks) for _ in docks], Qt.Orientation.Horizontal)
