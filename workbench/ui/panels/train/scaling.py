"""Scaling laws in one click."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.events import Notice
from workbench.core.lessons.origin import Origin
from workbench.core.training.recipe import TrainOptions
from workbench.ui.panels.base import Panel
from workbench.ui.panels.corpus_picker import short_name
from workbench.ui.panels.results import restore_curves, stored_curves
from workbench.ui.widgets.basics import button, column, hint, row
from workbench.ui.widgets.controls import typed
from workbench.ui.widgets.curves import Curve, CurvePlot

if TYPE_CHECKING:
    from workbench.core.training.scaling import Point, Scaling


class ScalingPage(QWidget):
    def __init__(self, panel: Panel, options: Callable[[], TrainOptions]) -> None:
        super().__init__()
        self._panel, self._options = panel, options
        self._points: list[Point] = []
        self._corpus = ""  # the name of the one that the ladder learned
        self.start = button(
            "Train a ladder",
            "Steps, if given, is the length of the shortest runs.",
            panel.guarded(self._start),
            "primary",
        )
        self.note = hint(
            "Nine small runs on the corpus give a law, which predicts a tenth, larger run. It takes a minute or two."
        )
        self.plot = CurvePlot("", "")
        self.plot.set_axes("parameters in the blocks", "validation loss (nats per token)", True, True)
        self.plot.setAccessibleName("Validation loss by the size of the model")
        self.plot.put_legend_below()
        self.setLayout(column(row((self.note, 1), self.start), (self.plot, 1)))

    def origin(self) -> Origin:
        return Origin(self._corpus)

    def stored(self) -> dict[str, Any]:
        if not self.plot.curves or self._panel.has_job("scaling"):
            return {}
        return {"corpus": self._corpus, "note": self.note.text(), "curves": stored_curves(self.plot)}

    def restore(self, stored: dict[str, Any]) -> None:
        if not self._panel.has_job("scaling"):
            corpus, note = typed(stored["corpus"], str), typed(stored["note"], str)
            restore_curves(self.plot, stored["curves"])
            self._corpus = corpus
            self.note.setText(note)

    def _start(self) -> None:
        state, options, self._points = self._panel.state, self._options(), []
        corpus, device, dtype = state.corpus, state.device, state.dtype
        self._corpus = short_name(corpus)
        self.plot.set_curves([])
        self._panel.submit(
            "scaling", lambda: core.scaling_law(corpus, options, device, dtype), self._finish, on_event=self._add
        )

    def _add(self, point: Point | Notice) -> None:
        if not isinstance(point, Notice):
            self._points.append(point)
            self.plot.set_curves(self._curves())

    def _curves(self) -> list[Curve]:
        groups: dict[str, list[Point]] = {}
        for point in self._points:
            groups.setdefault(f"{point.tokens:,} tokens" + f", {point.kind}" * (point.kind != "measured"), []).append(
                point
            )
        return [
            Curve(name, [p.parameters for p in each], [p.loss for p in each], n, "dots")
            for n, (name, each) in enumerate(groups.items())
        ]

    def _finish(self, result: Scaling) -> None:
        self.note.setText(result.summary)
        if (law := result.law) is None:
            return
        sizes, tokens = sorted({point.parameters for point in result.points}), result.points[-1].tokens
        self.plot.set_curves(
            [
                *self._curves(),
                Curve("the law at that length", sizes, [law.loss(n, tokens) for n in sizes], -1, "dashed"),
            ]
        )
