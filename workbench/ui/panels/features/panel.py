from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QSpinBox

from workbench import core
from workbench.core.features.options import HOOK_NAMES, FeatureOptions, features_folder
from workbench.core.lessons.origin import Origin
from workbench.core.model.abilities import Ability
from workbench.core.storage import unused_folder
from workbench.core.training.history import History, read_history, smoothed
from workbench.core.training.recipe import Controls, Metrics, Plan
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.corpus_picker import command_words
from workbench.ui.panels.features.shelf import Shelf
from workbench.ui.panels.text_source import PUBLIC, USUAL, TextSource
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, card, choice, heading, hint, label, row, settings_card
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control, automatic
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.form import Form

_INVITATION = (
    "A neuron often stands for several things at once. A dictionary learns to rebuild a site's activations from a few "
    "features at a time, and those tend to stand for one thing each. Press Train."
)


class FeaturesPanel(ModelPanel):
    title, needs = "Features", (Ability.CAUSAL,)

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.folder: Path | None = None  # of the run that is drawn
        self.history: History | None = None
        self._controls, self._design = Controls(), object()
        self._usual = 0, USUAL  # the layer and text for this design
        self._origin = Origin()  # of the run that is drawn
        self.layer, self.site = QSpinBox(prefix="layer "), choice("Where in that layer it reads.", *HOOK_NAMES)
        self.layer.setToolTip("Middle layers have the most abstract features.")
        self.site.setMinimumContentsLength(8)
        self.source, self.form = TextSource(state), Form(FeatureOptions, ["seconds", "kind"])
        self.start = button(
            "Train", "Start, or stop. A stopped run can go on later.", self.guarded(self._toggle), "primary"
        )
        self.pause, self.copy = button("Pause", "Pause, or go on.", self._pause), CopyCommand()
        self.plot, self.status = CurvePlot("step", "share", rising=True), label(_INVITATION, wrap=True)
        self.plot.setAccessibleName("A dictionary as it learns")
        self.shelf = Shelf(self)
        where = heading("Site"), row(self.layer, (self.site, 1)), heading("Text"), self.source
        settings = settings_card(row((self.start, 2), (self.pause, 1)), *where, self.form, STRETCH, self.copy)
        curves = card(self.status, (self.plot, 1), hint("Dots are measured on held-out text."))
        self.set_body(Columns((settings, 23), (curves, 45), (self.shelf, 32)))
        self._redraw = QTimer(self, interval=400, singleShot=True)
        self._redraw.timeout.connect(self.guarded(self._draw))
        self.shelf.resume_wanted.connect(self._resume)
        self.form.choices["kind"].currentIndexChanged.connect(self._follow_kind)
        state.bridge.tasks_changed.connect(self._label_buttons)
        self._label_buttons()

    def controls(self) -> dict[str, Control]:
        return {
            "dictionary": self.form,
            "layer": automatic(self.layer, lambda: self._usual[0]),
            "site": self.site,
            "text": automatic(self.source, lambda: self.source.itemText(self._usual[1])),
        }

    def restore_state(self, stored: dict[str, Any]) -> None:
        if self.state.model:
            self._follow_design(self.state.model)
        super().restore_state(stored)

    def origin(self) -> Origin:
        return self._origin

    def refresh(self, model: core.Model) -> None:
        self._follow_design(model)
        self.shelf.follow(model)
        self.reveal()

    def _follow_design(self, model: core.Model) -> None:
        if (config := model.network.config) != self._design:
            self._design, self._usual = config, (config.layers // 2, USUAL if model.run_folder else PUBLIC)
            self.layer.setMaximum(config.layers - 1)
            self.layer.setValue(self._usual[0])
            self.source.setCurrentIndex(self._usual[1])

    def _follow_kind(self) -> None:
        is_transcoder = self.form.choices["kind"].currentText() == "transcoder"
        self.site.setEnabled(not is_transcoder)
        if is_transcoder:
            self.site.setCurrentText("mlp.out")

    def _label_buttons(self) -> None:
        busy = self.has_job("train")
        self.start.setText("Stop" if busy else "Train")
        self.pause.setEnabled(busy)
        self.pause.setText("Go on" if busy and self._controls.paused else "Pause")

    def _pause(self) -> None:
        self._controls.paused = not self._controls.paused
        self._label_buttons()

    def _toggle(self) -> None:
        if self.has_job("train"):
            self.stop_job("train")
            return
        site, options, corpus = (
            f"blocks.{self.layer.value()}.{self.site.currentText()}",
            self.form.value(),
            self.source.corpus,
        )
        self._train(unused_folder(features_folder(), site), corpus=corpus, site=site, options=options)
        sources, flags = command_words(corpus) if corpus else ([], {})
        chosen = {name: x for name, x in vars(options).items() if x != getattr(FeatureOptions, name)}
        if self.model.in_training:
            self.copy.withdraw("No command can open a snapshot.")
        else:
            self.copy.offer("train-features", self.model.source, *sources, site=site, out="features", **chosen, **flags)

    def _resume(self, folder: Path) -> None:
        if not self.has_job("train"):
            self._train(folder, corpus=None, resume=True)

    def _train(self, folder: Path, **asked: Any) -> None:
        model, self.folder, self.history, self._controls = self.model, folder, None, Controls()
        self._origin = Origin(model.title, settings={"dictionary": folder.name})
        self.status.setText("Reading activations…")
        self.plot.set_curves([])

        def done(trained: core.Model) -> None:
            self._draw()
            self.state.take_dictionaries(model, trained)

        work = partial(core.train_features, model, out=folder, controls=self._controls, **asked)
        self.submit("train", work, done, on_event=self._arrive, on_stop=self.invalidate)

    def _arrive(self, event: object) -> None:
        self.state.tell(event)
        if isinstance(event, Plan):
            self.status.setText(event.summary)
        elif isinstance(event, Metrics) and not self._redraw.isActive():
            self._redraw.start()

    def _draw(self) -> None:
        if not (self.folder and (history := read_history(self.folder, self.history)).steps_done):
            return
        self.history, steps = history, [each.step for each in history.validated]
        live = {name: smoothed(values, 1 + history.steps_done // 100) for name, values in history.scores.items()}

        def held_out(name: str) -> list[float]:
            return [(each.val_scores or {})[name] for each in history.validated]

        self.plot.set_curves(
            [
                Curve("variance explained", history.x("step"), live["variance_explained"].clip(0), 0),
                Curve("variance explained, held out", steps, held_out("variance_explained"), 2, "dots"),
                Curve("loss recovered", steps, held_out("loss_recovered"), 1, "dots"),
                Curve("dead features", history.x("step"), live["dead"], 3),
            ]
        )
        self.plot.show_all(y_end=1)
        self.status.setText(
            f"Step {history.steps_done:,} of {history.recipe.last_step:,}: {live['variance_explained'][-1]:.1%} of the "
            f"training text's variance is explained, and {live['dead'][-1]:.1%} of the features are dead."
        )

    def fail(self, message: str) -> None:
        if not self.history:
            self.status.setText(_INVITATION)
        super().fail(message)
