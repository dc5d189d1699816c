"""The ways to say what a model reads."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Special:
    """A text in which <|endoftext|> and the like stand for their tokens, and not for their letters."""

    text: str


@dataclass(frozen=True, eq=False)
class Input:
    """A prompt as a model reads it."""

    ids: list[int]
    labels: list[str]  # what each position is called in a view
    embeddings: Tensor | None = None  # [T, width], read in place of the tokens' own
    dropped: int = 0  # earlier tokens that did not fit

    @cached_property
    def digest(self) -> str:
        data = b"" if self.embeddings is None else self.embeddings.cpu().float().numpy().tobytes()
        return hashlib.sha256(repr((self.ids, self.labels, self.dropped)).encode() + data).hexdigest()


Prompt = str | Special | Sequence[int] | Input


def as_prompt(text: str, special: bool) -> str | Special:
    return Special(text) if special else text


def text_of(prompt: str | Special) -> str:
    return prompt if isinstance(prompt, str) else prompt.text
