"""Controls for the run on show: travel through its checkpoints, pause, extend, change the rate, branch."""

from dataclasses import replace

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QLineEdit, QSlider, QWidget

from workbench import core
from workbench.core.settings import parsed
from workbench.core.training.recipe import TrainOptions
from workbench.ui.panels.base import Panel
from workbench.ui.panels.train.launcher import Launcher, Order
from workbench.ui.panels.train.watcher import Watcher, came_packed
from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import button, column, label, row


class Steering(QWidget):
    def __init__(self, panel: Panel, watcher: Watcher, launcher: Launcher) -> None:
        super().__init__()
        self._panel, self._watcher, self._launcher = panel, watcher, launcher
        self._step: int | None = None  # the checkpoint being visited
        self._folder: object = None
        self.time, self._when = QSlider(Qt.Orientation.Horizontal), label("", "muted")
        self.time.setToolTip(
            "Move every panel to a checkpoint. The right end is the run as it is now, or its best step."
        )
        self.pause = button("Pause", "Hold the run, or let a paused or stopped one go on.", panel.guarded(self._pause))
        self.extend = button("Extend", "Add half as many steps again.", panel.guarded(self._extend))
        self.branch = button(
            "Branch", "Start a new run from this checkpoint, at the rate given here.", panel.guarded(self._branch)
        )
        self.rate = QLineEdit(placeholderText="new rate")
        self.rate.setToolTip("A new peak learning rate. Enter applies it to the run; so do Resume, Extend and Branch.")
        actions = row(self.pause, self.extend, self.branch, (self.rate, 1), spacing=SMALL)
        self.setLayout(column(row(label("checkpoint", "muted"), (self.time, 1), self._when), actions, spacing=SMALL))
        self.time.valueChanged.connect(self._travel)
        self.rate.returnPressed.connect(panel.guarded(self._set_rate))
        for signal in (watcher.changed, launcher.ended):
            signal.connect(self._follow)
        launcher.began.connect(self._return_to_now)
        self._follow()

    @property
    def _live(self) -> bool:
        return bool(self._watcher.shown and self._watcher.shown.folder == self._launcher.folder)

    def _return_to_now(self) -> None:
        self._step = None
        self._follow()

    def _follow(self) -> None:
        shown = self._watcher.shown
        steps = shown.checkpoints if shown else []
        if (shown and shown.folder) != self._folder:
            self._folder, self._step, self._launcher.travelling = shown and shown.folder, None, False
        with QSignalBlocker(self.time):
            self.time.setRange(0, len(steps))
            self.time.setValue(len(steps) if self._step is None else sum(step < self._step for step in steps))
        self._when.setText("now" if self._step is None else f"step {self._step:,}")
        self.pause.setText("Pause" if self._live and not self._launcher.controls.paused else "Resume")
        self.pause.setEnabled(self._live or bool(shown and shown.steps_done < shown.recipe.last_step))
        self.setEnabled(not (shown and came_packed(shown)))
        self.branch.setEnabled(bool(steps))
        self.extend.setEnabled(shown is not None)

    def _travel(self, place: int) -> None:
        shown, state = self._watcher.shown, self._panel.state
        if not shown:
            return
        step = self._step = shown.checkpoints[place] if place < len(shown.checkpoints) else None
        self._launcher.travelling, device = self._live and step is not None, state.device
        self._follow()
        if step is None:  # of a live run, the next snapshot then takes its place
            state.open(str(shown.folder))
        else:
            state.bridge.submit(
                "open", lambda: core.open_checkpoint(shown.folder, step, device), state.show, self._panel.fail
            )

    def _options(self) -> TrainOptions:
        return TrainOptions(**parsed(TrainOptions, {"learning_rate": self.rate.text()}))

    def _set_rate(self) -> None:
        self._launcher.controls.learning_rate = self._options().learning_rate if self._live else None

    def _go_on(self, steps: int | None = None, step: int | None = None) -> None:
        if shown := self._watcher.shown:
            self._launcher.add(
                Order(
                    f"{shown.folder.name}-branch", replace(self._options(), steps=steps), folder=shown.folder, step=step
                )
            )

    def _pause(self) -> None:
        if self._live:
            self._set_rate()
            self._launcher.controls.paused ^= True
            self._follow()
        else:
            self._go_on()

    def _extend(self) -> None:
        shown, controls = self._watcher.shown, self._launcher.controls
        assert shown
        if self._live:
            self._set_rate()
            controls.steps = 1 + (controls.steps or shown.recipe.last_step) * 3 // 2
        else:
            self._go_on(steps=1 + shown.recipe.last_step * 3 // 2)

    def _branch(self) -> None:
        shown = self._watcher.shown
        assert shown
        step = self._step or shown.checkpoints[-1]
        self._go_on(steps=1 + step * 3 // 2 if step >= shown.recipe.at(step - 1).steps else None, step=step)
