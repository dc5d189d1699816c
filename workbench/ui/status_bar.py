"""Running jobs with progress, time left and Stop; then the device and memory in use."""

import re
import time

import psutil
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QProgressBar, QStatusBar, QWidget

from workbench.ui.bridge import Task
from workbench.ui.state import State
from workbench.ui.theme import GAP, theme
from workbench.ui.widgets.basics import button, label, literal, row

_SHOWN_AFTER_SECONDS = 0.4
_MOST_SHOWN = 2


class _TaskView(QWidget):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._kind = ""
        self._text, self._bar = label(), QProgressBar(textVisible=False, maximum=1000)
        self._bar.setFixedWidth(theme.px(110))
        self.stop = button("Stop", "Stop this job.", lambda: state.bridge.stop(self._kind), "quiet")
        self.setLayout(row(self._text, self._bar, self.stop))
        self.setContentsMargins(GAP, 0, GAP, 0)

    def show_task(self, kind: str, task: Task) -> None:
        self._kind, progress = kind, task.progress
        text = progress.label if progress else "Starting"
        if (left := task.seconds_left()) is not None:
            text += f", {left:.0f} s left" if left < 100 else f", {left / 60:.0f} min left"
        self._text.setText(text)
        self._bar.setValue(int(1000 * progress.done / progress.total) if progress and progress.total else 0)
        self.show()


class StatusBar(QStatusBar):
    def __init__(self, state: State) -> None:
        super().__init__(sizeGripEnabled=False)
        self._state, self._process = state, psutil.Process()
        self._views = [_TaskView(state) for _ in range(_MOST_SHOWN)]
        for view in self._views:
            self.addWidget(view)
            view.hide()
        self.placement = label("", "muted")
        self.placement.setContentsMargins(GAP, 4, GAP, 4)
        self.fallback = button("", "", self._dismiss, "quiet")  # a passing message would hide the jobs' progress
        self.addPermanentWidget(self.fallback)
        self.addPermanentWidget(self.placement)
        self.fallback.hide()
        state.bridge.fell_back.connect(self._fell_back)
        state.notice.connect(lambda text: self.showMessage(text, 6000))
        timer = QTimer(self, interval=500)
        timer.timeout.connect(self._update)
        timer.start()

    def _fell_back(self, text: str) -> None:
        self.fallback.setText(re.split("[,:]", text)[0].replace("&", "&&"))
        self.fallback.setToolTip(literal(f"{text}\nClick to hide this."))
        self.fallback.show()

    def _dismiss(self) -> None:
        self.fallback.hide()

    def _update(self) -> None:
        cutoff, model = time.monotonic() - _SHOWN_AFTER_SECONDS, self._state.model
        long = [(kind, task) for kind, task in self._state.bridge.tasks.items() if task.started < cutoff]
        long.sort(key=lambda each: each[1].ticket.background)
        for place, view in enumerate(self._views):
            if place < len(long):
                view.show_task(*long[place])
            else:
                view.hide()
        memory = f"{self._process.memory_info().rss / 1e9:.1f} GB"
        self.placement.setText(f"{model.placement} · {self._state.engine} · {memory}" if model else memory)
