"""Tasks: accuracy, its curves, baselines, and models side by side."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.evaluation.results import CurvePoint, Outcome, Rate, TaskResult, flipped
from workbench.core.evaluation.tasks import Task, TaskOptions, read_task
from workbench.core.events import Job
from workbench.core.lessons.origin import Origin
from workbench.core.text.hub_data import once_fetched
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.evaluate.task_form import TaskForm
from workbench.ui.panels.other_model import OtherModel
from workbench.ui.panels.results import from_plain, restore_curves, stored_curves, to_plain
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import STRETCH, Shown, button, card, column, heading, hint, row, settings_card, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import typed
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.table import Table

_INVITATION = "Press Evaluate. Each model that you try on the same task adds a row."
_MOST_STORED_BYTES = 2**21


def _tail(prompt: str) -> str:
    return prompt[-200:].replace("\n", "↵")


class TaskPage(QWidget):
    def __init__(self, panel: ModelPanel) -> None:
        super().__init__()
        self._panel, guarded = panel, panel.guarded
        self.results: list[TaskResult] = []
        self.plain: dict[str, Rate] = {}
        self.points: dict[str, list[CurvePoint]] = {"shots": [], "step": []}
        self._about: object = None
        self._asked: dict[str, Any] = {}  # the task that the results are of, without its path
        self._measured: list[str] = []  # the title of the model that the curves are of
        self._shown: list[Outcome] = []
        self.form, self.other = TaskForm(panel.state), OtherModel(panel.state)
        self.start = button("Evaluate", "Run the task on the current model.", guarded(self._evaluate), "primary")
        self.compare = button("Compare", "Run it on both, and list the examples that flipped.", guarded(self._compare))
        self.fit = button("Baselines", "For classification: majority class, and bag of words.", guarded(self._fit))
        self.by_shots = button(
            "Measure", "Double the shots up to the number given, or 8.", guarded(lambda: self._curve("shots"))
        )
        self.by_step = button(
            "Measure", "Run the task on each checkpoint of the run.", guarded(lambda: self._curve("step"))
        )
        self.summary = Table({"Model": 0, "Examples": 70, "Accuracy (95%)": 200, "By length": 74, "log P": 78})
        self.summary.setFixedHeight(theme.px(128))
        self.note, self.copy = hint(_INVITATION), CopyCommand()
        self.examples = Table({"Prompt": 0, "Answer": 120, "Model": 140}, lead_in=0)
        self.flips = Table({"Prompt": 0, "Answer": 100, "First row": 110, "This row": 110}, lead_in=0)
        for table in (self.examples, self.flips):
            table.setToolTip("Click an example to make it the prompt of every panel.")
        self.shots_plot = CurvePlot("shots", "accuracy")
        self.match_plot, self.log_plot = (
            CurvePlot("step", "exact match", legend=False),
            CurvePlot("step", "log P(answer)", legend=False),
        )
        self._plots = self.shots_plot, self.match_plot, self.log_plot
        self.summary.setAccessibleName("Accuracy on the task")
        self.examples.setAccessibleName("The task's examples, and the model's answers")
        self.flips.setAccessibleName("Examples that flipped")
        emergence = hint("Where exact match jumps while log-probability rises smoothly, the jump is the metric's.")
        self.views = tabs(
            Examples=self.examples,
            Flipped=self.flips,
            In_context=column(
                row((hint("Accuracy against the number of shots."), 1), self.by_shots), (self.shots_plot, 1)
            ),
            Checkpoints=column(row((emergence, 1), self.by_step), (row(self.match_plot, self.log_plot), 1)),
        )
        self.views.setCornerWidget(self.copy)
        side = card(
            heading("The exact prompt"),
            (self.form.preview, 1),
            heading("Against"),
            self.other,
            row(self.compare, self.fit),
        )
        main = card(self.summary, self.note, (self.views, 1))
        self.setLayout(column(Columns((settings_card(self.start, self.form, STRETCH), 21), (main, 56), (side, 23))))
        self.summary.row_chosen.connect(self._explain)
        self.examples.row_chosen.connect(lambda place: self._open(self._shown[place]))
        self.flips.row_chosen.connect(lambda place: self._open(self._flips[place][0]))
        self._flips: list[tuple[Outcome, Outcome]] = []

    def origin(self) -> Origin:
        return Origin("; ".join([each.model for each in self.results] or self._measured), settings=self._asked)

    def stored(self) -> Any:
        """A large task keeps only its rates, or the workspace would be too large to open."""
        if not (self.results or self.plain or any(self.points.values())):
            return {}
        rates, results = self.plain, to_plain(self.results)
        if len(json.dumps(results)) > _MOST_STORED_BYTES:
            rates, results = {each.model: each.rate() for each in self.results} | rates, []
        curves = list(map(stored_curves, self._plots))
        return to_plain({"asked": self._asked, "measured": self._measured, "rates": rates}) | {
            "models": results,
            "row": max(0, self.summary.currentIndex().row()),
            "curves": curves,
        }

    def restore(self, stored: dict[str, Any]) -> None:
        results, rates = from_plain(stored["models"], list[TaskResult]), from_plain(stored["rates"], dict[str, Rate])
        asked, measured = typed(stored["asked"], dict[str, str | int]), typed(stored["measured"], list[str])
        if not (all(x.outcomes for x in results) and all(0 <= x.right <= x.count for x in rates.values())):
            raise ValueError("a row has no examples, or more right than there are")
        self._begin(None, asked)
        self.results, self.plain, self._measured = results, rates, measured
        self._list(max(0, min(typed(stored["row"], int), len(results) - 1)))
        self.copy.withdraw("These results came with a workspace.")
        for plot, curves in zip(self._plots, stored["curves"], strict=True):
            restore_curves(plot, curves)

    def _begin(self, about: object, asked: dict[str, Any]) -> None:
        for each in ("evaluate", "baselines", *(f"curve by {axis}" for axis in self.points)):
            self._panel.cancel_job(each)
        self._about, self._asked, self.results, self.plain, self._measured = about, asked, [], {}, []
        self.points = {axis: [] for axis in self.points}
        self._list()
        self._draw()

    def _submit(
        self, kind: str, job: Callable[[Task, TaskOptions], Job[Any]], show: Callable[[Any], object], **flags: Any
    ) -> None:
        """Results gather while the task and its settings stay the same."""
        source, options = about = self.form.value()
        if about != self._about:
            self._begin(about, {"task": Path(source).name, "shots": options.shots})
        self.copy.offer_on(self._panel.model, "eval", source, **self.form.flags(options), **flags)
        work = partial(once_fetched, lambda: job(read_task(source, options), options), source, options.train)
        self._panel.submit(kind, work, show, on_event=show)

    def _evaluate(self) -> None:
        model = self._panel.model
        self.views.setCurrentWidget(self.examples)
        self._submit("evaluate", lambda task, options: core.run_task(model, task, options), self._add)

    def _compare(self) -> None:
        model, open_other = self._panel.model, self.other.opener()

        def both(task: Task, options: TaskOptions) -> Job[TaskResult]:
            yield (yield from core.run_task(open_other(), task, options))
            return (yield from core.run_task(model, task, options))

        self.results = []
        self.views.setCurrentWidget(self.flips)
        self._submit("evaluate", both, self._add)

    def _fit(self) -> None:
        def show(found: object) -> None:
            if isinstance(found, dict):
                self.plain = found
                self._list()

        self._submit("baselines", lambda task, _: core.classification_baselines(task), show, baselines=True)

    def _curve(self, axis: str) -> None:
        model = self._panel.model

        def job(task: Task, options: TaskOptions) -> Job[list[CurvePoint]]:
            if axis == "shots":
                return core.shots_curve(model, task, options)
            return core.checkpoint_curve(core.checkpoints_of(model), task, options)

        def show(event: object) -> None:
            if isinstance(event, CurvePoint):
                self.points[axis].append(event)
                self._draw()

        self.points[axis] = []
        self._submit(f"curve by {axis}", job, show, **{"curve" if axis == "shots" else "checkpoints": True})
        self._measured = [model.title]

    def _add(self, result: object) -> None:
        if isinstance(result, TaskResult):
            names = [each.model for each in self.results]
            place = names.index(result.model) if result.model in names else len(names)
            self.results[place : place + 1] = [result]
            self._list(place)

    def _list(self, place: int = 0) -> None:
        rows: list[tuple[object, ...]] = [
            (r.model, len(r.outcomes), r.rate(), Shown(r.rate("right_normalized").value, ".1%"), r.log_probability)
            for r in self.results
        ]
        self.summary.set_rows(rows + [(name, rate.count, rate, "", "") for name, rate in self.plain.items()])
        self.summary.selectRow(place)
        self._explain(place)

    def _explain(self, place: int) -> None:
        def said(outcome: Outcome) -> str:
            return f"{'✓' if outcome.right else '✗'} {outcome.said}"

        result = self.results[place] if place < len(self.results) else None
        self._shown, self._flips = (result.outcomes, flipped(self.results[0], result)) if result else ([], [])
        self.examples.set_rows([(_tail(each.prompt), each.answer, said(each)) for each in self._shown])
        self.flips.set_rows([(_tail(one.prompt), one.answer, said(one), said(other)) for one, other in self._flips])
        counted = f"{len(self._flips):,} examples flipped from the first row. " * bool(place and result)
        restored = f"From a workspace, on the task “{self._asked.get('task')}”. " * bool(
            self._asked and not self._about
        )
        about = f"{counted}{result.left_out} {result.notes}".strip() if result else _INVITATION
        self.note.setText(restored + about)

    def _open(self, outcome: Outcome) -> None:
        self._panel.state.set_prompt(outcome.prompt)
        self._panel.state.set_answer(outcome.answer)

    def _draw(self) -> None:
        shots, steps, curves = self.points["shots"], self.points["step"], []
        for color, series in enumerate(dict.fromkeys(each.series for each in shots)):
            own = [each for each in shots if each.series == series or not each.x]
            curves.append(Curve(series, [p.x for p in own], [p.result.rate().value for p in own], color, "dots"))
        self.shots_plot.set_curves(curves)
        x = [each.x for each in steps]
        self.match_plot.set_curves(
            [Curve("exact match", x, [p.result.rate("is_greedy").value for p in steps], 0, "dots")][: len(x)]
        )
        self.log_plot.set_curves(
            [Curve("log-probability", x, [p.result.log_probability for p in steps], 1, "dots")][: len(x)]
        )
