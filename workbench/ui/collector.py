"""Garbage collection on the GUI thread only: on a worker, it could destroy a Qt object and crash."""

import gc

from PySide6.QtCore import QObject, QTimer


class Collector(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        gc.disable()
        self._thorough = False
        self.destroyed.connect(gc.enable)
        timer = QTimer(self, interval=500)
        timer.timeout.connect(self._collect)
        timer.start()

    def sweep_soon(self) -> None:
        """A model and what is derived from it form cycles, and may have been frozen along with a library."""
        self._thorough = True

    def _collect(self) -> None:
        young, middle, old = gc.get_count()
        if self._thorough:
            self._thorough = False
            gc.unfreeze()
            gc.collect()
            gc.freeze()
        elif young > 50_000:  # a library was imported: its objects live on, and walking them would stall a frame
            gc.freeze()
        elif young > 1000:
            gc.collect(2 if old > 10 else 1 if middle > 10 else 0)
