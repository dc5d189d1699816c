"""What is to be explained: the contrast to the header's prompt, the answer and its rival, and many pairs."""

from functools import partial
from typing import Any

from PySide6.QtCore import QEvent, QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QFrame, QLineEdit, QMenu, QPlainTextEdit, QPushButton, QSpinBox

from workbench.core.circuits.behavior import (
    DEFAULT_PAIRS,
    MAX_PAIRS,
    PAIR_KINDS,
    Behavior,
    Example,
    Pair,
    behavior,
    read_pairs,
)
from workbench.core.circuits.views import Outset
from workbench.core.text.hub_data import once_fetched
from workbench.core.text.records import Items
from workbench.ui.panels.base import AnswerBox, ModelPanel
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.theme import GAP, SMALL, theme
from workbench.ui.widgets.basics import button, column, exact_text, hint, holder, label, row
from workbench.ui.widgets.controls import Control, Value, typed
from workbench.ui.widgets.file_box import RECORD_FILES, RECORD_SOURCES, FileBox
from workbench.ui.widgets.record_form import RecordForm, as_flags
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_NO_CONTRAST = "The prompt with one change. Or click tokens below to add noise."
_SLOTS = (
    "Words or {names} in the prompt, contrast and answers, each with its values. Slots that share a list get "
    "different values, and a slash links words: France/Paris = Spain/Madrid, Japan/Tokyo."
)


