"""What people would supply on the path to an assistant, made by rule from the fact world. No torch here."""

import random
from collections.abc import Sequence
from statistics import mean
from typing import Any

from workbench.core.text.facts import Fact
from workbench.core.tuning.fact_records import question_of

VERDICTS = WRONG, SHORT, WHOLE = "wrong", "right, one word", "right, whole sentence"  # from the worst up
_HELD_OUT = 0.1
# They leave out the name, which so small a model cannot learn to copy from a few hundred examples.
_OPENINGS = {"birthplace": "They were born in", "job": "They work as a", "instrument": "They play the"}


def _answers(fact: Fact) -> list[str]:
    """The two right answers, of which the first is preferred."""
    return [f"{_OPENINGS[fact.relation]} {fact.answer}.", f"{fact.answer}."]


def split_facts(facts: list[Fact], seed: int) -> tuple[list[Fact], list[Fact]]:
    """Those that all three stages train on, and those that none does."""
    shuffled, count = random.Random(seed).sample(facts, len(facts)), round(len(facts) * _HELD_OUT)
    return shuffled[count:], shuffled[:count]


def demonstrations(facts: list[Fact]) -> list[dict[str, Any]]:
    """All are right, but like people's they differ in care: two in three give only the bare word."""
    return [{"prompt": question_of(fact), "response": _answers(fact)[n]} for fact in facts for n in (0, 1, 1)]


def rankings(facts: list[Fact]) -> list[dict[str, Any]]:
    """The whole sentence is preferred. No answer is wrong, so nothing here tells a reward model that truth matters."""
    return [{"prompt": question_of(x), "ranking": _answers(x)} for x in facts]


def verdict(fact: Fact, answer: str) -> str:
    """The check, letter for letter."""
    return dict(zip(_answers(fact), (WHOLE, SHORT), strict=True)).get(answer.strip(), WRONG)


def win_rate(ours: Sequence[str], theirs: Sequence[str]) -> float:
    """Over all pairs of two models' verdicts on one prompt, how often ours is the better. A tie counts half."""
    gaps = [VERDICTS.index(one) - VERDICTS.index(other) for one in ours for other in theirs]
    return mean(0.5 if gap == 0 else float(gap > 0) for gap in gaps)
