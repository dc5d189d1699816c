"""What a user asks of an edit, and what comes back. Importable without torch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.core.model.interventions import Unit
from workbench.core.plugins import added
from workbench.core.settings import MAX_SEED, Checked, one_of, setting
from workbench.core.text.corpus import Corpus

if TYPE_CHECKING:
    from workbench.core.evaluation.recall import Answer
    from workbench.core.model.model import Model
    from workbench.core.sampling.options import Candidate

_DAMAGING_PERPLEXITY_RATIO = 1.25
SINGLE_METHODS = ("rank-one", "neuron", "finetune")
IN_PROMPT, TOGETHER = "prompt", "memit"
_GROUPS = FOLLOW, PARAPHRASE, OWN_PROBE, OTHER_FACT, NEIGHBOR = "Prompt", "Reworded", "Yours", "Own facts", "Neighbours"
RIVAL_COLUMNS = ("Method", *_GROUPS, "Perplexity", "Seconds")


@dataclass(frozen=True, kw_only=True)
class EditOptions(Checked):
    method: str | None = one_of(
        None,
        "Method",
        "rank-one by default, and memit for a file kept whole. neuron overwrites the top neuron's value, "
        "finetune trains the layer, and prompt only states the fact first.",
        *(*SINGLE_METHODS, IN_PROMPT, TOGETHER),
        more=lambda: added("edit method"),
    )
    preset: str = one_of(
        "default",
        "Preset",
        "gentle spares other text more, and is used for a file kept whole. paper follows ROME's authors exactly.",
        "default",
        "gentle",
        "paper",
    )
    layer: int | None = setting(
        None,
        "Layer",
        "The feed-forward layer to change; by default it follows from the model's depth.",
        0,
        999,
    )
    steps: int = setting(100, "Steps", "The most steps that the search for the new value may take.", 1, 1000)
    seed: int = setting(0, "Seed", "Fixes the contexts in which the edit is practised.", 0, MAX_SEED)
    corpus: Corpus | str | None = None  # for the key statistics; by default the run's, or the model's own text

    @property
    def algorithm(self) -> str:
        method = self.method or SINGLE_METHODS[0]
        return "paper" if (method, self.preset) == (SINGLE_METHODS[0], "paper") else method

    @property
    def variant(self) -> str:
        return f"rank-one ({self.preset})" if self.algorithm in ("rank-one", "paper") else self.algorithm

    @property
    def is_gentle(self) -> bool:
        return self.preset == "gentle"

    def for_many(self) -> EditOptions:
        preset = "paper" if self.method and self.algorithm == "paper" else "gentle"
        return replace(self, method=self.method or TOGETHER, preset=preset)


@dataclass(frozen=True)
class SearchStep:
    step: int
    probability: float  # of the new answer: the geometric mean over the practice contexts


@dataclass(frozen=True, kw_only=True)
class Edited:
    model: Model  # with the edit, whether or not it is sound
    layer: int
    variant: str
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
        return damage(self.perplexity_before, self.perplexity_after)


def damage(perplexity_before: float, perplexity_after: float) -> str | None:
    if perplexity_after <= perplexity_before * _DAMAGING_PERPLEXITY_RATIO:
        return None
    return (
        f"The edit damages the model: perplexity on other text rose from {perplexity_before:.1f} "
        f"to {perplexity_after:.1f}."
    )


@dataclass(frozen=True)
class Probe:
    group: str
    prompt: str
    said_before: str
    said_after: str
    before: float  # the new answer's probability
    after: float
    follows: bool  # the edited model gives the new answer

    @property
    def as_wanted(self) -> bool:
        return self.said_before == self.said_after if self.group in (OTHER_FACT, NEIGHBOR) else self.follows

    @property
    def verdict(self) -> str:
        if self.group in (OTHER_FACT, NEIGHBOR):
            return "✓ stays" if self.as_wanted else "✗ moved"
        return "✓ follows" if self.follows else "✗ does not follow"


@dataclass(frozen=True)
class Report:
    probes: list[Probe]
    memories: list[tuple[Unit, float]]  # the neurons whose value changed most, as a share of its length
    text_before: str
    text_after: str


@dataclass(frozen=True)
class Rival:
    variant: str
    probes: list[Probe]
    perplexity: float
    seconds: float

    @property
    def cells(self) -> list[object]:
        """Under RIVAL_COLUMNS."""
        groups = [[each.as_wanted for each in self.probes if each.group == group] for group in _GROUPS]
        return [self.variant, *(f"{sum(g)} of {len(g)}" if g else "" for g in groups), self.perplexity, self.seconds]
