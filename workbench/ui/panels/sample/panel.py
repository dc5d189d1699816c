from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from PySide6.QtGui import QGuiApplication

from workbench import core
from workbench.core.sampling.options import Drawn, Sample, SampleOptions
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.state import State
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import (
    STRETCH,
    button,
    card,
    heading,
    hint,
    label,
    percent,
    row,
    settings_card,
)
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.form import Form
from workbench.ui.widgets.token_strip import Chip, TokenStrip

if TYPE_CHECKING:
    from workbench.core.model.model import Model


class SamplePanel(ModelPanel):
    title = "Sample"
    purpose = "Let a model continue the prompt, and see how likely each of its choices was."

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.result: Sample | None = None
        self._drawn: list[Drawn] = []
        self._prompt = ""
        self.form = Form(SampleOptions, ["max_tokens", "temperature", "top_k", "top_p", "seed"])
        self.start = button("Sample", "Continue the prompt, or stop.", self.guarded(self._toggle), "primary")
        self.origin = hint("Press Sample to continue the prompt.")
        self.tokens, self.bars, self.copy = TokenStrip(break_lines=True), Bars(), CopyCommand()
        self.note = hint()
        self._copy_text = button("Copy text", "Copy the prompt and its continuation.", self._to_clipboard, "quiet")
        self._copy_text.setEnabled(False)
        self._bars_caption = label("Likeliest tokens", "heading", wrap=True)
        output = card(
            row(heading("Continuation"), STRETCH, self._copy_text, self.copy),
            self.origin,
            (self.tokens, 1),
            self.note,
        )
        detail = card(self._bars_caption, hint("The model's own probabilities, before any filter."), (self.bars, 1))
        self.set_body(Columns((settings_card(self.start, self.form, STRETCH), 19), (output, 58), (detail, 23)))
        self.tokens.chosen.connect(self._explain)
        state.bridge.tasks_changed.connect(self._label_button)

    def _label_button(self) -> None:
        self.start.setText("Stop" if "sample" in self.state.bridge.tasks else "Sample")

    def _toggle(self) -> None:
        if "sample" in self.state.bridge.tasks:
            self.state.bridge.stop("sample")
            return
        model, prompt, options = self.state.model, self.state.prompt, self.form.value()
        assert model
        self.result, self._drawn, self._prompt = None, [], prompt
        self.tokens.set_chips([])
        self.bars.set_values([])
        self.note.clear()
        self._copy_text.setEnabled(False)
        self.copy.withdraw("There is no result yet.")
        # A sample is a record of one draw, so it stays when the model or prompt moves on, and says whose it is.
        self.origin.setText(f"By {model.title}, after “{'…' * (len(prompt) > 200)}{prompt[-200:]}”")
        self.submit(
            "sample",
            lambda: core.sample(model, prompt, options),
            lambda result: self._finish(result, model, options),
            on_event=self._add,
        )

    def _add(self, drawn: Drawn) -> None:
        self._drawn.append(drawn)
        token = drawn.token
        self.tokens.extend([Chip(token.label, f"{token.label}  {percent(token.probability)}", token.probability)])
        if len(self._drawn) == 1:
            self._explain(0)

    def _explain(self, place: int) -> None:
        token, likeliest = self._drawn[place].token, self._drawn[place].likeliest
        self._bars_caption.setText(f"Likeliest at token {place + 1}")
        self.bars.set_candidates(likeliest if token in likeliest else (*likeliest, token), token.label)

    def _finish(self, result: Sample, model: Model, options: SampleOptions) -> None:
        self.result = result
        slid = f" The text outgrew the context of {model.network.config.context} tokens, so the window slid."
        self.note.setText(
            f"{len(result.ids):,} tokens at {result.tokens_per_second:,.0f} a second, seed {result.seed}. "
            f"Stronger colour means more likely; click a token for its rivals.{slid * result.window_slid}"
        )
        self._copy_text.setEnabled(True)
        self.copy.offer_on(model, "sample", self._prompt, **asdict(replace(options, seed=result.seed)))

    def _to_clipboard(self) -> None:
        if self.result:
            QGuiApplication.clipboard().setText(self._prompt + self.result.text)
