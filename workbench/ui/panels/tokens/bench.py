"""The tokenizers on show, and the text and token that the panel's pages share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal

from workbench import core
from workbench.core.events import Job
from workbench.core.hub import Source
from workbench.core.lessons.origin import Origin
from workbench.core.plugins import added
from workbench.core.text.tiktoken_tokenizer import ALIASES, ENCODINGS, vocabulary_path
from workbench.core.text.tokenizer import Tokenizer
from workbench.ui.state import State
from workbench.ui.widgets.when_seen import UpdatedWhenSeen

CURRENT_MODEL = "Current model"
CHARACTERS = "characters"
SLOTS = 4


def _is_at_hand(name: str) -> bool:
    """Whether it opens without a download."""
    if name in (CHARACTERS, "bytes", *added("tokenizer")) or Path(name).is_absolute():
        return True
    if (encoding := ALIASES.get(name, name)) in ENCODINGS and vocabulary_path(encoding).is_file():
        return True
    return bool((name == "gpt2" or encoding not in ENCODINGS) and Source(name).at_hand("tokenizer.json"))


class Bench(QObject):
    tokenizers_changed = Signal()
    text_changed = Signal()
    token_opened = Signal(object, int)  # a tokenizer, and one of its ids
    failed = Signal(str)
    retried = Signal()
    absent_changed = Signal()

    def __init__(self, state: State, parent: QObject) -> None:
        super().__init__(parent)
        self.state, self.text = state, ""
        self.names = [""] * SLOTS
        self._slots: list[Tokenizer | None] = [None] * SLOTS
        self.absent: set[int] = set()  # slots that a restored state filled with what would have to be downloaded
        self._opened: dict[str, Tokenizer] = {}
        state.model_changed.connect(lambda: self._reopen(CURRENT_MODEL))

    @property
    def tokenizers(self) -> list[Tokenizer]:
        return [each for each in self._slots if each]

    def name_of(self, tokenizer: Tokenizer) -> str:
        """What opens it on the command line."""
        name = self.names[self._slots.index(tokenizer)]
        return name if name != CURRENT_MODEL else self.state.model.source if self.state.model else "bytes"

    def submit(self, kind: str, work: Callable[[], Any], on_result: Callable[[Any], object], **options: Any) -> None:
        self.state.bridge.submit(kind, work, on_result, self.failed.emit, worker="text", **options)

    def set_text(self, text: str) -> None:
        self.text = text
        self.retried.emit()
        self.text_changed.emit()
        self._reopen(CHARACTERS)  # its vocabulary is the text's own

    def _reopen(self, name: str) -> None:
        for slot in range(SLOTS):
            if self.names[slot] == name:
                self.choose(slot, name)

    def choose(self, slot: int, name: str, may_download: bool = True) -> None:
        kind, text, model = f"tokenizer {slot}", self.text, self.state.model
        self.state.bridge.cancel(kind)
        self.names[slot] = name
        self.absent.discard(slot)
        self.absent_changed.emit()
        wanted = "bytes" if name == CURRENT_MODEL else name
        at_hand = model.tokenizer if name == CURRENT_MODEL and model else self._opened.get(wanted)
        self._fill(slot, at_hand)

        def work() -> Job[Tokenizer | None]:
            return (yield from core.open_tokenizer(wanted, [text])) if may_download or _is_at_hand(wanted) else None

        def opened(tokenizer: Tokenizer | None) -> None:
            if tokenizer is None:
                self.absent.add(slot)
                self.absent_changed.emit()
            elif wanted != CHARACTERS:
                self._opened[wanted] = tokenizer
            self._fill(slot, tokenizer)

        if name and not at_hand:
            self.submit(kind, work, opened)

    def download_absent(self) -> None:
        self.retried.emit()
        for slot in sorted(self.absent):
            self.choose(slot, self.names[slot])

    def is_busy(self, *kinds: str) -> bool:
        """With one of these jobs, or with opening a tokenizer."""
        return any(kind in kinds or kind.startswith("tokenizer ") for kind in self.state.bridge.tasks)

    def _fill(self, slot: int, tokenizer: Tokenizer | None) -> None:
        if tokenizer is not self._slots[slot]:
            self._slots[slot] = tokenizer
            self.tokenizers_changed.emit()


class Page(UpdatedWhenSeen):
    title: str

    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self.bench = bench

    def origin(self) -> Origin:
        return Origin(", ".join(each.name for each in self.bench.tokenizers))
