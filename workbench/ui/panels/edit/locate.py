"""Causal traces, of the prompt or averaged over a fact file."""

from typing import Any

import numpy as np
from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.editing.request import Edited
from workbench.core.events import Notice
from workbench.core.inspection.views import TRACED, AverageTrace, Trace
from workbench.core.lessons.origin import Origin
from workbench.core.text.facts import find_subject
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.edit.fact_source import FactSource
from workbench.ui.panels.edit.settings import EditSettings
from workbench.ui.panels.results import from_plain, model_of, of_model
from workbench.ui.widgets.basics import STRETCH, choice, column, hint, holder, label, percent, row
from workbench.ui.widgets.controls import typed
from workbench.ui.widgets.heat_map import HeatMap

_INVITATION = "Locate corrupts the subject, restores one state at a time, and maps how much of the answer comes back."
_KIND = "trace"


class LocatePage(QWidget):
    def __init__(self, panel: ModelPanel, settings: EditSettings) -> None:
        super().__init__()
        self._settings = settings
        self._panel, self._state = panel, panel.state
        self.result: Trace | AverageTrace | None = None
        self._model: core.Model | None = None
        self.kind = choice("The state that is restored.", "Residual", "Feed-forward", "Attention")
        self.kind.setMinimumContentsLength(12)
        self.map = HeatMap("layer", "token restored (* is corrupted)", "probability of the answer", slanted=False)
        self.caption, self.copy = label(_INVITATION, wrap=True), CopyCommand()
        self.left_out, self.reason = hint(), hint()
        self.small_map = HeatMap("layer", "", "probability", slanted=False)
        self.beside_report = holder(column(self.reason, (self.small_map, 1)))
        self.beside_report.origin = self.origin  # type: ignore[attr-defined]
        self.setLayout(column(self.caption, self.left_out, (self.map, 1), row(self.kind, STRETCH, self.copy)))
        self.kind.currentIndexChanged.connect(lambda: self._show(self.result))
        self.map.cell_chosen.connect(self._pick)
        self.forget()

    def _suits(self, model: core.Model) -> bool:
        """A trace outlives one edit on top of its model, since it shows why that edit went where it did."""
        traced = self._model
        return bool(
            traced and model.network is traced.network and traced.changes in (model.changes, model.undo().changes)
        )

    def follow(self, model: core.Model) -> None:
        if self._model and self._suits(model):
            self._is_of_earlier = model.changes != self._model.changes
            self._show(self.result)
        else:
            self.forget()

    def origin(self) -> Origin:
        settings = {"restored": self.kind.currentText()} | ({"subject": self._traced[1]} if self._traced[1] else {})
        return Origin(self._model.title if self._model else "", self._traced[0], settings)

    def stored(self) -> Any:
        model = self._state.model
        if not (model and self._model and self.result and self._suits(model)):
            return {}
        found = {"of_prompt" if isinstance(self.result, Trace) else "average": self.result}
        return of_model(model, **found, traced=self._traced, before_edit=model.changes != self._model.changes)

    def restore(self, stored: dict[str, Any]) -> None:
        model = model_of(stored, self._state.model)
        if "of_prompt" in stored:
            result = from_plain(stored["of_prompt"], Trace)
            rows, maps = result.labels, [result.maps[kind] for kind in TRACED]
        else:
            result = from_plain(stored["average"], AverageTrace)
            rows, maps = result.roles, [each[kind] for each in (result.effects, result.intervals) for kind in TRACED]
        if not rows or any(each.shape != (len(rows), model.network.config.layers) for each in maps):
            raise ValueError("its maps do not fit the model")
        traced, is_earlier = typed(stored["traced"], tuple[str, str]), typed(stored["before_edit"], bool)
        self.forget()
        self._model, self._traced, self._is_of_earlier = model.undo() if is_earlier else model, traced, is_earlier
        self._show(result)

    def show_edit(self, edited: Edited) -> bool:
        """Mark its place in the small copy of the map, if the map is of its prompt."""
        (statement,), trace = edited.model.edits[-1].statements, self.result
        if not isinstance(trace, Trace) or self._traced != (statement.prompt, statement.subject.casefold()):
            return False
        for each in (self.map, self.small_map):
            each.mark(trace.subject[1] - 1, edited.layer)
        self.reason.setText(f"The trace before the edit. Layer {edited.layer} was changed: {edited.layer_reason}.")
        return True

    def forget(self) -> None:
        self._panel.cancel_job(_KIND)
        self.result = self._model = None
        self._traced, self._is_of_earlier = ("", ""), False
        self.caption.setText(_INVITATION)
        self.left_out.clear()
        self.left_out.hide()
        self.map.set_matrix(np.full((1, 1), np.nan, np.float32), [""], [""], 1.0)
        self.map.mark(-2, -2)
        self.copy.withdraw("There is no result yet.")

    def _begin(self) -> core.Model:
        self.forget()
        self._model = self._panel.model
        self._settings.page_started.emit(self)
        return self._model

    def start(self) -> None:
        prompt, subject, chosen = self._state.asked, self._settings.subject.text(), self._state.fact
        find_subject(self._state.prompt, subject)
        answer, seed = (
            chosen.answer if chosen and chosen.prompt == self._state.prompt else "",
            self._settings.options().seed,
        )
        model = self._begin()
        self._traced = self._state.prompt.rstrip(), subject.strip().casefold()
        self.copy.offer_on(model, "trace", prompt, subject=subject, answer=answer or None, seed=seed)
        self._panel.submit(
            _KIND, lambda: core.trace(model, prompt, subject, answer, seed), self._show, on_event=self._show
        )

    def start_file(self, source: FactSource) -> None:
        seed, model = self._settings.options().seed, self._begin()
        self.copy.offer_on(model, "trace", **source.flags, seed=seed)
        work = source.then(lambda facts: core.trace_facts(model, facts, seed), need="answer")
        self._panel.submit(_KIND, work, self._show, on_event=self._show)

    def _show(self, result: object) -> None:
        kind = TRACED[self.kind.currentIndex()]
        if isinstance(result, Trace):
            values, corrupted = result.maps[kind], range(*result.subject)
            rows = [text + "*" * (n in corrupted) for n, text in enumerate(result.labels)]
            window = f" {result.window} layers are restored at a time." * (kind != TRACED[0] and result.window > 1)
            text = result.doubt or (
                f"“{result.answer}” has {percent(result.clean)}, and {percent(result.corrupted)} with the subject "
                f"corrupted.{window} Click a cell to edit its layer."
            )
        elif isinstance(result, AverageTrace):
            values, rows, widths = result.effects[kind], list(result.roles), result.intervals[kind]
            peak = np.unravel_index(np.nanargmax(values[:3]), values[:3].shape)
            margin = f" ± {widths[peak]:.2f} (95%)" * bool(np.isfinite(widths[peak]))
            text = (
                f"The mean rise over the {result.known} of {result.asked} facts that the model knows. On the subject, "
                f"it peaks in layer {peak[1]} at {values[peak]:.2f}{margin}."
            )
        else:
            if isinstance(result, Notice) and self.left_out.text().count("\n") < 2:
                self.left_out.setText(f"{self.left_out.text()}\n{result.text}".strip())
                self.left_out.show()
            return
        self.result = result
        self.caption.setText("Before the newest edit: " * self._is_of_earlier + text)
        layers, top = list(map(str, range(values.shape[1]))), max(0.01, float(np.nan_to_num(values).max()))
        for each in (self.map, self.small_map):
            each.setAccessibleName(f"Causal trace: restoring the {self.kind.currentText().lower()} state")
            each.set_matrix(values, rows, layers, top)

    def _pick(self, token: int, layer: int) -> None:
        if self.result:
            self.map.mark(token, layer)
            self._settings.form.boxes["layer"].setText(str(layer))
            self._state.select(layer=layer, neuron=None)
