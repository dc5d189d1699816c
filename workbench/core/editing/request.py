"""What a user asks of an edit, and what comes back. Importable without torch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.core.model.sites import Unit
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


@dataclass(frozen=True)
class Preset:
    name: str
    prefixes: int = 3  # unrelated sentence endings that the prompt is also put after
    keeps_beliefs: bool = False  # hold what the model itself says of the subject, in place of "SUBJECT is a"
    guards_prompt: bool = False  # later edits avoid all of the prompt's keys: among few neurons, an edit leaks widely
    damped: bool = False  # the search avoids directions that upset other text
    ridge: float = 0.01  # of C's mean diagonal. It stands in for the directions that a short text misses.
    first_round: float = 0.25  # nats, at which MEMIT's search first stops. Damage grows faster than δ.


_SMALL = Preset("small", prefixes=7, keeps_beliefs=True, guards_prompt=True, first_round=0.05)
PRESETS = {
    each.name: each
    for each in (
        _SMALL,
        replace(_SMALL, name="small-gentle", damped=True),
        Preset("large"),
        Preset("large-gentle", damped=True, ridge=0.3),
    )
}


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
        "default is small or large, by the model's size. gentle spares other text more, and is used for a file kept "
        "whole. paper follows ROME's authors exactly.",
        *("default", "gentle", "paper", *PRESETS),
    )
    layer: int | None = setting(
        None,
        "Layer",
        "The feed-forward layer to change; by default it follows from the model's depth.",
        0,
        999,
    )
    steps: int = setting(100, "Steps", "The most steps that the search for the new value may take.", 1, 1000)
    seed: int = setting(0, "Seed", "Fixes the contexts that the edit is fitted on.", 0, MAX_SEED)
    corpus: Corpus | str | None = None  # for the key statistics; by default the run's, or the model's own text

    @property
    def algorithm(self) -> str:
        method = self.method or SINGLE_METHODS[0]
        return "paper" if (method, self.preset) == (SINGLE_METHODS[0], "paper") else method

    @property
    def variant(self) -> str:
        return f"rank-one ({self.preset})" if self.algorithm in ("rank-one", "paper") else self.algorithm

    def preset_for(self, model: Model) -> Preset:
        size = "small" if model.network.config.is_small else "large"
        preset = PRESETS.get(self.preset) or PRESETS[size + "-gentle" * (self.preset == "gentle")]
        return replace(preset, name="paper") if self.algorithm == "paper" else preset

    def for_many(self) -> EditOptions:
        gentle = f"{self.preset.removesuffix('-gentle')}-gentle" if self.preset in PRESETS else "gentle"
        preset = "paper" if self.method and self.algorithm == "paper" else gentle
        return replace(self, method=self.method or TOGETHER, preset=preset)


@dataclass(frozen=True)
class SearchStep:
    step: int
    probability: float  # of the new answer: the geometric mean over the edit's texts


@dataclass(frozen=True, kw_only=True)
class Edited:
    model: Model  # with the edit, whether or not it is sound
    layer: int
    variant: str
    preset: str  # the one that was used, which `default` and `gentle` leave to the model's size
    before: Answer  # for the new answer
    after: Answer
    likeliest_before: tuple[Candidate, ...]
    likeliest_after: tuple[Candidate, ...]
    perplexity_before: float  # on other text
    perplexity_after: float
    seconds: float

    @property
    def made_by(self) -> str:
        return f"{with_preset(self.variant, self.preset)} at layer {self.layer}"

    @property
    def fault(self) -> str | None:
        """Why this edit should not be kept, if it should not."""
        if not self.after.is_top:
            return f"The edit did not hold: the model answers {self.after.said!r}."
        return damage(self.perplexity_before, self.perplexity_after)


def with_preset(variant: str, preset: str) -> str:
    """The method's name, and its preset if it follows one."""
    method = variant.partition(" (")[0]
    return f"{method} ({preset} preset)" if method in ("rank-one", "neuron", TOGETHER) else method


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
