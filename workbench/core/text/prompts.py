"""The ways to say what a model reads."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Special:
    """A text in which <|endoftext|> and the like stand for their tokens, and not for their letters."""

    text: str


Prompt = str | Special | Sequence[int]


def as_prompt(text: str, special: bool) -> str | Special:
    return Special(text) if special else text


def text_of(prompt: str | Special) -> str:
    return prompt if isinstance(prompt, str) else prompt.text
