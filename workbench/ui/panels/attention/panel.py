from __future__ import annotations

import numpy as np
from PySide6.QtWidgets import QCheckBox

from workbench import core
from workbench.core.inspection.views import HEAD_KINDS, Attention, Floats, ranked_heads
from workbench.core.model.abilities import Ability
from workbench.core.model.sites import Unit
from workbench.ui.panels.attention.head_grid import HeadGrid
from workbench.ui.panels.attention.lines import AttentionLines
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.intervention import InterventionControl
from workbench.ui.state import State
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import (
    STRETCH,
    card,
    choice,
    column,
    heading,
    hint,
    holder,
    label,
    row,
    scrolling,
    tabs,
)
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.heat_map import HeatMap
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.token_strip import TokenStrip

_RANKED = 30


class AttentionPanel(ModelPanel):
    title, needs = "Attention", (Ability.ATTENTION,)

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.view: Attention | None = None
        self._asked: Unit | None = None
        self._key: int | None = None  # of the pair whose product is shown; by default the strongest
        self.grid, self.ranked = HeadGrid(), Table({"Head": 0, "Score": 70})
        self.kind = choice("Measured on random tokens that are said twice.", *HEAD_KINDS)
        self.overview = tabs(
            All_heads=column(
                hint("Layers run down, heads across."), (scrolling(holder(column(self.grid, STRETCH))), 1)
            ),
            Ranked=column(self.kind, (self.ranked, 1)),
        )
        self.caption, self.copy, self.weighted = heading(), CopyCommand(), QCheckBox("By value norm")
        self.weighted.setToolTip("Multiply each share by the size of what that token's value writes, then rescale.")
        self.map, self.lines = HeatMap("key (read from)", "query (reading)", "attention"), AttentionLines()
        self.pictures, self.text = tabs(Heat_map=self.map, Lines=self.lines), TokenStrip(lines=2)
        self.pictures.setCornerWidget(self.weighted)
        self.ranking, self._ranking_caption = Bars(), label("", "heading", wrap=True)
        self.score, self.control = label(wrap=True), InterventionControl(state)
        self.channels = Bars("{:+.2f}".format, full=None)
        self.details = tabs(
            Looks=column(self._ranking_caption, (self.ranking, 1)),
            Score=column(
                self.score, (self.channels, 1), hint("Query × key by channel. Click the map for another pair.")
            ),
            Change=self.control,
        )
        picture = card(row(self.caption, STRETCH, self.copy), (self.pictures, 1), self.text)
        self.set_body(Columns((card(self.overview), 28), (picture, 47), (card(self.details), 25)))

        self.grid.head_chosen.connect(lambda layer, head: state.select_unit(Unit("head", layer, head)))
        self.ranked.row_chosen.connect(lambda place: state.select_unit(self.ranked.rows[place][0]))
        self.map.cell_chosen.connect(self._choose_pair)
        for tokens in (self.text, self.lines):
            tokens.hovered.connect(self._shade)
            tokens.chosen.connect(lambda token: state.select(token=token))
        self.overview.currentChanged.connect(self._rank_heads)
        self.kind.currentIndexChanged.connect(self._rank_heads)
        self.weighted.toggled.connect(self.invalidate)
        state.prompt_changed.connect(self.invalidate)
        state.selection_changed.connect(self._follow_selection)

    def _head(self) -> Unit:
        return Unit("head", self.state.selection.layer, self.state.selection.head)

    def refresh(self, model: core.Model) -> None:
        prompt, weighted = self.state.asked, self.weighted.isChecked()
        self._look_at_head(model)
        self.grid.set_pending()
        self.look_aside("heads", lambda: core.attention_thumbnails(model, prompt, weighted), self.grid.set_thumbnails)
        self._rank_heads()

    def _look_at_head(self, model: core.Model) -> None:
        prompt, head, weighted = self.state.asked, self._head(), self.weighted.isChecked()
        self.view, self._asked = None, head
        self.look(lambda: core.attention(model, prompt, head, weighted), self._show)
        self.copy.offer_on(model, "attention", prompt, head, weighted=weighted)

    def _rank_heads(self) -> None:
        model, kind = self.state.model, self.kind.currentText()

        def show(scores: dict[str, Floats]) -> None:
            self.ranked.set_rows(ranked_heads(scores[kind]))

        if model and self.overview.currentIndex() == 1:
            self.look_aside("ranks", lambda: core.head_scores(model), show)
        else:
            self.cancel_job("ranks")
            self.ranked.set_rows([])

    def _follow_selection(self) -> None:
        if not (self.isVisible() and self.state.model):
            self.invalidate()
        elif self._head() != self._asked:
            self._look_at_head(self.state.model)
        else:
            self._draw_query()

    def _show(self, view: Attention) -> None:
        self.view = view
        self.grid.mark(view.head.layer, view.head.index)
        self.caption.setText(f"Layer {view.head.layer}, head {view.head.index}")
        self.map.set_matrix(view.pattern, view.labels, view.labels, top=1.0)
        self.text.set_labels(view.labels)
        self.control.set_unit(view.head)
        self._draw_query()

    def _choose_pair(self, query: int, key: int) -> None:
        self._key = key
        self.state.select(token=query)
        self._draw_query()

    def _shade(self, query: int) -> None:
        if view := self.view:
            self.text.set_shades(view.pattern[query].tolist())
            self.lines.show_head(view, query)

    def _draw_query(self) -> None:
        if not (view := self.view):
            return
        query = self.state.selection.token_among(len(view.labels))
        keys = np.argsort(-view.pattern[query, : query + 1])[:_RANKED]
        key = self._key if self._key is not None and self._key <= query else int(keys[0])
        self.map.mark(query, key)
        self.text.select(query)
        self._shade(query)
        self._ranking_caption.setText(f"Where “{view.labels[query]}” looks")
        self.ranking.set_values((view.labels[each], float(view.pattern[query, each])) for each in keys)
        product = view.product(query, key)
        self.score.setText(
            f"From “{view.labels[query]}” to “{view.labels[key]}”, the products sum to a score of {product.sum():.2f}. "
            f"Its share is {view.pattern[query, key]:.1%}."
        )
        factors = [
            f"#{n}  {q:.2f} × {k:.2f}" for n, (q, k) in enumerate(zip(view.queries[query], view.keys[key], strict=True))
        ]
        self.channels.set_values((factors[n], float(product[n])) for n in np.argsort(-np.abs(product)))
