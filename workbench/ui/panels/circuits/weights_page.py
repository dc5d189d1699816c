"""The Weights page: what the selected head would do with the prompt's tokens, and what it reads from earlier heads."""

from collections.abc import Callable
from functools import partial
from typing import Any

from workbench import core
from workbench.core.circuits.views import INPUTS, HeadWeights
from workbench.core.model.sites import Unit
from workbench.ui.panels.circuits.page import ONLY_THE_PROMPT, Page
from workbench.ui.panels.head_picker import HeadPicker
from workbench.ui.widgets.basics import choice, column, heading, hint, holder, row
from workbench.ui.widgets.grid_map import GridMap
from workbench.ui.widgets.table import Table

_TITLES = {"QK": "QK: which tokens attract which", "OV": "OV: what reading a token predicts"}


class WeightsPage(Page):
    command = "weights"

    def __init__(self, *shared: Any) -> None:
        super().__init__(*shared)
        self.picker, self.summary = HeadPicker(self.state, "Of", self.invalidate), hint()
        self.view = choice(
            "From the weights alone, for each token with no position or context.", "QK and OV", "Composition"
        )
        self.view.setMinimumContentsLength(10)
        self.maps = {name: GridMap(signed=True) for name in _TITLES} | {
            f"{x[0].upper()}-composition": GridMap() for x in INPUTS
        }
        self.table = Table({"Reading": 80, "It promotes": 0})
        titled = [(column(heading(_TITLES.get(name, name)), (each, 1)), 3) for name, each in self.maps.items()]
        self._views = holder(row(*titled[:2], (self.table, 2))), holder(row(*titled[2:]))
        self.set_body(holder(column(*self._views)), self.picker, self.view, (self.summary, 1))
        self.view.currentIndexChanged.connect(self._switch)
        for each in list(self.maps.values())[2:]:
            each.cell_chosen.connect(lambda layer, head: self.state.select_unit(Unit("head", layer, head)))
        self._switch()

    def _switch(self) -> None:
        for place, each in enumerate(self._views):
            each.setVisible(place == self.view.currentIndex())

    def work(self, model: core.Model) -> Callable[[], Any]:
        return partial(core.head_weights, model, self.state.asked, self.picker.head)

    def flags(self) -> tuple[list[object], dict[str, Any]]:
        return [self.state.asked, self.picker.head], {}

    def draw(self, result: HeadWeights) -> None:
        top = max((x.top for name, x in result.grids.items() if name not in _TITLES), default=None)
        for name, shown in self.maps.items():
            shown.setVisible(name in result.grids)
            if name in result.grids:
                shown.setAccessibleName(f"{self.picker.head}, {_TITLES.get(name, name)}")
                shown.show_grid(result.grids[name], None if name in _TITLES else top)
        self.table.setAccessibleName(f"What {self.picker.head} promotes on reading each token")
        self.table.set_rows([(token, " ".join(each)) for token, each in result.promotes.items()])
        self.summary.setText(result.summary + " No head comes before the first layer." * (top is None))
        self.form.show_outset(None, ONLY_THE_PROMPT)
