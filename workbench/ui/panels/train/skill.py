"""What a model has made of its task: accuracy by length, or for modular addition, the waves in its embeddings."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QSpinBox, QStackedWidget

from workbench import core
from workbench.core.events import Job
from workbench.core.lessons.origin import Origin
from workbench.core.text.task_sets import MODULUS, is_task_run
from workbench.core.training.task_results import ByLength, Spectrum
from workbench.ui.panels.base import Panel
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import STRETCH, column, hint, holder, label, row
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.plots import Plot, pg
from workbench.ui.widgets.when_seen import UpdatedWhenSeen

_ABSENT = "Train a model on a task. This page then shows how far its skill reaches, at any checkpoint."
_STRONGEST = 6


class CirclePlot(Plot):
    def __init__(self) -> None:
        super().__init__("along the wave's cosine", "along its sine")
        self._points = np.zeros((0, 2))
        self._dots = pg.ScatterPlotItem(pen=None)
        self.plotItem.addItem(self._dots)
        self.plotItem.setAspectLocked()
        self.restyle()

    def restyle(self) -> None:
        super().restyle()
        self._dots.setBrush(theme.color("accent"))
        self._dots.setSize(theme.px(6))

    def numbers(self) -> list[Sequence[object]]:
        return [("number", "cosine", "sine"), *((n, *point) for n, point in enumerate(self._points.tolist()))]

    def show_points(self, points: np.ndarray) -> None:
        self._points, reach = points, 1.2 * float(abs(points).max(initial=1e-6))
        self._dots.setData(pos=points)
        self.plotItem.setRange(xRange=(-reach, reach), yRange=(-reach, reach), padding=0)

    def drawForeground(self, painter: QPainter, rect: QRectF) -> None:
        """Each number stands outside its dot, as far as they fit without touching."""
        painter.setFont(theme.font(0.8))
        painter.setPen(theme.color("muted"))
        centre, taken = self.plotItem.vb.mapViewToScene(QPointF()), list[QRectF]()
        for number, point in enumerate(self._points.tolist()):
            outwards = (at := self.plotItem.vb.mapViewToScene(QPointF(*point))) - centre
            box = QRectF(painter.fontMetrics().boundingRect(str(number))).adjusted(-1, 0, 1, 0)
            box.moveCenter(at + outwards * (theme.px(13) / max(1.0, np.hypot(outwards.x(), outwards.y()))))
            if not any(map(box.intersects, taken)):
                taken.append(box)
                painter.drawText(box, Qt.AlignmentFlag.AlignCenter, str(number))


class SkillPage(UpdatedWhenSeen):
    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, self._state = panel, panel.state
        self.shown: Spectrum | list[ByLength] | None = None
        self.about = hint(_ABSENT)
        self.lengths = CurvePlot("length", "accuracy", whole_x=True)
        self.lengths.setAccessibleName("Accuracy by length, on problems that were not trained on")
        self.lengths.put_legend_below()
        self.spectrum = CurvePlot("frequency", "share", legend=False, whole_x=True)
        self.spectrum.setAccessibleName("Fourier spectrum of the numbers' embeddings")
        self.circle = CirclePlot()
        self.frequency = QSpinBox(maximum=MODULUS // 2)
        self.frequency.setSpecialValueText("strongest")
        self.frequency.setToolTip("The wave to draw: how many times it goes round as the numbers go round once.")
        waves = column((self.spectrum, 2), row(label("Frequency", "muted"), self.frequency, STRETCH), (self.circle, 5))
        self._pictures = QStackedWidget()
        for each in (holder(column()), self.lengths, holder(waves)):
            self._pictures.addWidget(each)
        self.setLayout(column(self.about, (self._pictures, 1)))
        self.frequency.valueChanged.connect(self.invalidate)
        self._state.model_changed.connect(self.invalidate)

    def origin(self) -> Origin:
        shown = self.shown if isinstance(self.shown, list) else [self.shown]
        return Origin("; ".join(each.model for each in shown if each))

    def catch_up(self) -> None:
        model, frequency = self._state.model, self.frequency.value() or None
        if not (model and is_task_run(model.run_folder)):
            self.fall_behind()
            return
        others = [each for each in self._state.models if each is not model and is_task_run(each.run_folder)]

        def work() -> Job[Spectrum | list[ByLength]]:
            if core.has_spectrum(model):
                return core.embedding_spectrum(model, frequency)
            curves = []
            for each in (model, *(other for other in others if not core.has_spectrum(other))):
                curves.append((yield from core.accuracy_by_length(each)))
            return [each for each in curves if each.unit == curves[0].unit]

        self._panel.submit("skill", work, self._show)

    def fall_behind(self) -> None:
        self._panel.cancel_job("skill")
        self.shown = None
        self.about.setText(_ABSENT)
        self._pictures.setCurrentIndex(0)

    def _show(self, shown: Spectrum | list[ByLength]) -> None:
        self.shown = shown
        self._pictures.setCurrentIndex(1 if isinstance(shown, list) else 2)
        if isinstance(shown, list):
            self._show_lengths(shown)
            return
        even = _STRONGEST / len(shown.shares)
        self.about.setText(
            f"The {_STRONGEST} strongest waves hold {shown.share_of_strongest(_STRONGEST):.0%} of the embeddings' "
            f"variance. An even spread would give {even:.0%}."
        )
        self.spectrum.set_curves([Curve.dots("share of the variance", shown.shares.tolist(), first=1)])
        self.spectrum.show_all(max(0.2, 1.1 * shown.shares.max()))
        self.circle.setAccessibleName(f"The numbers' embeddings, in the plane of frequency {shown.frequency}")
        self.circle.show_points(shown.circle)

    def _show_lengths(self, curves: list[ByLength]) -> None:
        own = curves[0]
        self.about.setText(
            "The share of wholly right answers, on problems that were never trained on. "
            f"A point has {min(own.counts, default=0):,} to {max(own.counts, default=0):,} of them."
        )
        self.lengths.set_axes(own.unit, "accuracy")
        self.lengths.set_curves([])  # or a model would keep the colour of its earlier place
        self.lengths.set_curves([Curve(x.model, x.lengths, x.accuracy, n, "dots") for n, x in enumerate(curves)])
        self.lengths.set_marks([(own.longest_trained, "longest trained on")])
        self.lengths.show_all(1.0)
