"""The runs' curves, and the choices of how to draw them."""

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QSlider, QWidget

from workbench.core.lessons.origin import Origin
from workbench.core.training.history import (
    AXES,
    HELD_OUT_ACCURACY,
    TRAINING_ACCURACY,
    UNITS,
    History,
    Series,
    in_units,
    smoothed,
)
from workbench.ui.panels.train.watcher import Watcher
from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import choice, column, label, row
from workbench.ui.widgets.controls import Control
from workbench.ui.widgets.curves import Curve, CurvePlot

_LOSS, _INDUCTION, _PINS = "loss", "induction score", "pinned answers"
_MEASURES = (_LOSS, "learning rate", "gradient norm", "tokens per second", _INDUCTION, _PINS)
_SCORES = ("accuracy", "reward", "KL")


class RunCurves(QWidget):
    def __init__(self, watcher: Watcher, tuning: bool = False) -> None:
        super().__init__()
        self._watcher = watcher
        self.measure, self.unit = (
            choice("What to plot.", *((_LOSS, *_SCORES, *_MEASURES[1:4]) if tuning else _MEASURES)),
            choice("Bits per byte compare across tokenizers.", *UNITS),
        )
        self.axis = choice("What to plot it against.", *AXES)
        self.log_x, self.log_y, self.smoothing = (
            QCheckBox("log x"),
            QCheckBox("log y"),
            QSlider(Qt.Orientation.Horizontal),
        )
        for box in (self.log_x, self.log_y):
            box.setToolTip("Use a logarithmic axis.")
        self.smoothing.setRange(0, 12)
        self.smoothing.setToolTip("Smoothing: each notch averages over twice as many steps.")
        self.plot = CurvePlot(AXES[0], f"loss ({UNITS[0]})")
        self.accuracy = CurvePlot(AXES[0], "accuracy", rising=True)
        self.accuracy.setAccessibleName("The share of wholly right answers")
        self.accuracy.hide()
        choices = row((self.measure, 4), (self.unit, 4), (self.axis, 3), spacing=SMALL)
        self.setLayout(
            column(
                choices,
                (self.accuracy, 1),
                (self.plot, 1),
                row(self.log_x, self.log_y, label("  smooth", "muted"), (self.smoothing, 1)),
                spacing=SMALL,
            )
        )
        for signal in (
            *(box.currentIndexChanged for box in (self.measure, self.unit, self.axis)),
            *(self.log_x.toggled, self.log_y.toggled, self.smoothing.valueChanged, watcher.changed),
        ):
            signal.connect(self._draw)

    def controls(self) -> dict[str, Control]:
        lists = {"plot": self.measure, "unit": self.unit, "axis": self.axis}
        return {**lists, "log_x": self.log_x, "log_y": self.log_y, "smooth": self.smoothing}

    def origin(self) -> Origin:
        return Origin(self._watcher.names, settings={"smooth": self.smoothing.value()})

    def showEvent(self, event: object) -> None:
        self._draw()

    def _draw(self) -> None:
        if not self.isVisible():
            return
        measure, axis = self.measure.currentText(), self.axis.currentText()
        tuned = any(each.recipe.tuning for each in self._watcher.histories)  # its loss may not be in nats per token
        self.unit.setVisible(not tuned)
        self.unit.setEnabled(measure == _LOSS)
        title = f"loss ({self.unit.currentText()})" if measure == _LOSS and not tuned else measure
        self.plot.set_axes(axis, title, self.log_x.isChecked(), self.log_y.isChecked())
        histories = [each for each in self._watcher.histories if each.steps_done]
        self.plot.set_curves([curve for place, each in enumerate(histories) for curve in self._curves(each, place)])
        self._draw_accuracy([each for each in histories if each.recipe.task])
        changes = (
            [each for each in histories[0].recipe.changes if each.step <= histories[0].steps_done] if histories else []
        )
        self.plot.set_marks(
            [
                (histories[0].x(axis, [each.step])[0], f"rate {each.learning_rate:g}, {each.steps:,} steps")
                for each in changes
            ]
        )

    def _draw_accuracy(self, histories: list[History]) -> None:
        self.accuracy.setVisible(bool(histories))
        axis, curves = self.axis.currentText(), []
        for place, history in enumerate(histories):
            owner = f"{self._watcher.name_of(history)} " * (len(histories) > 1)
            for side, (name, score) in enumerate(
                {"training": TRAINING_ACCURACY, "held out": HELD_OUT_ACCURACY}.items()
            ):
                shares = history.at_checkpoints(score)
                color, style = (place + 1, ("line", "dots")[side]) if place else (side, "dots")
                curves.append(Curve(owner + name, history.x(axis, [*shares]), [*shares.values()], color, style))
        self.accuracy.set_axes(axis, "accuracy", self.log_x.isChecked())
        self.accuracy.set_curves(curves)
        self.accuracy.show_all(1.0)

    def _curves(self, history: History, place: int) -> list[Curve]:
        measure, axis, over = self.measure.currentText(), self.axis.currentText(), 2 ** self.smoothing.value()
        owner, color = f"{self._watcher.name_of(history)} " * (len(self._watcher.histories) > 1), place and place + 1

        def at_checkpoints(name: str, values: dict[int, float], color: int) -> Curve:
            return Curve(owner + name, history.x(axis, list(values)), list(values.values()), color, "dots")

        if measure == _INDUCTION:
            return [
                at_checkpoints(
                    "best head", {m.step: m.induction for m in history.validated if m.induction is not None}, color
                )
            ]
        if measure == _PINS:
            pins: dict[str, dict[int, float]] = {}
            for metrics in history.validated:
                for pin, probability in (metrics.answers or {}).items():
                    pins.setdefault(pin, {})[metrics.step] = probability
            return [at_checkpoints(pin, values, color + n) for n, (pin, values) in enumerate(pins.items())]
        if measure in _SCORES or (measure == _LOSS and history.recipe.tuning):
            values = history.columns[_LOSS] if measure == _LOSS else history.scores.get(measure)
            held = {
                m.step: {_LOSS: m.val_loss or 0, **(m.val_scores or {})}.get(measure, np.nan) for m in history.validated
            }
            if values is None:
                return []
            own = Curve(f"{owner}training", history.x(axis), smoothed(values, over), color)
            return [own, at_checkpoints("held out", held, color or 1)]
        if measure != _LOSS:
            values = history.columns.get(measure.replace(" ", "_"), history.tokens_per_second)
            return [Curve(owner + measure, history.x(axis), smoothed(values, over), color)]

        baselines, x = self._watcher.baselines[history.folder], history.x(axis)

        def converted(nats: object) -> Series:
            return in_units(np.asarray(nats, float), self.unit.currentText(), baselines.bytes_per_token)

        validation = dict(
            zip((m.step for m in history.validated), converted([m.val_loss for m in history.validated]), strict=True)
        )
        curves = [
            Curve(f"{owner}training", x, converted(smoothed(history.columns["loss"], over)), color),
            at_checkpoints("validation", validation, color or 1),
        ]
        lines = (
            ()
            if place or history.recipe.task
            else (("uniform guess", baselines.uniform, -1), ("trigram counts", baselines.trigram, 5))
        )
        end = max(x[-1], {"step": 1, "tokens": history.recipe.step_tokens}.get(axis, 0) * history.recipe.last_step)
        return curves + [
            Curve(name, [x[0], end], converted([nats, nats]), shade, "dashed") for name, nats, shade in lines
        ]
