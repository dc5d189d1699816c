"""Facts and their subjects."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.text.tokenizer import utf8

if TYPE_CHECKING:
    from workbench.core.text.json_tokenizer import JsonTokenizer


@dataclass(frozen=True)
class Question:
    """It is answered if any of its wordings gets any of its answers."""

    prompts: tuple[str, ...]
    answers: tuple[str, ...]
    needs: tuple[tuple[str, str], ...] = ()  # the edits that it depends on, if several: subject and new answer


@dataclass(frozen=True, kw_only=True)
class Fact:
    subject: str
    relation: str
    template: str  # {} stands for the subject
    answer: str
    new_answer: str  # a false answer to edit towards
    paraphrases: tuple[str, ...] = ()
    neighbors: tuple[str, ...] = ()  # prompts about other subjects that share the answer
    neighbor_answers: tuple[str, ...] = ()  # unless these give their own
    openings: tuple[str, ...] = field(default=(), compare=False)  # to sample from, for fluency
    locality: tuple[Question, ...] = ()  # whose answers the edit should leave
    portability: tuple[Question, ...] = ()  # whose answers follow from the edit

    @property
    def prompt(self) -> str:
        return self.template.replace("{}", self.subject)


def find_subject(prompt: str, subject: str) -> tuple[int, int]:
    """Its start and end in the prompt. Whole words are preferred to parts, and exact case to another."""
    if not subject.strip():
        raise WorkbenchError("Give the subject: the words in the prompt that the fact is about.")
    words = r"\s+".join(map(re.escape, subject.split()))
    for pattern in (rf"(?<!\w){words}(?!\w)", words):
        for flags in (re.NOFLAG, re.IGNORECASE):
            spans = [match.span() for match in re.finditer(pattern, prompt, flags)]
            if len(spans) > 1:
                raise WorkbenchError(
                    f"The subject {subject!r} occurs {len(spans)} times in the prompt. Word it so that it occurs once."
                )
            if spans:
                return spans[0]
    raise WorkbenchError(f"The subject {subject!r} does not occur in the prompt.")


def token_at(tokenizer: JsonTokenizer, text: str, end: int, special: bool = False) -> int:
    """The place, among a model's ids for `text`, of the token that holds character end - 1."""
    _, byte_ends = tokenizer.byte_ends(text, special)
    return len(tokenizer.start_ids) + int(np.searchsorted(byte_ends, len(utf8(text[:end]))))
