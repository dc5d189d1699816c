"""What a user asks of an edit, and what comes back. Importable without torch."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.core.errors import WorkbenchError
from workbench.core.settings import MAX_SEED, Checked, setting

if TYPE_CHECKING:
    from workbench.core.evaluation.recall import Answer
    from workbench.core.model.model import Model
    from workbench.core.sampling.options import Candidate

_DAMAGING_PERPLEXITY_RATIO = 1.25


@dataclass(frozen=True, kw_only=True)
class EditOptions(Checked):
    layer: int | None = setting(
        None,
        "Layer",
        "The feed-forward layer to change; by default it follows from the model's depth.",
        0,
        999,
    )
    steps: int = setting(100, "Steps", "The most steps that the search for the new value may take.", 1, 1000)
    seed: int = setting(0, "Seed", "Fixes the contexts in which the edit is practised.", 0, MAX_SEED)


@dataclass(frozen=True)
class SearchStep:
    step: int
    probability: float  # of the new answer: the geometric mean over the practice contexts


@dataclass(frozen=True, kw_only=True)
class Edited:
    model: Model  # with the edit, whether or not it is sound
    layer: int
    before: Answer  # for the new answer
    after: Answer
    likeliest_before: tuple[Candidate, ...]
    likeliest_after: tuple[Candidate, ...]
    perplexity_before: float  # on other text
    perplexity_after: float
    seconds: float

    @property
    def fault(self) -> str | None:
        """Why this edit should not be kept, if it should not."""
        if not self.after.is_top:
            return f"The edit did not hold: the model answers {self.after.said!r}."
        if self.perplexity_after > self.perplexity_before * _DAMAGING_PERPLEXITY_RATIO:
            return (
                f"The edit damages the model: perplexity on other text rose from {self.perplexity_before:.1f} "
                f"to {self.perplexity_after:.1f}."
            )
        return None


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
