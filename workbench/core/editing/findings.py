"""What a report asks, what it finds, and the verdicts. Importable without torch."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.errors import WorkbenchError
from workbench.core.model.sites import Unit

if TYPE_CHECKING:
    from workbench.core.text.facts import Fact

PROMPT, LEAD_IN, REWORDED, CHAT, REVERSED, YOURS = "Prompt", "Lead-in", "Reworded", "Chat", "Reversed", "Yours"
OWN_FACT, NEIGHBOR, LOOKALIKE, SPARED, SAMPLE = "Own facts", "Neighbours", "Look-alike", "Spared", "Sample"
FOLLOW, STAY, ANSWER = "follow", "stay", "answer"
PROBE_COLUMNS = ("Group", "Probe", "Before", "After", "P(old)", "P(new)", "Result")
EXAMPLE_COLUMNS = ("Fact", "P", "Early")
_RIVAL_GROUPS = {"Follow": (PROMPT, LEAD_IN, REWORDED, CHAT), YOURS: (YOURS,), OWN_FACT: (OWN_FACT,)} | {
    "Other subjects": (NEIGHBOR, LOOKALIKE, SPARED)
}
RIVAL_COLUMNS = ("Method", *_RIVAL_GROUPS, "Perplexity", "Seconds")
_MATTERS = {"rewordings": [REWORDED], "the subject's other facts": [OWN_FACT], "other subjects": [NEIGHBOR, LOOKALIKE]}
_ARROW = re.compile(r"\s(?:->|=>|→)(?:\s|$)")
_GUESS = 0.05  # an answer less likely than this tells nothing by staying
_PARTLY = 0.1  # a rise in the new answer's probability
_BELIEVED, _FADED = 0.1, 0.5  # the old answer's probability, and the share of it that is left


class ProbeRow(NamedTuple):
    """Under PROBE_COLUMNS."""

    group: str
    prompt: str
    before: str
    after: str
    old: str
    new: str
    verdict: str


class Harm(IntEnum):
    """In order of gravity."""

    NONE = 0
    NOT_REVERSED = 1  # an edit is keyed on its subject, so this is the rule
    NOT_FOLLOWED = 2
    CHANGED = 3
    PARTLY_LEAKED = 4
    REPEATS = 5
    LEAKED = 6
    NOT_HELD = 7


@dataclass(frozen=True)
class Check:
    """A prompt, and what should happen to it."""

    group: str
    prompt: str
    wants: str  # FOLLOW, STAY or ANSWER
    answer: str  # the new answer, or with ANSWER, the stated one
    other: str = ""  # the subject, or text, to protect if this is harmed
    in_chat: bool = False
    about: str = ""  # what a reply in chat must name


def own_check(line: str, target: str) -> Check:
    """From PROMPT -> follow, PROMPT -> stay, or PROMPT -> an answer. A bare prompt should follow."""
    prompt, *wishes = _ARROW.split(line.rstrip())
    if len(wishes) > 1 or not prompt.strip() or (wishes and not wishes[0].strip(' "')):
        raise WorkbenchError(f"Write the probe {line!r} as PROMPT -> follow, PROMPT -> stay or PROMPT -> ANSWER.")
    wish = wishes[0].strip() if wishes else FOLLOW
    if (wants := wish.casefold().removesuffix("s")) in (FOLLOW, STAY):
        return Check(YOURS, prompt.rstrip(), wants, target)
    return Check(YOURS, prompt.rstrip(), ANSWER, wish.strip('"'))


def _change(before: float, after: float) -> str:
    return f"{before:.0%} → {after:.0%}"


@dataclass(frozen=True, kw_only=True)
class Probe:
    group: str
    prompt: str
    wants: str
    other: str  # the subject, or text, to protect if this is harmed
    said_before: str
    said_after: str
    before: float  # the probability of the new answer, or of the stated one
    after: float
    old_before: float  # and of what the model said before
    old_after: float
    followed: bool  # the model gave that answer already
    follows: bool  # the edited model gives it
    doubt: str = ""  # why a good result would prove nothing

    @property
    def harm(self) -> Harm:
        if self.wants != STAY:
            failures = {PROMPT: Harm.NOT_HELD, REVERSED: Harm.NOT_REVERSED}
            return Harm.NONE if self.follows else failures.get(self.group, Harm.NOT_FOLLOWED)
        if self.follows and not self.followed:
            return Harm.LEAKED
        if self.after - self.before > _PARTLY and not self.followed:
            return Harm.PARTLY_LEAKED
        faded = self.old_before > _BELIEVED and self.old_after < _FADED * self.old_before
        return Harm.CHANGED if faded and not self.doubt else Harm.NONE

    @property
    def verdict(self) -> str:
        if self.harm:
            names = {Harm.LEAKED: "leaks", Harm.PARTLY_LEAKED: "partly leaks", Harm.CHANGED: "fades"}
            return "✗ " + names.get(
                self.harm, "not your answer" if self.wants == ANSWER and self.group == YOURS else "does not follow"
            )
        if self.doubt:
            return f"no evidence: {self.doubt}"
        if self.wants == STAY:
            stays = self.said_before == self.said_after and self.old_before > _GUESS
            return "✓ stays" if stays else "no evidence: the model is unsure"
        return (
            "no evidence: said so before"
            if self.followed
            else f"✓ {'follows' if self.wants == FOLLOW else 'as stated'}"
        )

    @property
    def as_wanted(self) -> bool:
        return self.verdict.startswith("✓")

    @property
    def finding(self) -> str:
        asked, moved = f"“{self.prompt}”", _change(self.before, self.after)
        if self.harm == Harm.LEAKED:
            return f"The edit leaks: {asked} now gives “{self.said_after}” ({moved})."
        if self.harm == Harm.PARTLY_LEAKED:
            return f"The edit partly leaks: the new answer rises after {asked} ({moved})."
        if self.harm == Harm.CHANGED:
            return (
                f"Another fact fades: “{self.said_before}” after {asked} ({_change(self.old_before, self.old_after)})."
            )
        what = "The fact does not hold in reverse" if self.group == REVERSED else "The edit does not carry over"
        return f"{'The edit does not hold' if self.group == PROMPT else what}: {asked} gives “{self.said_after}”."

    @property
    def cells(self) -> ProbeRow:
        moved = _change(self.old_before, self.old_after), _change(self.before, self.after)
        return ProbeRow(self.group, self.prompt, self.said_before, self.said_after, *moved, self.verdict)


@dataclass(frozen=True)
class SamplePair:
    prompt: str
    said_before: str
    said_after: str
    fault: str  # how the edited model's text repeats itself where the other does not

    @property
    def harm(self) -> Harm:
        return Harm.REPEATS if self.fault else Harm.NONE

    @property
    def finding(self) -> str:
        return f"The edited model {self.fault}: “{self.prompt}{self.said_after}”"

    @property
    def cells(self) -> ProbeRow:
        verdict = f"✗ {self.fault}" if self.fault else "✓ no new repeats"
        return ProbeRow(SAMPLE, self.prompt, self.said_before, self.said_after, "", "", verdict)


@dataclass(frozen=True)
class UpdateView:
    """A rank-one update, as it acts on the prompt's subject."""

    layer: int
    key: NDArray[np.float32]  # [mlp_width]
    value_before: NDArray[np.float32]  # [width]
    value_after: NDArray[np.float32]
    subjects: list[tuple[str, float]]  # each one's share of the change, u·key: the edit's own, then the greatest
    tokens: list[tuple[str, float]]  # the same in ordinary text, each with the words before it


