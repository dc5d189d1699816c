"""Garbage collection on the GUI thread only: on a worker, it could destroy a Qt object and crash."""

import gc

from PySide6.QtCore import QObject, QTimer


class Collector(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        gc.disable()
        self.destroyed.connect(gc.enable)
        timer = QTimer(self, interval=500)
        timer.timeout.connect(self._collect)
        timer.start()

    def _collect(self) -> None:
        young, middle, old = gc.get_count()
        if young > 50_000:  # a library was imported: its objects live on, and walking them would stall a frame
            gc.freeze()
        elif young > gc.get_threshold()[0]:
            gc.collect(2 if old > 10 else 1 if middle > 10 else 0)
