"""What tuning has done so far: its scores, fixed prompts before and after, and the head's verdict on the prompt."""

import html
from collections.abc import Mapping

from PySide6.QtWidgets import QLineEdit, QTextEdit, QWidget

from workbench import core
from workbench.core.lessons.origin import Origin
from workbench.core.storage import read_json_object
from workbench.core.training.history import AXES
from workbench.core.training.recipe import Metrics
from workbench.core.training.run_folder import BEFORE
from workbench.ui.panels.base import Panel
from workbench.ui.panels.train.watcher import Watcher
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import column, heading
from workbench.ui.widgets.curves import Curve, CurvePlot


class ScorePlot(CurvePlot):
    """One score of the watched runs, on each step's own samples. It is hidden while no run has that score."""

    def __init__(self, watcher: Watcher, score: str, names: Mapping[str, str] = {}) -> None:
        """`names` are for the legend, by the runs' folders."""
        super().__init__(AXES[0], score, rising=True)
        self._watcher, self._score, self._names = watcher, score, names
        self.setAccessibleName(f"The {score} at each step")
        self.hide()
        watcher.changed.connect(self._follow)

    def origin(self) -> Origin:
        return Origin(self._watcher.names)

    def _follow(self) -> None:
        curves = [
            Curve(self._names.get(each.folder.name, "training"), each.x(AXES[0]), each.scores[self._score], place)
            for place, each in enumerate(self._watcher.histories)
            if self._score in each.scores
        ]
        self.set_curves(curves)
        self.setVisible(bool(curves))


class BeforeAndAfter(QTextEdit):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__(readOnly=True, placeholderText="Held-out prompts appear here.")
        self.setObjectName("bare")
        self._watcher = watcher
        self._drawn: object = None
        watcher.changed.connect(self._draw)

    def _draw(self) -> None:
        shown = self._watcher.shown
        if (
            not shown
            or not (shown.folder / BEFORE).is_file()
            or self._drawn == (drawn := (shown.folder, shown.validated, shown.kept_step))
        ):
            return
        self._drawn = drawn
        before = Metrics(**read_json_object(shown.folder / BEFORE))
        stages = {"Before" + " (kept)" * (shown.kept_step == 0): before}
        for each in shown.validated:  # the latest, and the one that the run opens as
            if (kept := each.step == shown.kept_step) or each is shown.validated[-1]:
                stages[f"Step {each.step:,}" + " (kept)" * kept] = each

        def line(title: str, text: str) -> str:
            return f"<p style='white-space: pre-wrap'><b>{title}</b> {html.escape(text)}</p>"

        parts = []
        for title, metrics in stages.items():
            figures = {"held-out loss": metrics.val_loss or 0, **(metrics.val_scores or {})}
            parts.append(line(title, ", ".join(f"{name} {value:.3f}" for name, value in figures.items())))
        for prompt in before.samples or {}:
            parts.append(f"<hr><p style='white-space: pre-wrap'><i>{html.escape(prompt)}</i></p>")
            parts += [
                line(title, (each.samples or {}).get(prompt, [("", False)])[0][0]) for title, each in stages.items()
            ]
        self.setHtml("".join(parts))


class HeadBox(QWidget):
    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._state, self._job = panel.state, panel.job_name("head")
        self.others = QLineEdit(placeholderText="Second text, or answers | to | score")
        self.others.setToolTip("The head reads the prompt, and these after it.")
        self.bars, self._title = Bars(lambda value: f"{value:.2f}", full=None), heading("The head, on the prompt")
        self.bars.setAccessibleName("The head's scores")
        self._title.setWordWrap(True)
        self.setLayout(column(self._title, self.others, self.bars))
        for signal in (self.others.textChanged, self._state.prompt_changed):
            signal.connect(lambda: self.follow(self._state.model) if self._state.model else None)

    def follow(self, model: core.Model) -> None:
        self.setVisible(model.network.config.outputs is not None)
        if self.isVisible():
            texts = [self._state.prompt, *filter(str.strip, self.others.text().split("|"))]
            self._state.bridge.submit(self._job, lambda: core.judge(model, texts), self._show, self._blank)

    def _show(self, scores: dict[str, float]) -> None:
        self._title.setText("The head, on the prompt")
        self.bars.set_values(sorted(scores.items(), key=lambda pair: -pair[1]))

    def _blank(self, message: str) -> None:
        self._title.setText(message)
        self.bars.set_values([])
