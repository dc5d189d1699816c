"""Why this token: its merge tree, and a replay of a text's merges."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QSlider

from workbench.core.lessons.origin import Origin
from workbench.core.text.merges import Replay, merge_tree, replay
from workbench.core.text.tokenizer import Tokenizer
from workbench.ui.panels.base import CopyCommand
from workbench.ui.panels.tokens.bench import Bench, Page
from workbench.ui.panels.tokens.merge_tree_view import MergeTreeView
from workbench.ui.widgets.basics import STRETCH, column, heading, label, row, scrolling
from workbench.ui.widgets.controls import (
    AUTO,
    NotOfferedError,
    Value,
    automatic,
    filled_later,
)
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_OPENING_CHARACTERS = 80


class WhyPage(Page):
    title = "Why this token"

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._tokenizer: Tokenizer | None = None
        self._token: int | None = None
        self._replay = Replay([], [])
        self.text = QLineEdit(placeholderText="Type a text, or leave this empty to replay the start of the live text")
        self.text.setToolTip("The text whose merges are replayed.")
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setToolTip("Drag from single bytes to the final tokens, one merge rule at a time.")
        self.step, self.strip, self.copy = label(wrap=True), TokenStrip(lines=3), CopyCommand()
        self.caption, self.tree = heading(), MergeTreeView()
        self.tree.setObjectName("bare")
        self.setLayout(
            column(
                *(row((self.text, 1), self.copy), self.slider, self.step, self.strip),
                *(
                    row(self.caption, STRETCH, label("Click a token to see its tree.", "muted")),
                    (scrolling(self.tree), 1),
                ),
            )
        )
        self.slider.valueChanged.connect(self._draw_step)
        self.strip.chosen.connect(lambda chip: self._draw_tree(self._replay.after(self.slider.value())[chip][0]))
        self.tree.chosen.connect(self._draw_tree)
        for signal in (self.text.textChanged, bench.text_changed, bench.tokenizers_changed):
            signal.connect(self.invalidate)

    def merges(self) -> Value:
        """How many are replayed. A new replay starts at its end, so a restored number waits for it."""
        slider = automatic(filled_later(self.slider), self.slider.maximum)

        def is_coming() -> bool:
            return self._stale or self.bench.is_busy("replay")

        def write(value: object) -> None:
            if is_coming():
                raise NotOfferedError("there is no replay yet")
            slider.write(value)

        return Value(lambda: AUTO if is_coming() else slider.read(), write, self.slider)

    def origin(self) -> Origin:
        name = self._tokenizer.name if self._tokenizer else ""
        return Origin(name, self._replayed, {"replayed_merges": self.slider.value()})

    @property
    def _replayed(self) -> str:
        return self.text.text() or self.bench.text[:_OPENING_CHARACTERS]

    def open_token(self, tokenizer: Tokenizer, token: int) -> None:
        self._tokenizer, self._token = tokenizer, token
        self.invalidate()

    def catch_up(self) -> None:
        tokenizers = self.bench.tokenizers
        if self._tokenizer not in tokenizers:
            self._tokenizer, self._token = next(iter(tokenizers), None), None
        tokenizer, text = self._tokenizer, self._replayed
        if tokenizer is None:
            self.bench.state.bridge.cancel("replay")
            self._refuse("Choose a tokenizer.")
            return
        self.copy.offer("merges", self.bench.name_of(tokenizer), text)
        work = lambda: replay(tokenizer, tokenizer.encode(text))  # noqa: E731
        self.bench.state.bridge.submit("replay", work, self._show, self._refuse, worker="text")

    def _refuse(self, reason: str) -> None:
        self._token = None
        self._show(Replay([], []))
        self.step.setText(reason)

    def _show(self, story: Replay) -> None:
        self._replay = story
        self.slider.setRange(0, len(story.steps))
        self.slider.setValue(len(story.steps))
        self._draw_step()
        nodes = (merge.node for step in story.steps for merge in step)
        longest = max(nodes, key=lambda node: len(node.leaves()), default=None)
        self._draw_tree(self._token if self._token is not None else longest.token if longest else None)
        self._token = None

    def _draw_step(self) -> None:
        done, steps, tokenizer = self.slider.value(), self._replay.steps, self._tokenizer
        state = self._replay.after(done)
        self.strip.setAccessibleName(f"Tokens after {done} of {len(steps)} merges")
        self.strip.set_chips(
            [Chip(tokenizer.label(t), f"id {t}", 0.9 if new else 0.12) for t, new in state] if tokenizer else []
        )
        if done and tokenizer:
            node = steps[done - 1][0].node
            rule = " + ".join(tokenizer.label(part.token) for part in node.parts)
            rank = "looked up whole" if node.rank is None else f"rank {node.rank:,}"
            self.step.setText(
                f"Merge {done} of {len(steps)} ({rank}):  {rule} → {tokenizer.label(node.token)}.  {len(state)} tokens."
            )
        elif steps:
            self.step.setText(f"Before any merge: {len(state)} tokens.")
        else:
            self.step.setText("No merge applies to this text. Try a BPE tokenizer, such as gpt2.")

    def _draw_tree(self, token: int | None) -> None:
        tokenizer = self._tokenizer
        if tokenizer and token is not None:
            self.caption.setText(f"How {tokenizer.name} makes “{tokenizer.label(token)[:40]}” (id {token})")
            self.tree.setAccessibleName(self.caption.text())
            self.tree.set_tree(tokenizer, merge_tree(tokenizer, token))
        else:
            self.caption.clear()
            self.tree.clear()
