"""What every tokenizer offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from workbench.core.errors import WorkbenchError
from workbench.core.text.chunks import SEAM_PROBE, chunks

Ids = NDArray[np.int32]
END_OF_TEXT = "<|endoftext|>"


class MergeRules(Protocol):
    def spelling(self, token: int) -> list[int]:
        """The bytes or characters that a token starts from, as ids."""

    def merge(self, left: int, right: int) -> tuple[int, int] | None:
        """The rank of the rule that joins two tokens, and the token that it makes."""


class Tokenizer(ABC):
    """Text that spells a special token, such as <|endoftext|>, is plain text unless `special` is set."""

    name: str
    vocab_size: int

    @abstractmethod
    def encode_array(self, text: str, special: bool = False) -> Ids: ...

    @abstractmethod
    def token_bytes(self, token: int) -> bytes:
        """What the token stands for in the middle of a text; empty for an unused id."""

    @abstractmethod
    def byte_ends(self, text: str, special: bool = False) -> tuple[Ids, NDArray[np.int64]]:
        """The ids, and where each token ends in the text's UTF-8 bytes. The spans tile the text."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for tokenizers that give equal ids."""

    @property
    @abstractmethod
    def end_ids(self) -> tuple[int, ...]:
        """The token that ends a document, if there is one."""

    @property
    @abstractmethod
    def merge_rules(self) -> MergeRules | None:
        """None unless this is BPE."""

    @cached_property
    def unknown_id(self) -> int | None:
        """The token that stands in for text outside the vocabulary, if there is one."""
        return None

    def can_spell(self, text: str) -> bool:
        try:
            return self.unknown_id not in self.encode(text)
        except WorkbenchError:
            return False

    @cached_property
    def space(self) -> str:
        """What goes between a prompt and its answer: nothing, for characters learned from a text without spaces."""
        return " " if self.can_spell(" ") else ""

    def for_bulk(self) -> "Tokenizer":
        """A tokenizer with the same ids that may take a moment to make, but is faster on much text."""
        return self

    @cached_property
    def splits_at_seams(self) -> bool:
        """Whether encoding a text's chunks one by one gives the ids of the whole."""
        return [token for chunk in chunks([SEAM_PROBE], 1) for token in self.encode(chunk)] == self.encode(SEAM_PROBE)

    def encode(self, text: str, special: bool = False) -> list[int]:
        return self.encode_array(text, special).tolist()

    def decode(self, ids: Sequence[int]) -> str:
        return readable(b"".join(map(self.token_bytes, ids)))

    def spell(self, ids: Ids) -> list[bytes]:
        return list(map(self._spellings.__getitem__, ids.tolist()))

    @cached_property
    def _spellings(self) -> "_Spellings":
        return _Spellings(self.token_bytes)

    def label(self, token: int) -> str:
        """A token as plots and tables show it."""
        return visible(readable(self.token_bytes(token))) or f"<{token}>"

    @cached_property
    def byte_lengths(self) -> NDArray[np.int64]:
        return np.array([len(self.token_bytes(token)) for token in range(self.vocab_size)], dtype=np.int64)

    @cached_property
    def folded_labels(self) -> list[str]:
        return [self.label(token).casefold() for token in range(self.vocab_size)]


class _Spellings(dict[int, bytes]):
    """Filled on demand: listing a whole vocabulary would delay the first keystroke."""

    def __init__(self, look_up: Callable[[int], bytes]) -> None:
        self._look_up = look_up

    def __missing__(self, token: int) -> bytes:
        return self.setdefault(token, self._look_up(token))


def utf8(text: str, offset: int = 0) -> bytes:
    """`offset` is where the text stands in a longer one."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise WorkbenchError(
            f"Character {offset + error.start + 1:,} is a lone surrogate (U+{ord(text[error.start]):04X}), "
            "which is not valid text. Remove it."
        ) from error


def readable(data: bytes) -> str:
    r"""Bytes that are only part of a character appear as \xNN, never as U+FFFD."""
    return data.decode(errors="backslashreplace")


_VISIBLE = {code: 0x2400 + code for code in range(32)} | str.maketrans(" \n\t", "·↵→")


def visible(text: str) -> str:
    """White space and control characters as signs."""
    return text.translate(_VISIBLE)
