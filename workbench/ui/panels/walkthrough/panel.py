from dataclasses import replace
from functools import partial

from PySide6.QtCore import QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QHideEvent, QKeyEvent, QShowEvent
from PySide6.QtWidgets import QSlider

from workbench import core
from workbench.core.lessons.origin import Origin
from workbench.core.model.abilities import Ability
from workbench.core.model.sites import Unit
from workbench.core.walkthrough.steps import (
    ATTENTION,
    FEED_FORWARD,
    INPUT,
    LEARNING,
    OUTPUT,
    Step,
    Walk,
    is_learning,
    step_names,
    step_titles,
)
from workbench.ui.panels.base import PICTURE, AnswerBox, ModelPanel
from workbench.ui.panels.head_picker import HeadPicker
from workbench.ui.panels.walkthrough.diagrams import StackDiagram
from workbench.ui.panels.walkthrough.numbers import NumbersView
from workbench.ui.panels.walkthrough.stage import StageDiagram
from workbench.ui.state import State
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import button, card, hint, holder, label, row, tabs
from workbench.ui.widgets.columns import Fitted
from workbench.ui.widgets.controls import Control, Value, place_among, typed
from workbench.ui.widgets.heat_map import ARROWS

_PLAY_MILLISECONDS = 4000
_KEYS = "← and → step, ↓ and ↑ zoom in and out. Up close, point at a number, or move with Shift and an arrow."
_WHOLE = (
    "The token “{token}” rises through {layers} blocks, and each adds to its numbers, the residual. "
    "Beside each is the next token that the model would predict if it stopped there."
)
_STAGE_TITLES = {
    INPUT: "From text to numbers",
    ATTENTION: "Attention in block {layer}, head {head}",
    FEED_FORWARD: "The feed-forward layer of block {layer}",
    OUTPUT: "From the residual to the next token",
    LEARNING: "One step of learning",
}


