"""Works the window as a user does. Tests, benchmarks and the screenshot script share it."""

import time

import numpy as np
from PySide6.QtCore import QCoreApplication, QEventLoop, Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractScrollArea, QInputDialog
from shiboken6 import isValid

LEFT = Qt.MouseButton.LeftButton


class Driver:
    def __init__(self, window):
        self.window, self.state = window, window.state

    def pause(self, milliseconds):
        loop = QEventLoop()  # unlike QTest.qWait, this frees the interpreter for the worker
        QTimer.singleShot(milliseconds, loop.quit)
        loop.exec()

    def flickering(self):
        """Scroll areas whose bars keep coming and going: a bar changes the room that decides if it is needed."""
        areas, widths = self.window.findChildren(QAbstractScrollArea), []
        for _ in range(16):
            QCoreApplication.processEvents()
            widths.append(
                [area.maximumViewportSize().width() - area.viewport().width() if isValid(area) else 0 for area in areas]
            )
        return [
            area
            for area, changes in zip(areas, np.count_nonzero(np.diff(widths, axis=0), axis=0), strict=True)
            if changes > 5
        ]

    def until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            self.pause(20)

    def settle(self, *running):
        """Wait until no job is left but these."""
        self.pause(60)
        self.until(lambda: self.state.bridge.tasks.keys() <= {"watch runs", "watch tuning", "index", *running})

    def click(self, widget, point=None):
        assert widget.isVisible()
        assert widget.isEnabled()
        QTest.mouseClick(widget, LEFT, pos=point or widget.rect().center())

    def type(self, widget, text):
        widget.clear()
        QTest.keyClicks(widget, text)

    def choose(self, box, text):
        box.setCurrentIndex(box.findText(text))
        box.activated.emit(box.currentIndex())
        self.settle("train")

    def click_row(self, table, row):
        self.click(table.viewport(), table.visualRect(table.model().index(row, 0)).center())

    def panel(self, title):
        self.click(self.window.docks.buttons[title])
        self.settle("train")
        return self.window.docks.panels[title]

    def open_model(self, name):
        self.window.menus.open_by_name.trigger()
        (dialog,) = (each for each in self.window.findChildren(QInputDialog) if each.isVisible())
        dialog.setTextValue(str(name))
        dialog.accept()
        self.settle("train")

    @property
    def steps_done(self):
        shown = self.window.docks.panels["Train"].watcher.shown
        return shown.steps_done if shown else 0

    @property
    def next_token(self):
        return self.window.header.prediction.likeliest[0].label
