from dataclasses import replace
from typing import Any

from PySide6.QtWidgets import QLineEdit

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.model.abilities import Ability
from workbench.core.sampling.options import Distribution, SampleOptions
from workbench.core.workspace import RESULTS
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.results import kept_by
from workbench.ui.panels.sample.chat import ChatPage
from workbench.ui.panels.sample.compare import ComparePage
from workbench.ui.panels.sample.text import TextPage
from workbench.ui.state import State
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import STRETCH, button, card, hint, label, percent, row, settings_card, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control, Value
from workbench.ui.widgets.form import Form

_DIALS = {"temperature": 2.0, "top_k": 100, "top_p": 1.0, "min_p": 1.0, "repetition_penalty": 2.0}


class SamplePanel(ModelPanel):
    title, needs = "Sample", (Ability.CAUSAL,)

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.shown: Distribution | None = None
        self.form = Form(SampleOptions, ["max_tokens", *_DIALS, "seed"], dials=_DIALS)
        self.stop = QLineEdit(placeholderText="Stop at, such as .|\\n")
        self.stop.setToolTip("The text ends before any of these. Separate them with |, and write \\n for a line break.")
        self.start = button("Sample", "Start, or stop.", self.guarded(self._toggle), "primary")
        self.text, self.compare = TextPage(self, self.options), ComparePage(self, self.options)
        self.chat = ChatPage(self, self.options)
        self.step = button("Step", "Draw one more token.", self.guarded(self.text.step))
        self.pages = tabs(Text=self.text, Compare=self.compare, Chat=self.chat)
        self.bars, self._caption, self._kept = Bars(full=None), label("Next token", "heading", wrap=True), hint()
        self.bars.setToolTip("Click a token to go on with it. Grey ones are cut off by the filters.")
        links = [
            button(title, f"Open the chosen token in {title}.", lambda title=title: self.text.open_in(title), "quiet")  # type: ignore[misc]
            for title in ("Attention", "Memory")
        ]
        detail = card(self._caption, self._kept, (self.bars, 1), row(*links))
        settings = settings_card(row((self.start, 2), (self.step, 1)), self.form, self.stop, STRETCH)
        self.set_body(Columns((settings, 20), (card((self.pages, 1)), 57), (detail, 23)))
        self.bars.chosen.connect(lambda place: self.guarded(lambda: self._take(place))())
        self.form.changed.connect(self.look_ahead)
        self.text.moved.connect(self.look_ahead)
        self.text.started.connect(lambda: self.pages.setCurrentWidget(self.text))
        state.prompt_changed.connect(self.invalidate)
        state.comparison_wanted.connect(self.guarded(self._compare))
        state.bridge.tasks_changed.connect(self._label_button)

    def controls(self) -> dict[str, Control]:
        return {
            "page": self.pages,
            "sampling": self.form,
            "stop_at": self.stop,
            "shading": self.text.shading,
            "below": self.text.below,
            "against": self.compare.other.as_value(),
            "system": self.chat.system,
            "message": self.chat.message,
            "chat_view": self.chat.views,
        }

    def results(self) -> dict[str, Value]:
        return {"tree": kept_by(self.text), "comparison": kept_by(self.compare), "chat": kept_by(self.chat)}

    def restore_state(self, stored: dict[str, Any]) -> None:
        """A view with no samples of its own is about its prompt, so the bars go back there."""
        if RESULTS not in stored and self.text.current is not None and not self.has_any_job():
            self.text.return_to_prompt()
        super().restore_state(stored)

    def options(self) -> SampleOptions:
        stops = self.stop.text().replace("\\n", "\n").split("|")
        return replace(self.form.value(), stop=tuple(stops))

    def refresh(self, model: core.Model) -> None:
        self.compare.follow()
        self.chat.follow(model)
        self.look_ahead()
        self.reveal()

    def look_ahead(self) -> None:
        """The bars show the current model at the chosen token, or after the prompt."""
        model, (where, ids) = self.state.model, self.text.place()
        try:
            options = self.options()
        except WorkbenchError as error:  # half typed, perhaps
            self._kept.setText(str(error))
            return
        if model:
            self._caption.setText(where)
            self.bars.setAccessibleName(f"The chance of being drawn, {where.lower()}")
            self.state.bridge.submit(
                "Sample bars", lambda: core.distribution(model, ids, options), self._show, self._blank
            )

    def _blank(self, message: str) -> None:
        self.shown = None
        self.bars.set_values([])
        self._kept.setText(message)

    def _show(self, found: Distribution) -> None:
        self.shown, pairs = found, list(zip(found.candidates, found.chances, strict=True))
        greyed = {place for place, chance in enumerate(found.chances) if not chance}
        self.bars.set_values(
            [(each.label, chance or each.probability) for each, chance in pairs], self.text.chosen_label, greyed
        )
        self._kept.setText(
            f"The chance of being drawn. The filters keep {found.kept:,} token{'s' * (found.kept > 1)}, with "
            f"{percent(found.kept_probability)} of the model's probability."
        )

    def _take(self, place: int) -> None:
        if self.shown:
            self.pages.setCurrentWidget(self.text)
            self.text.branch(self.shown.candidates[place], self.shown)

    def _label_button(self) -> None:
        busy = self.has_job("sample")
        self.start.setText("Stop" if busy else "Sample")
        self.step.setEnabled(not busy)

    def _compare(self) -> None:
        self.pages.setCurrentWidget(self.compare)
        self.compare.other.pick_first()
        self.compare.start()

    def _toggle(self) -> None:
        if self.has_job("sample"):
            self.stop_job("sample")
        else:
            (self.text, self.compare, self.chat)[self.pages.currentIndex()].start()