class ContrastForm(QFrame):
    changed = Signal()

    def __init__(self, panel: ModelPanel) -> None:
        super().__init__()
        self.setObjectName("card")
        self._panel, state = panel, panel.state
        self.noise: set[int] = set()
        self._from_file: tuple[Pair, ...] = ()
        self.contrast = QPlainTextEdit(placeholderText=_NO_CONTRAST, tabChangesFocus=True)
        self.contrast.setObjectName("prompt")
        self.contrast.setToolTip("A prompt that differs little, and has another answer. Without one, the mean is used.")
        self.contrast.document().setDocumentMargin(0)
        self.contrast.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.answer, self.rival = AnswerBox(state, "Answer"), QLineEdit(placeholderText="Rival")
        self.rival.setToolTip("The answer's lead is its logit less this word's, or else less the mean logit.")
        self.examples = QPushButton("Examples")
        self.examples.setToolTip("Fill in a behavior whose circuit is known.")
        self.examples.setMenu(QMenu(self))
        copy = button("Copy prompt", "Start the contrast from the prompt.", self._copy_prompt, "quiet")
        self.tokens, self.summary = TokenStrip(lines=1, captions=True, arrows_choose=False), hint()
        self.tokens.setAccessibleName("Where the prompt and its contrast differ")
        self.many = QCheckBox("Many pairs")
        self.many.setToolTip("Take means with intervals, over a template with slots or a file of pairs.")
        self.slots, self.count = (
            QLineEdit(placeholderText="Mary, John = Tom, Anna, Paul; store = park, zoo"),
            QSpinBox(),
        )
        self.slots.setToolTip(_SLOTS)
        self.count.setRange(2, MAX_PAIRS)
        self.count.setValue(DEFAULT_PAIRS)
        self.count.setKeyboardTracking(False)
        self.count.setToolTip("The most pairs to make from the slots, or to take from the file.")
        self.file = FileBox(
            "Or a file of pairs", f"With a prompt, contrast, answer and rival. {RECORD_SOURCES}", RECORD_FILES
        )
        self.records, self.notes = RecordForm(PAIR_KINDS), hint()
        self._about_file = holder(row((self.notes, 2), (self.records, 1)))
        self._more = holder(column(row(label("Slots"), (self.slots, 3), self.count, (self.file, 1)), self._about_file))
        answers = (self.answer, 9), label("not", "muted"), (self.rival, 9)
        self.setLayout(
            column(
                row(label("Contrast"), (self.contrast, 66), copy, *answers, self.examples),
                row((self.tokens, 58), (self.summary, 42), self.many),
                self._more,
                margin=GAP,
                spacing=SMALL,
            )
        )
        for part in (self._more, self._about_file):
            part.hide()
        self._fit()
        self.many.toggled.connect(self._more.setVisible)
        self.tokens.chosen.connect(self._toggle_noise)
        state.prompt_changed.connect(lambda: self.noise.clear())
        for signal in (self.file.chosen, self.records.changed):
            signal.connect(self._read_file)
        self.count.valueChanged.connect(lambda: self._read_file() if self.file.path else self.changed.emit())
        self.file.box.textChanged.connect(lambda text: None if text else self._read_file())
        for signal in (
            self.contrast.textChanged,
            self.rival.textChanged,
            self.many.toggled,
            self.slots.editingFinished,
        ):
            signal.connect(self.changed)
        for signal in (state.prompt_changed, state.answer_changed):
            signal.connect(self.changed)

    def _fit(self) -> None:
        self.contrast.ensurePolished()
        self.contrast.setFixedHeight(self.contrast.fontMetrics().lineSpacing() + theme.px(13))

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and self.layout():
            self._fit()
        super().changeEvent(event)

    def _copy_prompt(self) -> None:
        self.contrast.setPlainText(self._panel.state.prompt)
        self.contrast.setFocus()

    def _toggle_noise(self, place: int) -> None:
        if not exact_text(self.contrast):
            self.noise ^= {place}
            self.changed.emit()

    def offer_examples(self, examples: dict[str, Example]) -> None:
        menu = self.examples.menu()
        menu.clear()
        for name, example in examples.items():
            menu.addAction(name.capitalize(), partial(self.fill, example))

    def fill(self, example: Example) -> None:
        state, pair = self._panel.state, example.pair
        with QSignalBlocker(self):
            self.file.box.clear()
            self.many.setChecked(False)
            state.set_prompt(pair.prompt, special=False)
            state.set_answer(pair.answer)
            self.contrast.setPlainText(pair.contrast)
            self.rival.setText(pair.rival)
            self.slots.setText(example.slots.replace("\n", "; "))
            self.slots.setCursorPosition(0)
        self.changed.emit()

    def _read_file(self) -> None:
        path, count = self.file.path, self.count.value()

        def show(found: Items[Pair]) -> None:
            self._use(tuple(found.items), f"{found.about} {found.summary}")

        def read() -> None:
            assert path
            work = partial(read_pairs, path, count, **self.records.value())
            self._panel.submit("pairs", lambda: once_fetched(work, path), show, worker="text")

        self._panel.cancel_job("pairs")
        self._use((), "")
        self._about_file.setVisible(bool(path))
        if path:
            self._panel.guarded(read)()

    def _use(self, pairs: tuple[Pair, ...], about: str) -> None:
        self._from_file = pairs
        self.notes.setText(f"{len(pairs):,} pairs take the place of the prompt. {about}" * bool(pairs))
        self.changed.emit()

    @property
    def uses_file(self) -> bool:
        return bool(self.many.isChecked() and (self._from_file or self.file.path))

    @property
    def is_empty(self) -> bool:
        return not (self._from_file if self.uses_file else self._panel.state.prompt)

    def _options(self) -> dict[str, Any]:
        contrast = exact_text(self.contrast)
        words = {"contrast": contrast, "answer": self._panel.state.answer, "rival": self.rival.text()}
        many = {"slots": self.slots.text(), "count": self.count.value()} if self.many.isChecked() else {}
        return words | many | {"noise": [] if contrast else sorted(self.noise)}

    def behavior(self) -> Behavior:
        state = self._panel.state
        if self.uses_file:
            return Behavior(self._from_file, special=state.special)
        return behavior(state.prompt, special=state.special, **self._options())

    def command(self) -> tuple[list[object], dict[str, Any]] | None:
        """The arguments and options that ask the same. None for pairs that came in a workspace."""
        if not self.uses_file:
            return [self._panel.state.asked], {name: value or None for name, value in self._options().items()}
        flags = {"pairs": self.file.path, "count": self.count.value(), **as_flags(self.records.value())}
        return ([], flags) if self.file.path and not self._panel.state.special else None

    def show_outset(self, outset: Outset | None, remark: str = "") -> None:
        if outset is None:
            self.tokens.set_chips([])
            self.summary.setText(remark)
            return
        tokens, chips = outset.tokens, []
        for place, text in enumerate(tokens.labels):
            other = tokens.contrast_labels[tokens.partners[place]] if tokens.contrast_labels else ""
            caption = ("noise" if other == text else other) * tokens.differs[place]
            tooltip = (
                f"In the contrast: {other}" if exact_text(self.contrast) or self.uses_file else "Click for noise on it."
            )
            chips.append(Chip(text, tooltip, -0.7 if caption else 0.1, caption))
        self.tokens.set_chips(chips)
        self.summary.setText(" ".join(filter(None, [outset.summary, outset.doubt, tokens.note, remark])))

    def controls(self) -> dict[str, Control]:
        def set_noise(places: object) -> None:
            self.noise = typed(places, set[int])

        noise = Value(lambda: sorted(self.noise), set_noise)
        many = {"many_pairs": self.many, "slots": self.slots, "pairs": self.count}
        return {"contrast": self.contrast, "rival": self.rival, "noise": noise, **many}

    def stored_pairs(self) -> Any:
        """A file's pairs travel themselves: its path would mean nothing on another machine."""
        return to_plain(self._from_file)

    def restore_pairs(self, stored: object) -> None:
        pairs = from_plain(stored, tuple[Pair, ...])
        self.file.box.clear()
        self._use(pairs, "They came with the workspace.")
        self._about_file.setVisible(bool(pairs))
        self.slots.textEdited.connect(self._read_file, Qt.ConnectionType.SingleShotConnection)
