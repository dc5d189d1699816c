import numpy as np
from PySide6.QtWidgets import QCheckBox

from workbench import core
from workbench.core.inspection.views import HEAD_KINDS, Attention, Contributions, Floats, ranked_heads
from workbench.core.model.abilities import Ability
from workbench.core.model.sites import Unit
from workbench.ui.panels.attention.head_grid import HeadGrid
from workbench.ui.panels.attention.lines import AttentionLines
from workbench.ui.panels.base import PICTURE, CopyCommand, ModelPanel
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
from workbench.ui.widgets.controls import AUTO, Control, Value, typed
from workbench.ui.widgets.heat_map import HeatMap
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.token_strip import TokenStrip

_RANKED = 30


class AttentionPanel(ModelPanel):
    title, needs = "Attention", (Ability.ATTENTION,)
    selects = ("layer", "head", "token")

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.view: Attention | None = None
        self._asked: Unit | None = None  # None while the head that matters most is being found
        self._reasons: dict[Unit, str] = {}  # why that one is shown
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
        self.reason = hint()
        picture = card(row(self.caption, STRETCH, self.copy), self.reason, (self.pictures, 1), self.text)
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
        state.answer_changed.connect(self.invalidate)
        state.selection_changed.connect(self._follow_selection)

    def controls(self) -> dict[str, Control]:
        return {
            "page": self.pictures,
            "overview": self.overview,
            "ranked_by": self.kind,
            "by_value_norm": self.weighted,
            "details": self.details,
            "key": Value(lambda: AUTO if self._key is None else self._key, self._restore_key),
        }

    def _restore_key(self, key: object) -> None:
        self._key = None if key == AUTO else typed(key, int)
        self._draw_query()

    def _head(self) -> Unit:
        return Unit("head", self.state.selection.layer, self.state.selection.head)

    def refresh(self, model: core.Model) -> None:
        prompt, weighted = self.state.asked, self.weighted.isChecked()
        self._reasons = {}
        if any(each.unit == self._head() for each in model.interventions):  # or zeroing it would swap it for another
            self.state.select(head=self._head().index)
        if self.state.head_is_chosen:
            self._look_at_head(model)
        else:
            self._find_leading_head(model)
        self.grid.set_pending()
        self.look_aside("heads", lambda: core.attention_thumbnails(model, prompt, weighted), self.grid.set_thumbnails)
        self._rank_heads()

    def _find_leading_head(self, model: core.Model) -> None:
        """A model whose logit cannot be split stays at the selected head."""
        state, prompt, answer = self.state, self.state.asked, self.state.answer

        def found(parts: Contributions) -> None:
            layer = state.selection.layer if state.selection.unit else None  # a selected neuron keeps its layer
            head, added = parts.leading_head(layer)
            among = "all heads" if layer is None else "this layer's heads"
            self._reasons = {head: f"Of {among}, it adds most to the logit of “{parts.answer}” ({added:+.2f})."}
            if not state.head_is_chosen:
                state.suggest(layer=head.layer, head=head.index)
            self._look_at_head(model)

        self.view = self._asked = None
        state.bridge.submit(
            self.job_name(PICTURE),
            lambda: core.contributions(model, prompt, answer=answer),
            found,
            lambda _: self._look_at_head(model),
            on_stop=self.conceal,
        )

    def _look_at_head(self, model: core.Model) -> None:
        prompt, head, weighted = self.state.asked, self._head(), self.weighted.isChecked()
        self.view, self._asked = None, head
        self.look(lambda: core.attention(model, prompt, head, weighted), self._show)
        self.copy.offer_on(model, "attention", prompt, head, weighted=weighted)

    def _rank_heads(self) -> None:
        model, kind = self.state.model, self.kind.currentText()

        def show(scores: dict[str, Floats]) -> None:
            self.ranked.setAccessibleName(f"Heads by their {kind} score")
            self.ranked.set_rows(ranked_heads(scores[kind]))

        if model and self.overview.currentIndex() == 1:
            self.look_aside("ranks", lambda: core.head_scores(model), show)
        else:
            self.cancel_job("ranks")
            self.ranked.set_rows([])

    def _follow_selection(self) -> None:
        if not (self.isVisible() and self.state.model):
            self.invalidate()
        elif self._head() != self._asked and (self._asked or self.state.head_is_chosen):
            self._look_at_head(self.state.model)
        else:
            self._draw_query()

    def _show(self, view: Attention) -> None:
        self.view = view
        self.grid.mark(view.head.layer, view.head.index)
        self.caption.setText(f"Layer {view.head.layer}, head {view.head.index}")
        self.reason.setText(self._reasons.get(view.head, ""))
        self.reason.setVisible(view.head in self._reasons)
        weighted = ", by value norm" * self.weighted.isChecked()
        for picture in (self.map, self.lines):
            picture.setAccessibleName(f"Attention in layer {view.head.layer}, head {view.head.index}{weighted}")
        self.map.set_matrix(view.pattern, view.labels, view.labels, top=1.0, masked=view.masked)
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
        keys = view.strongest_keys(query)
        key = self._key if self._key is not None and self._key in keys else keys[0]
        self.map.mark(query, key)
        self.text.select(query)
        self._shade(query)
        self._ranking_caption.setText(f"Where “{view.labels[query]}” looks")
        for picture in (self.ranking, self.text):
            picture.setAccessibleName(f"Where “{view.labels[query]}” looks, in {view.head}")
        pair = f"“{view.labels[query]}” to “{view.labels[key]}”"
        self.channels.setAccessibleName(f"Query × key by channel, from {pair}, in {view.head}")
        self.ranking.set_values((view.labels[each], float(view.pattern[query, each])) for each in keys[:_RANKED])
        product = view.product(query, key)
        self.score.setText(
            f"From {pair}, the products sum to a score of {product.sum():.2f}. "
            f"Its share is {view.pattern[query, key]:.1%}."
        )
        factors = [
            f"#{n}  {q:.2f} × {k:.2f}" for n, (q, k) in enumerate(zip(view.queries[query], view.keys[key], strict=True))
        ]
        self.channels.set_values((factors[n], float(product[n])) for n in np.argsort(-np.abs(product)))
