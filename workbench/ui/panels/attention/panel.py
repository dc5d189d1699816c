from __future__ import annotations

from typing import TYPE_CHECKING

from workbench import core
from workbench.core.inspection.views import Attention
from workbench.ui.panels.attention.head_grid import HeadGrid
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.state import State
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import (
    STRETCH,
    card,
    column,
    heading,
    hint,
    holder,
    label,
    row,
    scrolling,
)
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.heat_map import HeatMap

if TYPE_CHECKING:
    from workbench.core.model.model import Model

_RANKED = 30


class AttentionPanel(ModelPanel):
    title = "Attention"
    purpose = "See which earlier tokens each head of a model reads from."

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.view: Attention | None = None
        self._asked_layer = 0
        self.grid, self.ranking, self.copy = HeadGrid(), Bars(), CopyCommand()
        self.map = HeatMap("key (read from)", "query (reading)", "attention")
        self.caption, self._ranking_caption = heading(), label("", "heading", wrap=True)
        heads = scrolling(holder(column(self.grid, STRETCH)))
        self.set_body(
            Columns(
                (card(heading("All heads"), hint("Layers run down, heads across."), (heads, 1)), 32),
                (card(row(self.caption, STRETCH, self.copy), (self.map, 1)), 49),
                (card(self._ranking_caption, (self.ranking, 1)), 19),
            )
        )
        self.grid.head_chosen.connect(lambda layer, head: state.select(layer=layer, head=head, neuron=None))
        self.map.cell_chosen.connect(lambda query, _: state.select(token=query))
        state.prompt_changed.connect(self.invalidate)
        state.selection_changed.connect(self._follow_selection)

    def refresh(self, model: Model) -> None:
        prompt, layer = self.state.prompt, self.state.selection.layer
        self.view, self._asked_layer = None, layer
        self.look(lambda: core.attention(model, prompt, layer), self._show)
        self.copy.offer_on(model, "inspect", prompt, out="activations.safetensors")

    def _show(self, view: Attention) -> None:
        self.view = view
        self.grid.set_thumbnails(view.thumbnails)
        self._draw_head(view)

    def _follow_selection(self) -> None:
        if self.state.selection.layer != self._asked_layer or not self.isVisible():
            self.invalidate()
        elif self.view:
            self._draw_head(self.view)

    def _draw_head(self, view: Attention) -> None:
        selection = self.state.selection
        pattern, query = view.patterns[selection.head], selection.token_among(len(view.labels))
        self.grid.mark(view.layer, selection.head)
        self.caption.setText(f"Layer {view.layer}, head {selection.head}")
        self.map.set_matrix(pattern, view.labels, view.labels, top=1.0)
        self.map.mark(query)
        self._ranking_caption.setText(f"Where “{view.labels[query]}” looks")
        keys = (-pattern[query, : query + 1]).argsort()[:_RANKED]
        self.ranking.set_values((view.labels[key], float(pattern[query, key])) for key in keys)
