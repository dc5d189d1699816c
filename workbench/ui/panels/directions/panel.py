import math
import tomllib
from contextlib import suppress
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QFileDialog, QLineEdit, QPlainTextEdit, QSpinBox

from workbench import core
from workbench.core.evaluation.problems import sets_of
from workbench.core.inspection.text_sets import (
    LABELLED_KINDS,
    TextSets,
    UnknownLabelError,
    read_text_sets,
    sets_by_answer,
)
from workbench.core.inspection.views import Shading
from workbench.core.lessons.origin import Origin
from workbench.core.storage import resource
from workbench.core.text.hub_data import once_fetched
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.intervention import InterventionControl
from workbench.ui.state import State
from workbench.ui.theme import PAD, SMALL
from workbench.ui.widgets.basics import STRETCH, button, card, choice, column, exact_text, heading, hint, holder, row
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.file_box import RECORD_FILES, RECORD_SOURCES, FileBox
from workbench.ui.widgets.record_form import RecordForm
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_INVITATION = "Give texts that have a concept and texts that lack it, and press Find. Or try the example."
_KINDS = {"Difference of means": "means", "Probe": "probe"}
_FULL_SHADE = 2.0  # usual sizes


class DirectionsPanel(ModelPanel):
    title = "Directions"

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.found: core.Directions | None = None
        self.direction: core.Direction | None = None
        self._network: object = None  # that they were found in
        self.name = QLineEdit(placeholderText="The concept's name", maxLength=60)
        self.name.setToolTip(
            "What the header calls it while it steers. With a file, it can name the label to look for."
        )
        self.having, self.lacking = (
            QPlainTextEdit(placeholderText=f"Texts that {each} it, one on a line", tabChangesFocus=True)
            for each in ("have", "lack")
        )
        for box in (self.having, self.lacking):
            box.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
            box.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
            box.setToolTip("The two sets should be alike but for the concept.")
        self.file = FileBox("Or a file of labelled texts", RECORD_SOURCES, RECORD_FILES)
        self.records, self.about = RecordForm(LABELLED_KINDS), hint()
        self.find_them = button("Find", "Find the directions that tell the two sets apart.", self._find, "primary")
        self.example = button(
            "Example",
            "Fill in cheerful and gloomy sentences, or a task's problems.",
            self.guarded(self._example),
            "quiet",
        )
        self.plot, self.caption = CurvePlot("layer", "held-out accuracy", whole_x=True, rising=True), hint(_INVITATION)
        self.kind = choice("The difference of means steers best, and a probe tells texts apart best.", *_KINDS)
        self.layer, self.text = QSpinBox(prefix="after layer "), TokenStrip(lines=3)
        self.plot.setAccessibleName("How well a probe reads the concept in each layer")
        self.text.setAccessibleName("The prompt, shaded along the direction")
        self.layer.setToolTip("The direction is in the residual after this layer.")
        self.control = InterventionControl(state)
        self.save = button("Save…", "Save it as a file, for --intervene or for another day.", self._ask_where)
        opening = button("Open…", "Open a saved direction.", self._ask_which)
        texts = (
            row((self.name, 1), self.example),
            (self.having, 1),
            (self.lacking, 1),
            self.file,
            self.records,
            self.about,
        )
        middle = card(
            heading("A probe for each layer"), (self.plot, 1), self.caption, heading("The prompt along it"), self.text
        )
        self._use = holder(column(self.kind, self.layer, (self.control, 1), spacing=SMALL))
        right = card(heading("Steer by it"), (self._use, 1), row(self.save, opening, STRETCH))
        self.set_body(
            Columns((holder(column(*texts, self.find_them, margin=PAD), "card"), 31), (middle, 42), (right, 27))
        )
        self.records.hide()
        self.kind.activated.connect(self.guarded(partial(self._pick, keep_layer=False)))
        self.layer.valueChanged.connect(lambda: self.guarded(self._pick)())
        self.file.chosen.connect(self.guarded(self._read_file))
        self.records.changed.connect(self.guarded(self._read_file))
        state.prompt_changed.connect(self.invalidate)

    def refresh(self, model: core.Model) -> None:
        if self._network is not model.network:
            self._clear(model.network)
        self._use.setEnabled(self.direction is not None)
        self.save.setEnabled(self.direction is not None)
        self.text.set_chips([])
        if self.direction:
            self.look_aside("shade", partial(core.shade, model, self.state.asked, self.direction), self._shade)
        self.reveal()

    def forget(self) -> None:
        self._clear(None)

    def _clear(self, network: object) -> None:
        for kind in ("find", "shade"):
            self.cancel_job(kind)
        self.found = self.direction = None
        self._network = network
        self.plot.set_curves([])
        self.plot.set_marks(())
        self.caption.setText(_INVITATION)

    def _shade(self, shading: Shading) -> None:
        self.text.set_chips(
            [
                Chip(text, "A first token is an outlier.", 0)
                if math.isnan(amount)
                else Chip(text, f"{amount:+.2f} times the usual size", max(-1, min(1, amount / _FULL_SHADE)))
                for text, amount in zip(shading.labels, shading.amounts.tolist(), strict=True)
            ]
        )

    def _fill(self, name: str, having: list[str], lacking: list[str]) -> None:
        self.name.setText(name)
        self.having.setPlainText("\n".join(having))
        self.lacking.setPlainText("\n".join(lacking))

    def _example(self) -> None:
        if problems := sets_of(self.model.run_folder).get("held-out"):
            sets = sets_by_answer(problems)
            prompt = sets.having[0]
        else:
            example = tomllib.loads(resource("direction_example.toml").read_text(encoding="utf-8"))
            sets = TextSets(example["name"], example["having"].splitlines(), example["lacking"].splitlines(), "")
            prompt = example["prompt"]
        self._fill(sets.label, sets.having, sets.lacking)
        self.about.setText(sets.about)
        self.state.set_prompt(self.state.prompt or prompt)
        self._find()

    def _read_file(self) -> None:
        def show(sets: TextSets) -> None:
            self._fill(sets.label, sets.having, sets.lacking)
            self.about.setText(sets.about)

        def read() -> TextSets:
            assert path
            with suppress(UnknownLabelError):  # the name may be left from other texts
                return read_text_sets(path, name, **options)
            return read_text_sets(path, **options)

        path, name, options = self.file.path, self.name.text().strip(), self.records.value()
        self.records.setVisible(bool(path))
        if path:
            self.submit("file", lambda: once_fetched(read, path), show, worker="text")

    def _find(self) -> None:
        having, lacking = (exact_text(each).splitlines() for each in (self.having, self.lacking))
        self.submit("find", partial(core.find_directions, self.model, having, lacking, self.name.text()), self._show)

    def _show(self, found: core.Directions) -> None:
        self.found, counts = found, f"From {found.counts[0]:,} and {found.counts[1]:,} texts."
        curves = {"the probe": found.accuracy, "with shuffled labels": found.control} if found.probes else {}
        self.plot.set_curves([Curve.dots(name, y.tolist(), n) for n, (name, y) in enumerate(curves.items())])
        self.plot.show_all(y_end=1)
        self.caption.setText(
            f"{counts} The concept can be read from a layer as far as its probe beats the one with shuffled labels."
            if found.probes
            else f"{counts} That is too few to hold some out, so there are no probes."
        )
        self.kind.setCurrentIndex(0)
        self._pick(keep_layer=False)

    def _pick(self, keep_layer: bool = True) -> None:
        if self.found:
            self._take(self.found.pick(_KINDS[self.kind.currentText()], self.layer.value() if keep_layer else None))

    def _take(self, direction: core.Direction) -> None:
        self.direction = direction
        with QSignalBlocker(self.layer):
            self.layer.setMaximum(self.model.network.config.layers - 1)
            self.layer.setValue(direction.layer)
        for box in (self.kind, self.layer):
            box.setEnabled(self.found is not None)
        self.plot.set_marks([(direction.layer, "in use")] if self.found else ())
        self.control.set_direction(direction)
        self.invalidate()

    def open(self, path: str) -> None:
        def work() -> core.Direction:
            (direction := core.open_direction(path)).check(model)
            return direction

        def show(direction: core.Direction) -> None:
            self._clear(model.network)
            self.name.setText(direction.name)
            self._take(direction)

        model = self.model
        self.submit("find", work, show)

    def _ask_which(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a direction", "", "Directions (*.safetensors)")[0]:
            self.open(path)

    def _ask_where(self) -> None:
        name = QFileDialog.getSaveFileName(self, "Save", "direction.safetensors", "Directions (*.safetensors)")[0]
        if name and self.direction:
            self.submit(
                "save", partial(self.direction.save, name), lambda path: self.state.notice.emit(f"Saved {path}")
            )

    def controls(self) -> dict[str, Control]:
        return {"name": self.name, "having": self.having, "lacking": self.lacking}

    def origin(self) -> Origin:
        settings = {"name": self.direction.name, "layer": self.direction.layer} if self.direction else {}
        return replace(super().origin(), settings=settings)
