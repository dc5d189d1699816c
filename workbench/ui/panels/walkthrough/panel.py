from __future__ import annotations

from functools import partial

from PySide6.QtCore import QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QHideEvent, QKeyEvent
from PySide6.QtWidgets import QSlider

from workbench import core
from workbench.core.model.abilities import Ability
from workbench.core.walkthrough.steps import LEARNING, Step, Walk
from workbench.ui.panels.base import AnswerBox, ModelPanel
from workbench.ui.panels.head_picker import HeadPicker
from workbench.ui.panels.walkthrough.diagrams import StackDiagram, StageDiagram
from workbench.ui.panels.walkthrough.numbers import NumbersView
from workbench.ui.state import State
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import STRETCH, button, card, hint, holder, label, row, tabs
from workbench.ui.widgets.columns import Fitted
from workbench.ui.widgets.heat_map import ARROWS

_PLAY_MILLISECONDS = 4000
_KEYS = "← and → step, ↓ and ↑ zoom in and out. Up close, point at a number, or move with Shift and an arrow."


class WalkthroughPanel(ModelPanel):
    title, needs = "Walkthrough", (Ability.CAUSAL, Ability.ATTENTION)

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.walk: Walk | None = None
        self.steps: list[Step] = []
        self.place = 0
        self._wanted: tuple[str, str, int] | None = None  # a step's stage and kind, and which of those it is
        self._token = -1
        self.stack, self.stage, self.numbers = StackDiagram(), StageDiagram(), NumbersView()
        self.zoom = tabs(Whole_model=self.stack, Steps=self.stage, Numbers=self.numbers)
        self.zoom.setCurrentWidget(self.stage)
        self.picker, self.answer = HeadPicker(state, "Inside", self.invalidate), AnswerBox(state, "The right token")
        self.zoom.setCornerWidget(self.picker)
        self.heading, self.formula, self.sentence = (
            label("", "title"),
            label("", "heading"),
            label("", "large", wrap=True),
        )
        self.sentence.setMinimumHeight(theme.px(44))
        self.working, self.slider = hint(_KEYS), QSlider(Qt.Orientation.Horizontal)
        self.working.setMinimumHeight(theme.px(34))
        self.slider.setPageStep(1)
        self.slider.setToolTip("Every step, from the tokens to learning.")
        self.back = button("Back", "The step before.", lambda: self.go(self.place - 1))
        self.next = button("Next", "The next step.", lambda: self.go(self.place + 1), "primary")
        self.play = button("Play", "Go on by itself, or stop.", self._toggle_play)
        self.write_on = button("Write on", "Add the drawn token to the prompt.", self._write_on)
        self.link = button("", "The panel that has more on this.", self._follow_link, "quiet")
        top = row(self.heading, self.formula, STRETCH, self.answer, self.write_on, self.link, spacing=theme.px(16))
        controls = holder(row(self.back, self.next, self.play, (self.slider, 1)))
        self.set_body(Fitted(card(top, self.sentence, (self.zoom, 1), self.working, controls)))
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._timer = QTimer(self, interval=_PLAY_MILLISECONDS)
        self._timer.timeout.connect(lambda: self.go(self.place + 1))
        self.slider.valueChanged.connect(self.go)
        self.stage.chosen.connect(self.go)
        self.stack.chosen.connect(lambda layer: state.select(layer=layer, neuron=None))
        for diagram in (self.stack, self.stage):
            diagram.opened.connect(partial(self._zoom_by, 1))
        self.zoom.currentChanged.connect(lambda: self.go(self.place))
        self.numbers.pointed.connect(self.working.setText)
        for signal in (state.prompt_changed, state.answer_changed):
            signal.connect(self.invalidate)
        state.selection_changed.connect(lambda: self.invalidate() if state.selection.token != self._token else None)
        for each in (self.zoom.tabBar(), self.back, self.next, self.play):  # the arrow keys are the panel's
            each.setFocusPolicy(Qt.FocusPolicy.TabFocus)

    def refresh(self, model: core.Model) -> None:
        selection, self._token = self.state.selection, self.state.selection.token
        self.cancel_job("learning")
        self.look(
            partial(core.walk_through, model, self.state.asked, selection.layer, selection.head, self._token),
            self._show,
        )

    def forget(self) -> None:
        """Its steps hold the model's weights."""
        self.walk, self.steps, self.numbers.step, self.numbers.sheet = None, [], None, None
        self.stage.show_steps([], 0)

    def _key_of(self, place: int) -> tuple[str, str, int]:
        step = self.steps[place]
        return step.stage, step.kind, sum((x.stage, x.kind) == (step.stage, step.kind) for x in self.steps[:place])

    def _show(self, walk: Walk) -> None:
        model, self.walk = self.model, walk
        edited = {each.layer for each in model.updates}
        changes = [
            ["edited"] * (n in edited) + [str(x) for x in model.interventions if x.site.startswith(f"blocks.{n}.")]
            for n in range(model.network.config.layers)
        ]
        self.stack.show_walk(walk, list(map(", ".join, changes)))
        self._take(walk.steps)
        if self.isVisible() and not self.window().focusWidget():
            self.setFocus()

    def _take(self, steps: list[Step]) -> None:
        """It stays at the same step, or as near as the new ones allow."""
        self.steps, wanted = steps, self._wanted
        keys = list(map(self._key_of, range(len(steps))))
        in_stage = [n for n, key in enumerate(keys) if wanted and key[0] == wanted[0]]
        self.go(keys.index(wanted) if wanted in keys else in_stage[0] if in_stage else len(steps) * bool(wanted))

    def go(self, place: int) -> None:
        if not (self.walk and self.steps):
            return
        has_learned = self.steps[-1].stage == LEARNING
        asks_to_learn = place >= len(self.steps) and not has_learned
        self.place = min(max(0, place), len(self.steps) - 1)
        step, is_last = self.steps[self.place], has_learned and self.place == len(self.steps) - 1
        if asks_to_learn:
            self._learn(self.walk)
        else:
            self.cancel_job("learning")
            self._wanted = self._key_of(self.place)
        self.heading.setText(step.title)
        self.formula.setText(step.formula)
        self.sentence.setText(step.sentence)
        self.link.setText(f"More in {step.panel}")
        self.link.setVisible(step.panel in self.state.purposes)
        self.write_on.setVisible(step.kind in ("draw", "cache") and self.walk.token == len(self.walk.labels) - 1)
        self.answer.setVisible(step.stage == LEARNING or (asks_to_learn and not self.answer.isHidden()))
        self.back.setEnabled(self.place > 0)
        self.next.setEnabled(not is_last)
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(len(self.steps) - has_learned)
            self.slider.setValue(self.place)
        self.stage.show_steps(self.steps, self.place)
        self.numbers.show_step(step, self.walk.token)
        if self.zoom.currentWidget() is not self.numbers:
            self.working.setText(f"{step.shape}. {_KEYS}")
        if is_last and self._timer.isActive():
            self._toggle_play()

    def _learn(self, walk: Walk) -> None:
        if not (self._wanted and self._wanted[0] == LEARNING):
            self._wanted = LEARNING, "right", 0
        if not self.has_job("learning"):
            work = partial(core.learning_steps, self.model, self.state.asked, self.state.answer, walk.token)
            self.look_aside("learning", work, lambda steps: self._take([*walk.steps, *steps]))

    def _toggle_play(self) -> None:
        (self._timer.stop if self._timer.isActive() else self._timer.start)()
        self.play.setText("Stop" if self._timer.isActive() else "Play")

    def _write_on(self) -> None:
        if self.walk and self.state.model:
            self.state.append_token(self.walk.drawn)

    def _follow_link(self) -> None:
        if self.steps:
            self.state.panel_wanted.emit(self.steps[self.place].panel)

    def _zoom_by(self, levels: int) -> None:
        self.zoom.setCurrentIndex(min(max(0, self.zoom.currentIndex() + levels), self.zoom.count() - 1))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if move := ARROWS.get(event.key()):
            self._zoom_by(move[0])
            self.go(self.place + move[1])
        else:
            super().keyPressEvent(event)

    def hideEvent(self, event: QHideEvent) -> None:
        if self._timer.isActive():
            self._toggle_play()
