from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtWidgets import QCheckBox

from workbench import core
from workbench.core.inspection.views import Memories, Neuron
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.state import State
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import STRETCH, card, heading, hint, row
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.heat_map import HeatMap
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.token_strip import Chip, TokenStrip

if TYPE_CHECKING:
    from workbench.core.model.model import Model


class MemoryPanel(ModelPanel):
    title = "Memory"
    purpose = "See which feed-forward neurons fire on a token, and which words each of them promotes."

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.view: Memories | None = None
        self._asked: tuple[int, int | None] = (-1, None)
        self.map = HeatMap("token", "layer", "coefficient × value norm")
        self.one_layer = QCheckBox("Marked layer only")
        self.one_layer.setToolTip("List only the neurons of the layer that is marked on the map.")
        self.table = Table({"Neuron": 68, "Coefficient": 84, "× norm": 62, "Promotes": 0})
        self.caption, self.neuron_name, self.copy = heading(), heading(), CopyCommand()
        self.over_prompt = TokenStrip(lines=3)
        self.promotes, self.suppresses = (Bars("{:+.2f}".format, full=None) for _ in range(2))
        overview = card(row(heading("Strongest neuron"), STRETCH, self.copy), (self.map, 1))
        detail = card(
            *(self.neuron_name, hint("Its key, over the prompt"), self.over_prompt),
            *(
                hint("Its value promotes (logits)"),
                (self.promotes, 3),
                hint("and suppresses"),
                (self.suppresses, 2),
            ),
        )
        fired = card(row(self.caption, STRETCH, self.one_layer), (self.table, 1))
        self.set_body(Columns((overview, 38), (fired, 41), (detail, 21)))
        self.map.cell_chosen.connect(lambda layer, token: state.select(layer=layer, token=token, neuron=None))
        self.table.row_chosen.connect(self._choose)
        self.over_prompt.chosen.connect(lambda token: state.select(token=token))
        self.one_layer.toggled.connect(self.invalidate)
        state.prompt_changed.connect(self.invalidate)
        state.selection_changed.connect(self._follow_selection)

    def _wanted(self) -> tuple[int, int | None]:
        selection = self.state.selection
        return selection.token, selection.layer if self.one_layer.isChecked() else None

    def refresh(self, model: Model) -> None:
        prompt, wanted = self.state.prompt, self._wanted()
        self.view, self._asked = None, wanted
        self.look(lambda: core.memories(model, prompt, *wanted), self._show)
        self.copy.offer_on(model, "inspect", prompt, out="activations.safetensors")

    def _follow_selection(self) -> None:
        if self._wanted() != self._asked:
            self.invalidate()
        elif self.view:
            self._draw_selection(self.view)

    def _choose(self, place: int) -> None:
        if self.view:
            neuron = self.view.fired[place]
            self.state.select(layer=neuron.layer, neuron=neuron.index)

    def _show(self, view: Memories) -> None:
        self.view = view
        layers = [str(layer) for layer in range(len(view.strongest))]
        self.map.set_matrix(view.strongest, layers, view.labels, view.typical_top)
        self.caption.setText(f"Firing on “{view.labels[view.token]}”")
        self.table.set_rows([_cells(neuron, view.token) for neuron in view.fired])
        self._draw_selection(view)

    def _draw_selection(self, view: Memories) -> None:
        selection = self.state.selection
        self.map.mark(selection.layer, view.token)
        if not view.fired:
            self.neuron_name.setText("No neuron fires here")
            self.over_prompt.set_chips([])
            self.promotes.set_values([])
            self.suppresses.set_values([])
            return
        places = {(neuron.layer, neuron.index): place for place, neuron in enumerate(view.fired)}
        place = places.get((selection.layer, selection.neuron), 0)  # type: ignore[arg-type]
        neuron = view.fired[place]
        self.table.selectRow(place)
        self.neuron_name.setText(f"Layer {neuron.layer}, neuron {neuron.index}")
        peak = float(abs(neuron.coefficients).max())
        pairs = zip(view.labels, neuron.coefficients.tolist(), strict=True)
        self.over_prompt.set_chips([Chip(text, f"{text}: {c:.3g}", c / peak) for text, c in pairs], view.token)
        self.promotes.set_values(neuron.promotes)
        self.suppresses.set_values(neuron.suppresses)


def _cells(neuron: Neuron, token: int) -> tuple[str, float, float, str]:
    coefficient = float(neuron.coefficients[token])
    raised = neuron.promotes if coefficient > 0 else neuron.suppresses  # a negative coefficient turns the value round
    words = " ".join(text for text, _ in raised[:5])
    return f"L{neuron.layer}.{neuron.index}", coefficient, coefficient * neuron.value_norm, words
