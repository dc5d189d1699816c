import numpy as np
from PySide6.QtWidgets import QLineEdit

from workbench import core
from workbench.core.inspection.views import Contributions, Lens, Surprise
from workbench.core.model.sites import Unit
from workbench.ui.panels.base import AnswerBox, CopyCommand, ModelPanel
from workbench.ui.state import State
from workbench.ui.widgets.basics import Shown, card, column, hint, percent, row, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control, automatic
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.heat_map import HeatMap
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_LENS_COLUMNS = 10
_FULL_SHADE_NATS = 12


class PredictionPanel(ModelPanel):
    title, selects = "Prediction", ("token",)

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.lens: Lens | None = None
        self.parts: Contributions | None = None
        self._token = -1
        self.answer, self.rival = AnswerBox(state, "Answer (the likeliest)"), QLineEdit(placeholderText="Rival")
        self.rival.setToolTip("Explain the answer's logit less this word's, and not less the mean logit.")
        self.lens_map = HeatMap("position (each predicts the next token)", "layer", "probability of its top token")
        self.parts_map = HeatMap(
            "head, then any feed-forward layer", "layer", "direct contribution", slanted=False, signed=True
        )
        self.text, self.text_note, self.copy = TokenStrip(lines=2), hint(), CopyCommand()
        self.lens_map.setAccessibleName("Logit lens: the top token after each layer")
        self.text.setAccessibleName("The text, shaded by each token's loss")
        self.pictures = tabs(Logit_lens=self.lens_map, Contributions=self.parts_map)
        self.pictures.setCornerWidget(self.copy)
        self.caption, self.total = hint(), hint()
        self.rise = CurvePlot("layer", "probability", legend=False, whole_x=True)
        self.ranks, self.largest = (
            Table({"Layer": 44, "Rank": 52, "Probability": 0}),
            Table({"Part": 0, "Contribution": 96}),
        )
        self.details = tabs(
            Through_the_layers=column(self.caption, (self.rise, 1), (self.ranks, 1)),
            Largest_parts=column(self.total, (self.largest, 1)),
        )
        side = card(row((self.answer, 3), (self.rival, 2)), (self.details, 1))
        self.set_body(Columns((card((self.pictures, 1), self.text_note, self.text), 70), (side, 30)))
        self.lens_map.cell_chosen.connect(self._choose_position)
        self.parts_map.cell_chosen.connect(self._open_part)
        for opened in (self.largest.clicked, self.largest.activated):
            opened.connect(lambda index: self._open_listed(index.row()))
        self.text.chosen.connect(lambda token: state.select(token=token))
        self.pictures.currentChanged.connect(self.details.setCurrentIndex)
        self.pictures.currentChanged.connect(self._explain)
        for signal in (state.answer_changed, self.rival.textChanged):
            signal.connect(self._explain)
        state.selection_changed.connect(self._follow_selection)
        state.prompt_changed.connect(self.invalidate)

    def controls(self) -> dict[str, Control]:
        side = automatic(self.details, lambda: self.details.tabText(self.pictures.currentIndex()))
        return {"page": self.pictures, "side": side, "rival": self.rival}

    def refresh(self, model: core.Model) -> None:
        prompt, token = self.state.asked, self.state.selection.token
        self._explain()
        self.look_aside("loss", lambda: core.token_surprise(model, prompt, token), self._shade, on_event=self._shade)

    def _follow_selection(self) -> None:
        if self.state.selection.token != self._token:
            self._explain()
        elif self.lens:
            self._mark(self.lens)

    def _explain(self) -> None:
        model, prompt, answer, rival = self.state.model, self.state.asked, self.state.answer, self.rival.text()
        token = self._token = self.state.selection.token
        if not (model and self.isVisible()):
            self.invalidate()
            return
        self.look(lambda: core.lens(model, prompt, token, answer, _LENS_COLUMNS), self._show_lens)
        self.look_aside("parts", lambda: core.contributions(model, prompt, token, answer, rival), self._show_parts)
        command, options = ("contributions", {"rival": rival or None}) if self.pictures.currentIndex() else ("lens", {})
        self.copy.offer_on(model, command, prompt, token=token, answer=answer or None, **options)

    def _show_lens(self, lens: Lens) -> None:
        self.lens = lens
        self.lens_map.set_matrix(lens.top_probability, list(map(str, range(len(lens.top)))), lens.labels, 1.0, lens.top)
        self._mark(lens)
        probabilities = lens.answer_probability.tolist()
        self.rise.set_curves([Curve.dots("answer", probabilities)])
        self.rise.show_all()
        for each in (self.rise, self.ranks):
            each.setAccessibleName(f"“{lens.answer}” through the layers")
        self.ranks.set_rows(
            [(layer, Shown(rank, ","), percent(probabilities[layer])) for layer, rank in enumerate(lens.answer_rank)]
        )

    def _mark(self, lens: Lens) -> None:
        place = len(lens.labels) - 1 if self._token < 0 else self._token - lens.first
        if 0 <= place < len(lens.labels):
            self.lens_map.mark(self.state.selection.layer, place)
            self.caption.setText(f"“{lens.answer}” after “{lens.labels[place]}”")
        self.text.select(self._token)

    def _show_parts(self, parts: Contributions) -> None:
        self.parts, (layers, heads) = parts, parts.heads.shape
        values, columns = parts.heads, list(map(str, range(heads)))
        if has_neurons := len(parts.feed_forward):
            values, columns = np.column_stack([values, parts.feed_forward]), [*columns, "FF"]
        top = float(np.abs(np.nan_to_num(values)).max()) or 1.0
        self.parts_map.set_matrix(values, list(map(str, range(layers))), columns, top)
        units = "head or neuron" if has_neurons else "head"
        self.total.setText(f"The {parts.title} is {parts.logit:.2f}. Click a {units} to open it.")
        for each in (self.parts_map, self.largest):
            each.setAccessibleName(f"Direct contributions to the {parts.title}")
        self.largest.set_rows(parts.largest)

    def _shade(self, surprise: Surprise) -> None:
        pairs = zip(surprise.labels, np.nan_to_num(surprise.losses).tolist(), strict=True)
        chips = [
            Chip(text, f"{text}  {loss:.2f} nats" if loss else text, -min(1, loss / _FULL_SHADE_NATS))
            for text, loss in pairs
        ]
        self.text.set_chips(chips, self.state.selection.token)
        known = surprise.losses[1:]
        mean = f": {known.mean():.2f} nats on average" if len(known) and np.isfinite(known).all() else ""
        self.text_note.setText(f"The text, shaded by each token's loss{mean}")

    def _choose_position(self, layer: int, place: int) -> None:
        if self.lens:
            self.state.select(layer=layer, token=self.lens.first + place, neuron=None)

    def _open_part(self, layer: int, head: int) -> None:
        if self.parts and head < self.parts.heads.shape[1]:
            self.state.open_unit(Unit("head", layer, head))
        else:
            self.state.select(layer=layer, neuron=None)
            self.state.panel_wanted.emit("Memory")

    def _open_listed(self, place: int) -> None:
        if isinstance(part := self.largest.rows[place][0], Unit):
            self.state.open_unit(part)
