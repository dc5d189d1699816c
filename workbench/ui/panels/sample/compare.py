"""Two models on one prompt and seed."""

from collections.abc import Callable
from typing import Any

from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.core.events import Job
from workbench.core.lessons.origin import Origin
from workbench.core.sampling.options import Contrast, SampleOptions
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.other_model import OtherModel
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.widgets.basics import column, heading, hint, label, percent, row
from workbench.ui.widgets.controls import typed
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_INVITATION = (
    "Choose another model and press Sample. Both draw with the same noise, so they part only where they differ."
)
_MARKED = 3


class ComparePage(QWidget):
    def __init__(self, panel: ModelPanel, options: Callable[[], SampleOptions]) -> None:
        super().__init__()
        self._options = options
        self._panel = panel
        self.result: list[Contrast] = []
        self._prompt = ""  # of the result
        self.other, self.note = OtherModel(panel.state), hint(_INVITATION)
        self.cost = label(wrap=True)
        self.cost.hide()
        self._titles, self.texts = (
            [heading(), heading()],
            [TokenStrip(break_lines=True, captions=True) for _ in range(2)],
        )
        sides = [(column(title, (text, 1)), 1) for title, text in zip(self._titles, self.texts, strict=True)]
        self.setLayout(column(row(label("Against"), (self.other, 1)), self.note, self.cost, (row(*sides), 1)))

    def follow(self) -> None:
        self.other.follow()

    def origin(self) -> Origin:
        return Origin(" and ".join(each.text() for each in self._titles), self._prompt)

    def stored(self) -> Any:
        titles = [each.text() for each in self._titles]
        return to_plain({"models": titles, "prompt": self._prompt, "samples": self.result}) if self.result else {}

    def restore(self, stored: dict[str, Any]) -> None:
        samples, titles = from_plain(stored["samples"], tuple[Contrast, Contrast]), stored["models"]
        self._show(list(samples), typed(titles, tuple[str, str]), typed(stored["prompt"], str))
        self.cost.hide()

    def start(self) -> None:
        model, prompt, options = self._panel.state.model, self._panel.state.asked, self._options()
        assert model
        open_other, titles = self.other.opener(), (model.title, self.other.currentText())

        def work() -> Job[list[Contrast]]:
            return core.compare_samples(model, open_other(), prompt, options)

        text = self._panel.state.prompt
        self._panel.submit("sample", work, lambda result: self._show(result, titles, text))
        self._panel.cancel_job("cost")
        self.cost.hide()
        if model.interventions:
            self._panel.submit("cost", lambda: core.steering_cost(model), self._show_cost)

    def _show_cost(self, cost: tuple[float, float]) -> None:
        before, after = cost
        self.cost.setText(
            f"The interventions take perplexity on the model's usual text from {before:,.1f} to {after:,.1f} "
            f"({after / before - 1:+.0%})."
        )
        self.cost.show()

    def _show(self, result: list[Contrast], titles: tuple[str, str], prompt: str) -> None:
        self.result, self._prompt = result, prompt
        for contrast, title, name, strip in zip(result, self._titles, titles, self.texts, strict=True):
            title.setText(name)
            strip.setAccessibleName(f"A sample of {name}, shaded where the other disagrees")
            most = sorted(contrast.disagreement)[-_MARKED:][:1]
            chips = [
                Chip(
                    text,
                    f"They differ by {percent(gap)}; the other favours {other}",
                    -gap,
                    other * (gap >= max(*most, 0.05)),
                )
                for text, gap, other in zip(contrast.labels, contrast.disagreement, contrast.other_says, strict=False)
            ]
            strip.set_chips(chips or [Chip(text) for text in contrast.labels])
        marks = "Colour shows how far the two disagree; where most, the other's favourite is written below."
        self.note.setText(
            f"Seed {result[0].sample.seed}. "
            + (marks if result[0].disagreement else "Their tokens differ, so nothing is marked.")
        )