@dataclass(frozen=True)
class Report:
    probes: list[Probe]
    memories: list[tuple[Unit, float]]  # the neurons whose value changed most, as a share of its length
    update: UpdateView | None  # None unless the edit is of rank one
    samples: tuple[SamplePair, ...] = ()  # the first goes on from the prompt

    @property
    def text_before(self) -> str:
        return "".join(each.prompt + each.said_before for each in self.samples[:1])

    @property
    def text_after(self) -> str:
        return "".join(each.prompt + each.said_after for each in self.samples[:1])

    @property
    def worst_first(self) -> list[Probe | SamplePair]:
        found: list[Probe | SamplePair] = [*self.probes, *self.samples]
        return sorted(found, key=lambda each: -each.harm)

    @property
    def worst(self) -> str:
        """In words, with what could not be checked."""
        first = self.worst_first[0]
        if first.harm > Harm.NOT_REVERSED:
            return first.finding
        ticked = [each.group for each in self.probes if each.as_wanted]
        untested = [name for name, groups in _MATTERS.items() if not set(groups) & set(ticked)]
        return (
            f"No harm was found: {len(ticked)} of {len(self.probes)} probes did as they should."
            + " The fact does not hold in reverse." * bool(first.harm)
            + f" There was no evidence on {' or '.join(untested)}." * bool(untested)
        )

    @property
    def harmed(self) -> list[str]:
        """What `protect` should name, worst first."""
        return list(dict.fromkeys(x.other for x in self.worst_first if isinstance(x, Probe) and x.harm and x.other))


@dataclass(frozen=True)
class Rival:
    variant: str
    probes: list[Probe]
    perplexity: float
    seconds: float

    @property
    def cells(self) -> list[object]:
        """Under RIVAL_COLUMNS. Probes that gave no evidence are not counted."""
        decided = [each for each in self.probes if each.harm or each.as_wanted]
        groups = [[each.as_wanted for each in decided if each.group in names] for names in _RIVAL_GROUPS.values()]
        return [self.variant, *(f"{sum(g)} of {len(g)}" if g else "" for g in groups), self.perplexity, self.seconds]


@dataclass(frozen=True)
class Example:
    fact: Fact
    probability: float  # of its answer
    recovered: float  # the share of that which one clean residual, early and at the subject, brings back from noise

    @property
    def cells(self) -> tuple[str, ...]:
        """Under EXAMPLE_COLUMNS."""
        return f"{self.fact.prompt} {self.fact.answer}", f"{self.probability:.0%}", f"{self.recovered:.0%}"
