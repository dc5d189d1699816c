"""What every tokenizer offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from workbench.core.errors import WorkbenchError

Ids = NDArray[np.int32]
END_OF_TEXT = "<|endoftext|>"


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

    def encode(self, text: str, special: bool = False) -> list[int]:
        return self.encode_array(text, special).tolist()

    def decode(self, ids: Sequence[int]) -> str:
        return readable(b"".join(map(self.token_bytes, ids)))

    def label(self, token: int) -> str:
        """A token as plots and tables show it."""
        return visible(readable(self.token_bytes(token))) or f"<{token}>"

    @cached_property
    def byte_lengths(self) -> NDArray[np.int64]:
        return np.array([len(self.token_bytes(token)) for token in range(self.vocab_size)], dtype=np.int64)


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise WorkbenchError(
            f"Character {error.start + 1:,} is a lone surrogate (U+{ord(text[error.start]):04X}), "
            "which is not valid text. Remove it."
        ) from error


def readable(data: bytes) -> str:
    r"""Bytes that are only part of a character appear as \xNN, never as U+FFFD."""
    return data.decode(errors="backslashreplace")


_VISIBLE = {code: 0x2400 + code for code in range(32)} | str.maketrans(" \n\t", "·↵→")


def visible(text: str) -> str:
    """White space and control characters as signs."""
    return text.translate(_VISIBLE)
