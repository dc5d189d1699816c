"""The Help menu's manual and glossary. Each is imported when first opened, so the window opens sooner."""

from typing import TYPE_CHECKING

from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QMenu, QWidget

from workbench.ui.help.hover import Hover
from workbench.ui.help.places import CONTENTS, place_of

if TYPE_CHECKING:
    from workbench.ui.window import Window


def install_help(window: Window, menu: QMenu) -> None:
    menu.addAction("Help on this &panel", QKeySequence("F1"), lambda: _open_manual(window, _current_place(window)))
    menu.addAction("&Manual", lambda: _open_manual(window, CONTENTS))
    menu.addAction("&Glossary", QKeySequence("Ctrl+G"), lambda: _open_glossary(window))
    Hover(window)


def _current_place(window: Window) -> str:
    """Of two panels side by side, the one with the keyboard, or else the one that was opened last."""
    docks, focus = window.docks, window.focusWidget()
    if focus and (lessons := window.findChild(QWidget, "Lesson")) and lessons.isAncestorOf(focus):
        return "docs/lessons.md"
    focused = [title for title in docks.shown if focus and docks.panels[title].isAncestorOf(focus)]
    titles = focused or docks.shown
    return place_of(titles[-1], docks.panels[titles[-1]]) if titles else CONTENTS


def _bring_up[W: QWidget](window: Window, kind: type[W]) -> W:
    shown = window.findChild(kind) or kind(window)
    (shown.showNormal if shown.isMinimized() else shown.show)()
    shown.raise_()
    shown.activateWindow()
    return shown


def _open_manual(window: Window, address: str) -> None:
    from workbench.ui.help.manual import Manual

    manual = _bring_up(window, Manual)
    manual.open(address)
    manual.reader.setFocus()


def _open_glossary(window: Window) -> None:
    from workbench.ui.help.glossary import Glossary

    glossary = _bring_up(window, Glossary)
    glossary.search.setFocus()
    glossary.search.selectAll()
