"""Work is done only for what is on the screen."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget


class UpdatedWhenSeen(QWidget):
    _stale = True

    def catch_up(self) -> None:
        """It is seen, and what it shows has changed."""

    def fall_behind(self) -> None:
        """What it shows has changed while it is hidden."""

    def invalidate(self) -> None:
        self._stale = not self.isVisible()
        (self.fall_behind if self._stale else self.catch_up)()

    def showEvent(self, event: QShowEvent) -> None:
        if self._stale:
            self.invalidate()
