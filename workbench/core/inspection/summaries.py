"""What a unit fires on, in one line, from the statistics of its triggers."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.core.inspection.triggers import TriggerIndex
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit

_LEAST_TRIGGERS, _NEAR_TOKENS = 10, 16
_OFFSETS = {"on": 0, "after": -1, "before": 1}
_MOST_WORDS, _LEAST_SHARES = {"on": 6, "after": 3, "before": 3}, {"on": 0.4, "after": 0.6, "before": 0.6}
_KIND_SHARE, _NEAR_SHARE, _NEAR_LIFT = 0.8, 0.2, 8
_KINDS: dict[str, Callable[[str], bool]] = {
    "numbers": lambda text: text.strip().isdigit(),
    "capitalized words": lambda text: text.strip()[:1].isupper(),
    "punctuation": lambda text: bool(text.strip()) and not any(map(str.isalnum, text)),
}


@dataclass(frozen=True)
class Rule:
    """A claim about the token at an offset from the trigger."""

    words: str
    holds: Callable[[int], bool]  # of a place in the text
    share: float


def _rule(model: Model, index: TriggerIndex, places: Sequence[int], relation: str) -> Rule | None:
    ids, offset = index.text.ids, _OFFSETS[relation]

    def text_at(place: int) -> str:
        return model.tokenizer.decode(ids[place + offset : place + offset + 1].tolist())

    def word_at(place: int) -> str:
        return text_at(place).strip().casefold() or text_at(place)

    def rule(words: str, holds: Callable[[int], bool]) -> Rule:
        return Rule(f"{relation} {words}", holds, sum(map(holds, places)) / len(places))

    counts = Counter(filter(None, map(word_at, places))).most_common(_MOST_WORDS[relation])
    common = [word for word, count in counts if count >= min(len(places), 2 + len(places) // 24)]
    spelled = {word_at(place): int(ids[place + offset]) for place in reversed(places) if word_at(place)}
    listed = rule(" ".join(model.tokenizer.label(spelled[word]) for word in common), lambda x: word_at(x) in common)
    for name, is_one in _KINDS.items():
        of_kind = rule(name, lambda x, is_one=is_one: is_one(text_at(x)))  # type: ignore[misc]
        if of_kind.share >= _KIND_SHARE > listed.share:
            examples = " ".join(model.tokenizer.label(spelled[word]) for word, _ in counts[:3])
            return Rule(f"{of_kind.words} such as {examples}", of_kind.holds, of_kind.share)
    return listed if listed.share >= _LEAST_SHARES[relation] else None


def _near(model: Model, index: TriggerIndex, places: Sequence[int]) -> list[str]:
    """Words that come shortly before the triggers far more often than chance would have it."""
    ids, length, counts = index.text.ids, index.text.length, index.token_counts
    windows = [set(ids[place - min(_NEAR_TOKENS, place % length) : place].tolist()) for place in places]
    own = {int(ids[place + offset]) for place in places for offset in (0, -1)}
    return [
        model.tokenizer.label(token)
        for token, count in Counter(token for window in windows for token in window - own).most_common(40)
        if count >= max(3, len(places) * max(_NEAR_SHARE, _NEAR_LIFT * _NEAR_TOKENS * counts[token] / counts.sum()))
    ][:4]


@dataclass(frozen=True)
class Summary:
    fires: str  # such as "on ·May ·June, after ·in"
    coverage: str = ""


def summary_of(model: Model, index: TriggerIndex | None, unit: Unit) -> Summary:
    if not (index and index.read):
        return Summary("")
    if not (strongest := index.strongest(unit)):
        return Summary("nowhere in this text")
    places = [place for n, (value, place) in enumerate(strongest) if n < _LEAST_TRIGGERS or value > strongest[0][0] / 2]
    rules = [rule for relation in _OFFSETS if (rule := _rule(model, index, places, relation))]
    claims = [each.words for each in rules]
    if near := _near(model, index, places):
        claims.append(f"near {' '.join(near)}")
    if not (rules and rules[0].words.startswith("on ")):
        tokens = dict.fromkeys(model.tokenizer.label(int(index.text.ids[place])) for place in places)
        claims.insert(0, f"on varied tokens, such as {' '.join(list(tokens)[:4])}")
    if not rules:
        return Summary(", ".join(claims))
    best, sample = rules[0], index.sample(unit)
    covered = sum(weight for _, place, weight in sample if best.holds(place)) / sum(each[2] for each in sample)
    which = "That" if len(claims) == 1 else f"“{best.words.split()[0].capitalize()}”"
    strong = f"{best.share:.0%} of its {len(places)} strongest passages"
    return Summary(", ".join(claims), f"{which} covers {strong}, and about {covered:.0%} of its activity.")
