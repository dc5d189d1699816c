"""The terms that the window uses, each with one plain sentence, and finding them in a text."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache

from workbench.core.storage import resource

_GAP = r"[\s-]+"  # "feed-forward" and "feed forward" are one spelling


@dataclass(frozen=True)
class Term:
    name: str
    sentence: str


def _plain(spelling: str) -> str:
    return re.sub(_GAP, " ", spelling).strip().lower()


@cache
def _spellings(table: str) -> dict[str, Term]:
    entries = tomllib.loads(resource("glossary.toml").read_text(encoding="utf-8"))[table]
    return {
        spelling: Term(key.split(", ")[0], sentence)
        for key, sentence in entries.items()
        for spelling in key.split(", ")
    }


@cache
def _by_plain_spelling() -> dict[str, Term]:
    spellings = _spellings("labels") | _spellings("terms")
    return {_plain(spelling) + ending: term for ending in ("s", "") for spelling, term in spellings.items()}


@cache
def _pattern() -> re.Pattern[str]:
    def either_case(spelling: str) -> str:
        words = _GAP.join(map(re.escape, re.split(_GAP, spelling)))
        return words if spelling.isupper() else f"(?ai:{words})"  # ROME is a method, and Rome is not

    longest_first = sorted(_spellings("terms"), key=len, reverse=True)
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(either_case, longest_first))})[sS]?(?!\w)")


def terms() -> list[Term]:
    """In alphabetical order."""
    return sorted(set(_by_plain_spelling().values()), key=lambda term: term.name.lower())


def find_terms(text: str) -> list[tuple[int, int, Term]]:
    """(start, end, term) in reading order: whole words, the longest match, and no overlaps.

    Everyday words such as "step" and "run" are left out, since running text seldom means them as terms.
    """
    return [(*found.span(), _by_plain_spelling()[_plain(found[0])]) for found in _pattern().finditer(text)]


def search(wanted: str) -> list[Term]:
    """The term of that name, then those with it in a spelling, then those with it in their sentence."""
    part = _plain(wanted)
    spelled = {term for spelling, term in _by_plain_spelling().items() if part in spelling}
    found = [term for term in terms() if term in spelled or part in _plain(term.sentence)]
    return sorted(found, key=lambda term: (term != term_named(wanted), term not in spelled))


def term_named(name: str) -> Term | None:
    """By any spelling, everyday words included."""
    return _by_plain_spelling().get(_plain(name))


def terms_of_label(label: str) -> list[Term]:
    """The term that a label is, or else the terms in it."""
    if whole := term_named(label):
        return [whole]
    return list(dict.fromkeys(term for _, _, term in find_terms(label)))
