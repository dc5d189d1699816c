"""The Two models and Checkpoints pages."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QSignalBlocker

from workbench import core
from workbench.core.circuits.views import Differences, Formation
from workbench.core.events import Job
from workbench.ui.noted import About
from workbench.ui.panels.circuits.page import ONLY_THE_PROMPT, Page
from workbench.ui.panels.other_model import OtherModel
from workbench.ui.widgets.basics import STRETCH, Shown, choice, column, heading, hint, holder, label
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.grid_map import GridMap
from workbench.ui.widgets.table import Table

_MAPS = {
    "origin": "Where the difference enters: both models' blocks are given the same input, so nothing is inherited.",
    "weights": "How far each matrix has moved, edits included.",
    "residual": "How far apart the residuals are after each layer.",
    "lens": "How far apart the two would predict if each layer were the last.",
    "attention": "For each head, the largest share of attention that any one token moves.",
    "neurons": "How far apart each layer's coefficients are.",
}


class DifferencesPage(Page):
    command = "diff"

    def __init__(self, *shared: Any) -> None:
        super().__init__(*shared)
        self.other, self.which = OtherModel(self.state), choice("What is compared.", *_MAPS)
        self.other.setMinimumContentsLength(24)
        self.map, self.caption, self.summary = GridMap(), hint(), label(wrap=True)
        self.table = Table({"Neuron": 0, "This model": 80, "The other": 76})
        self.table.setAccessibleName("The neurons that differ most")
        self._neurons = holder(column(heading("The neurons that differ most"), (self.table, 1)))
        side = column(self.summary, (self._neurons, 1000), STRETCH)
        body = Columns((holder(column((self.map, 1), self.caption)), 68), (holder(side), 32))
        self.set_body(body, label("Against"), self.other, self.which, STRETCH)
        self.other.activated.connect(self.invalidate)
        self.state.models_changed.connect(self.invalidate)
        self.which.currentIndexChanged.connect(lambda: self.draw(self.result) if self.result else None)
        self.table.row_chosen.connect(lambda place: self.open(self.result and self.result.neurons[place][0]))
        self.map.cell_chosen.connect(self._choose)

    def _choose(self, layer: int, column: int) -> None:
        self.map.mark(layer, column)
        if self.result and (across := self.result.grids[self.which.currentText()].axes[1]) in ("token", "head"):
            place: dict[str, Any] = {across: column}
            self.state.select(layer=layer, neuron=None, **place)

    def work(self, model: core.Model) -> Callable[[], Any]:
        self.other.follow()
        prompt, opened = self.state.asked, self.other.opener()

        def compare() -> Job[Differences]:
            return core.differences(model, opened(), prompt)

        return compare

    def flags(self) -> tuple[list[object], dict[str, Any]] | None:
        options = self.other.as_options()
        return None if options is None else ([self.state.asked], options)

    def draw(self, result: Differences) -> None:
        with QSignalBlocker(self.which):  # a model with attention only has no map of neurons
            chosen = self.which.currentText()
            self.which.clear()
            self.which.addItems(list(result.grids))
            self.which.setCurrentText(chosen)
        self._neurons.setVisible("neurons" in result.grids)
        grid = result.grids[self.which.currentText()]
        self.map.show_grid(grid)
        self.map.setAccessibleName(f"Against {self.other.currentText()}: {grid.title}")
        self.map.mark(*grid.peak if grid.values.any() else (-9, -9))
        self.caption.setText(_MAPS[grid.title])
        self.summary.setText(result.summary)
        self.table.set_rows(
            [
                (
                    About(f"{x.name} at {result.labels[x.position or 0]}", x.unit),
                    Shown(ours, ".2f"),
                    Shown(theirs, ".2f"),
                )
                for x, ours, theirs in result.neurons
            ]
        )
        self.form.show_outset(None, ONLY_THE_PROMPT)


class FormationPage(Page):
    def __init__(self, *shared: Any) -> None:
        super().__init__(*shared)
        self.lead, self.heads = (
            CurvePlot("step", each, whole_x=True) for each in ("the answer's lead", "change in the lead")
        )
        self.lead.setAccessibleName("When the model learns it")
        self.heads.setAccessibleName("When its main heads begin to carry it")
        left, right = (column(heading(each.accessibleName()), (each, 1)) for each in (self.lead, self.heads))
        for plot in (self.lead, self.heads):
            plot.put_legend_below()
        self.set_body(Columns((holder(left), 49), (holder(right), 51)))

    def work(self, model: core.Model) -> Callable[[], Any]:
        asked = self.form.behavior()
        return lambda: core.formation(model, asked, core.checkpoints_of(model))

    def flags(self) -> tuple[list[object], dict[str, Any]] | None:
        asked = self.form.command()
        return asked and (asked[0], asked[1] | {"checkpoints": True})

    def draw(self, result: Formation) -> None:
        leads = {"on the prompt": result.metric, "on the contrast": result.contrast_metric}
        for plot, curves in ((self.lead, leads), (self.heads, result.effects)):
            plot.set_curves([])  # or a head that stays would keep its old colour
            plot.set_curves(
                [Curve(name, result.steps, y, color, "dots") for color, (name, y) in enumerate(curves.items())]
            )
            plot.show_all()
        self.form.show_outset(None, self.remark)
