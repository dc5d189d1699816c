"""Samples from fixed prompts as a run learns, and the answers that the user pins."""

import html

from PySide6.QtWidgets import QLineEdit, QTextEdit, QWidget

from workbench.core.training.recipe import Controls
from workbench.ui.panels.train.watcher import Watcher
from workbench.ui.state import State
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import button, column, hint, row

_SHOWN = 24


class Samples(QWidget):
    def __init__(self, state: State, watcher: Watcher, controls: Controls) -> None:
        super().__init__()
        self._state, self._watcher, self._controls = state, watcher, controls
        self.answer = QLineEdit(placeholderText="An answer to the prompt")
        self.answer.setToolTip("Its probability is recorded at each checkpoint, and plotted under pinned answers.")
        self.pin = button("Pin", "Follow this answer's probability.", self._pin)
        self.add = button("Sample the prompt too", "Sample from the prompt at each checkpoint.", self._add, "quiet")
        self._listed, self.text = hint(), QTextEdit(readOnly=True)
        self.text.setObjectName("bare")
        clear = button("Clear", "Drop the added prompts and pins.", self._clear, "quiet")
        self.setLayout(column(row((self.answer, 1), self.pin), row((self.add, 1), clear), self._listed, (self.text, 1)))
        self._drawn: object = None
        self._clear()
        watcher.changed.connect(self._draw)

    def _pin(self) -> None:
        if answer := self.answer.text().strip():
            self._controls.pins = tuple(dict.fromkeys([*self._controls.pins, (self._state.prompt, answer)]))
            self._list()

    def _add(self) -> None:
        self._controls.prompts = tuple(dict.fromkeys([*self._controls.prompts, self._state.prompt]))
        self._list()

    def _clear(self) -> None:
        self._controls.prompts, self._controls.pins = ("",), ()
        self._list()

    def _list(self) -> None:
        self._listed.setText(
            f"Prompts: {len(self._controls.prompts)}. Pins: {len(self._controls.pins)}. "
            "Marked passages are copied from the corpus."
        )

    def showEvent(self, event: object) -> None:
        self._draw()

    def _draw(self) -> None:
        validated = self._watcher.shown.validated[-_SHOWN:] if self._watcher.shown else []
        if not self.isVisible() or validated == self._drawn:
            return
        self._drawn, parts, mark = validated, [], theme.color("bad_tint").name()
        for metrics in reversed(validated):
            for prompt, stretches in (metrics.samples or {}).items():
                text = "".join(
                    f"<span style='background: {mark}'>{html.escape(each)}</span>" if copied else html.escape(each)
                    for each, copied in stretches
                )
                parts.append(
                    f"<p style='white-space: pre-wrap'><b>Step {metrics.step:,}</b><br>"
                    f"<i>{html.escape(prompt)}</i>{text}</p>"
                )
        self.text.setHtml("".join(parts))
