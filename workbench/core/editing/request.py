"""What a user asks of an edit, and what comes back. Importable without torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.results import Answer
from workbench.core.plugins import added
from workbench.core.sampling.options import Candidate
from workbench.core.settings import MAX_SEED, Checked, one_of, setting
from workbench.core.text.corpus import Corpus

if TYPE_CHECKING:
    from workbench.core.model.model import Model

_DAMAGING_PERPLEXITY_RATIO = 1.25
_MAX_PROTECTED = 50
SINGLE_METHODS = ("rank-one", "neuron", "finetune")
IN_PROMPT, TOGETHER = "prompt", "memit"


@dataclass(frozen=True)
class Spread:
    """How MEMIT writes many facts."""

    layers: int = 3
    above: int = 0  # how far the top one is above the layer that a single edit would change
    caution: float = 0.1  # the weight of C against the new keys, as a share of their usual whitened square
    steadiness: float = 0.0  # the weight in C of how each subject's key varies with its context
    first_round: float = 0.05  # nats, at which the search first stops


@dataclass(frozen=True)
class Preset:
    name: str
    prefixes: int = 3  # unrelated sentence endings that the prompt is also put after
    keeps_beliefs: bool = False  # hold what the model itself says of the subject, in place of "SUBJECT is a"
    guards_prompt: bool = False  # later edits avoid all of the prompt's keys: among few neurons, an edit leaks widely
    damping: float = 0.0  # how strongly the search avoids directions that upset other text
    amplification: float = 1.0  # to spare look-alikes, ordinary text may read this many times as much of the edit
    quick: bool = False  # the search runs in mixed precision, on a shortlist of tokens
    long_text: bool = False  # C is measured on six times as much text
    brief: bool = False  # it reads fewer of the model's own texts
    ridge: float = 0.01  # of C's mean diagonal. It stands in for the directions that a short text misses.
    earlier_slack: float = 0.02  # how much of an edit earlier subjects may read. Sparing them wholly wears the model.
    good_enough: float = 0.05  # nats, at which the search stops. Damage grows faster than δ.
    spread: Spread = Spread()


_SMALL = Preset("small", prefixes=7, keeps_beliefs=True, guards_prompt=True)
_WIDE = Spread(layers=5, above=2, caution=0.45, steadiness=3.0, first_round=0.25)
PRESETS = {
    each.name: each
    for each in (
        _SMALL,
        replace(_SMALL, name="small-gentle", damping=1.0),
        Preset("large", damping=1.0, quick=True, ridge=0.1, amplification=8.0),
        Preset(
            "large-gentle",
            damping=1.0,
            quick=True,
            ridge=0.03,
            long_text=True,
            brief=True,
            earlier_slack=0.2,
            good_enough=0.4,
            spread=_WIDE,
        ),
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
    protect: Sequence[str] = ()  # other subjects, or whole prompts, that must get nothing of a rank-one edit

    def __post_init__(self) -> None:
        super().__post_init__()
        named = [self.protect] if isinstance(self.protect, str) else self.protect
        object.__setattr__(self, "protect", tuple(dict.fromkeys(each.strip() for each in named if each.strip())))
        if len(self.protect) > _MAX_PROTECTED:
            raise WorkbenchError(f"{len(self.protect)} texts are to be protected, and at most {_MAX_PROTECTED} can be.")
        if self.protect and self.algorithm != "rank-one":
            raise WorkbenchError("Only the rank-one method can protect a subject, and not with the paper preset.")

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
    layer_reason: str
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