class WalkthroughPanel(ModelPanel):
    title, needs = "Walkthrough", (Ability.CAUSAL, Ability.ATTENTION)
    selects = ("layer", "head", "token")

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.walk: Walk | None = None
        self.steps: list[Step] = []
        self.place = 0
        self._wanted = step_titles()[0]  # the name of the step to be at, which another design may not have
        self._stage = ""  # of that step, where known
        self._token, self._more = -1, ""  # the panel that has more on what is shown
        self.stack, self.stage, self.numbers = StackDiagram(), StageDiagram(), NumbersView()
        self.zoom = tabs(Whole_model=self.stack, Steps=self.stage, Numbers=self.numbers)
        self.zoom.setCurrentWidget(self.stage)
        self.picker, self.answer = HeadPicker(state, "Inside", self.invalidate), AnswerBox(state, "The right token")
        self.zoom.setCornerWidget(self.picker)
        self.heading, self.formula, self.sentence = (
            label("", "title"),
            label("", "heading", wrap=True),
            label("", "large", wrap=True),
        )
        self.sentence.setMinimumHeight(theme.px(44))
        self.keys, self.working, self.slider = hint(_KEYS), label(wrap=True), QSlider(Qt.Orientation.Horizontal)
        self.working.setMinimumHeight(theme.px(34))  # so that the numbers stay still when it needs a second line
        self.slider.setPageStep(1)
        self.slider.setToolTip("Every step, from the tokens to learning.")
        self.back = button("Back", "The step before.", lambda: self.go(self.place - 1))
        self.next = button("Next", "The next step.", lambda: self.go(self.place + 1), "primary")
        self.play = button("Play", "Go on by itself, or stop.", self._toggle_play)
        self.write_on = button("Write on", "Add the drawn token to the prompt.", self._write_on)
        self.link = button("", "The panel that has more on this.", lambda: state.panel_wanted.emit(self._more), "quiet")
        top = row(self.heading, (self.formula, 1), self.answer, self.write_on, self.link, spacing=theme.px(16))
        controls = holder(row(self.back, self.next, self.play, (self.slider, 1)))
        self.set_body(Fitted(card(top, self.sentence, (self.zoom, 1), self.keys, self.working, controls)))
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._timer = QTimer(self, interval=_PLAY_MILLISECONDS)
        self._timer.timeout.connect(lambda: self.go(self.place + 1))
        self.slider.valueChanged.connect(self.go)
        self.stage.chosen.connect(self.go)
        self.stack.chosen.connect(lambda layer: state.select_unit(Unit("head", layer, state.selection.head)))
        for diagram in (self.stack, self.stage):
            diagram.opened.connect(partial(self._zoom_by, 1))
        self.zoom.currentChanged.connect(lambda: self._display(self.place))
        self.numbers.pointed.connect(self.working.setText)
        for signal in (state.prompt_changed, state.answer_changed):
            signal.connect(self.invalidate)
        state.selection_changed.connect(lambda: self.invalidate() if state.selection.token != self._token else None)
        for each in (self.zoom.tabBar(), self.back, self.next, self.play):  # the arrow keys are the panel's
            each.setFocusPolicy(Qt.FocusPolicy.TabFocus)

    def controls(self) -> dict[str, Control]:
        return {"zoom": self.zoom, "step": Value(lambda: self._wanted, self._restore_step, self.slider)}

    def _restore_step(self, value: object) -> None:
        title, bracket, stage = typed(value, str).partition(" (")
        self._wanted, self._stage = step_titles()[place_among(step_titles(), title)] + bracket + stage.lower(), ""
        self._take(self.steps)

    def origin(self) -> Origin:
        origin = super().origin()
        shown = {"step": step_names(self.steps)[self.place]} if self.steps else {}
        return replace(origin, settings=origin.settings | shown)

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
        self.stack.show_walk(None)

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
        self.steps, names = steps, step_names(steps)
        if not (self.walk and steps):
            return
        if self._wanted in names:
            self._display(names.index(self._wanted))
        elif is_learning(self._wanted):
            self._display(len(steps) - 1)
            self._learn(self.walk)
        else:
            self._display(next((n for n, each in enumerate(steps) if each.stage == self._stage), 0))
            self.sentence.setText(f"This block has no step “{self._wanted}”. {self.sentence.text()}")

    def go(self, place: int) -> None:
        if not self.steps:
            return
        if self.zoom.currentWidget() is self.stack:  # which shows no step
            with QSignalBlocker(self.zoom):
                self.zoom.setCurrentWidget(self.stage)
        if place >= len(self.steps) and self.steps[-1].stage != LEARNING:
            self._wanted = next(filter(is_learning, step_titles()))
        else:
            place = min(max(0, place), len(self.steps) - 1)
            self._wanted, self._stage = step_names(self.steps)[place], self.steps[place].stage
            self.cancel_job("learning")
        self._take(self.steps)

    def _display(self, place: int) -> None:
        if not (self.walk and self.steps):
            return
        self.place, step, has_learned = place, self.steps[place], self.steps[-1].stage == LEARNING
        is_last = has_learned and place == len(self.steps) - 1
        self._describe(self.walk, step)
        is_whole = self.zoom.currentWidget() is self.stack
        self._more = "Prediction" if is_whole else step.panel
        self.link.setText(f"More in {self._more}")
        self.link.setVisible(self._more in self.state.purposes)
        is_at_end = self.walk.token == len(self.walk.labels) - 1
        self.write_on.setVisible(step.kind in ("draw", "cache") and is_at_end and not is_whole)
        self.answer.setVisible(is_learning(self._wanted) and not is_whole)
        self.back.setEnabled(self.place > 0)
        self.next.setEnabled(not is_last)
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(len(self.steps) - has_learned)
            self.slider.setValue(self.place)
        self.stage.show_steps(self.steps, self.place)
        self.numbers.show_step(step, self.walk.token)
        is_close = self.zoom.currentWidget() is self.numbers
        self.working.setVisible(is_close)
        self.keys.setVisible(not is_close)
        if is_last and self._timer.isActive():
            self._toggle_play()

    def _describe(self, walk: Walk, step: Step) -> None:
        if self.zoom.currentWidget() is self.stack:
            whole = _WHOLE.format(token=walk.labels[walk.token], layers=len(walk.guesses) - 1)
            texts = "The whole model", "", whole, f"Click a block to choose it, and twice to open it. {_KEYS}"
        else:
            texts = step.title, step.formula, step.sentence, f"{step.shape}. {_KEYS}"
        for shown, text in zip((self.heading, self.formula, self.sentence, self.keys), texts, strict=True):
            shown.setText(text)
        self.stage.setAccessibleName(_STAGE_TITLES[step.stage].format(layer=walk.layer, head=walk.head))
        self.numbers.setAccessibleName(f"{step.title}: {step.formula}")

    def _learn(self, walk: Walk) -> None:
        """Not for a walk that is about to be replaced."""
        if self.isVisible() and not (self.has_job("learning") or self.has_job(PICTURE)):
            work = partial(core.learning_steps, self.model, self.state.asked, self.state.answer, walk.token)
            self.look_aside("learning", work, lambda steps: self._take([*walk.steps, *steps]))

    def _toggle_play(self) -> None:
        (self._timer.stop if self._timer.isActive() else self._timer.start)()
        self.play.setText("Stop" if self._timer.isActive() else "Play")

    def _write_on(self) -> None:
        if self.walk and self.state.model:
            self.state.append_token(self.walk.drawn)

    def _zoom_by(self, levels: int) -> None:
        self.zoom.setCurrentIndex(min(max(0, self.zoom.currentIndex() + levels), self.zoom.count() - 1))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if move := ARROWS.get(event.key()):
            self._zoom_by(move[0])
            if move[1]:
                self.go(self.place + move[1])
        else:
            super().keyPressEvent(event)

    def showEvent(self, event: QShowEvent) -> None:
        if not self._stale:
            self._take(self.steps)  # a step of learning may have been asked for meanwhile
        super().showEvent(event)

    def hideEvent(self, event: QHideEvent) -> None:
        if self._timer.isActive():
            self._toggle_play()
