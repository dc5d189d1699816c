"""From a task's records to its examples: which choice is right, and what the classes are. No torch here."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.short_answers import final_answer
from workbench.core.text.fields import Fields, as_label, listed, plain_number
from workbench.core.text.record_files import folded
from workbench.core.text.records import Items

KINDS = CHOICE, LAST_WORD, CLASSES, SHORT_ANSWER = "multiple choice", "last word", "classification", "short answer"
_MOST_CLASSES = 100
_TEXT_ROLES = ("passage", "prompt", "second")

# For each way in which an answer can name a choice: the names of these choices.
_SPELLINGS: dict[str, Callable[[Sequence[str]], list[str]]] = {
    "from-0": lambda choices: [str(n) for n in range(len(choices))],
    "from-1": lambda choices: [str(n + 1) for n in range(len(choices))],
    "letter": lambda choices: [chr(ord("a") + n) for n in range(len(choices))],
    "text": lambda choices: list(map(as_label, choices)),
}
KEYS = tuple(_SPELLINGS)
_MEANINGS = dict(zip(KEYS, ("places from 0", "places from 1", "letters", "the choices' own text"), strict=True))


@dataclass(frozen=True)
class Example:
    fields: Mapping[str, str]  # each role and column that holds text
    choices: tuple[str, ...]  # with no rivals: the answer, then any others that count as right
    gold: int
    ending: str = ""  # if there is one, it is what is scored, after each choice
    solution: str = ""  # the working, which ends in the answer
    texts: tuple[str, ...] = ()  # what a classifier reads
    symmetric: bool = False  # its two texts could change places

    @property
    def answer(self) -> str:
        return self.choices[self.gold]

    def ended(self, answer: str) -> str:
        return f"{answer} {self.ending}" if self.ending else answer

    @property
    def solved(self) -> str:
        """What follows the question in a shot."""
        return self.solution or self.ended(self.answer)


def _example(record: Fields, choices: Sequence[str], gold: int = 0, solution: str = "") -> Example:
    def is_text(value: object) -> bool:
        return isinstance(value, str | int | float | None)

    fields = {folded(name): record.as_text(name, value) for name, value in record.record.items() if is_text(value)}
    roles = {role: record.text(role, required=False) for role, value in record.values.items() if is_text(value)}
    shown = {role: roles.get(role, "") for role in ("prompt", *(roles.keys() & {"passage", "second"}))}
    ending, texts = roles.get("ending", "").strip(), tuple(filter(None, map(shown.get, _TEXT_ROLES)))
    return Example(roles | fields | shown, tuple(choices), gold, ending, solution, texts, bool(record.get("symmetric")))


def examples_of(records: Items[Fields], key: str | None = None) -> Items[Example]:
    assert records.layout
    kind, final, key = records.layout.kind, records.layout.final, key or records.layout.key
    if kind == CHOICE:
        records = records.keeping(_choices)
        key = key or _key_of(records)
        return records.map(lambda record: _example(record, _choices(record), _gold(record, key)))
    if kind == CLASSES:
        return records.map(lambda record: _example(record, [record.label("answer")]))
    found = records.map(lambda record: _worked(record, final) if final else _example(record, _accepted(record)))
    if not key and len(found.unused) > 1 and all(re.fullmatch("[A-E]", each.answer) for each in found.items):
        raise WorkbenchError(
            f"The answers in {found.path.name} are letters, but it has no known columns of choices. Name them "
            f"(--role choices=...), among {', '.join(sorted(found.unused))[:200]}; or say --key text."
        )
    return found


def _accepted(record: Fields) -> list[str]:
    answer = record.get("answer")
    given = record.texts("answer") if isinstance(answer, list) else [record.text("answer")]
    others = [record.as_text("aliases", each) for each in listed(record.get("aliases"))]
    if not (answers := [each.strip() for each in (*given, *others) if each.strip()]):
        raise record.missing("answer")
    return list(dict.fromkeys([*answers, *map(plain_number, answers)]))


def _worked(record: Fields, mark: str) -> Example:
    solution = record.text("solution").strip()
    if (answer := final_answer(solution, mark)) is None:
        raise WorkbenchError(f"the solution has no final answer, which {mark} would mark")
    return _example(record, [answer], solution=solution)


def _choices(record: Fields) -> list[str]:
    if len(choices := [each.strip() for each in record.texts("choices")]) < 2:
        raise WorkbenchError(f"{record.name('choices')} should be two choices or more")
    return choices


def _place(record: Fields, key: str) -> int | None:
    answer, choices = record.text("answer").strip(), _choices(record)
    if key == "text" and answer in choices:  # before case is folded, as it may be all that parts two choices
        return choices.index(answer)
    names, label = _SPELLINGS[key](choices), as_label(answer.strip("()") if key == "letter" else answer)
    return names.index(label) if label in names else None


def _gold(record: Fields, key: str) -> int:
    if scores := [as_label(each) for each in listed(record.get("scores"))]:
        if scores.count("1") != 1 or len(scores) != len(_choices(record)):
            raise WorkbenchError("exactly one choice should be marked as right")
        return scores.index("1")
    if keys := list(map(as_label, record.texts("keys"))):
        places = [n for n, each in enumerate(keys[: len(_choices(record))]) if each == record.label("answer")]
    else:  # an answer that is not a number cannot be taken for a place, so it may be spelled another way
        answer = record.text("answer").strip()
        others = (
            [] if as_label(answer).lstrip("-").isdecimal() else ["letter"] * (answer not in _choices(record)) + ["text"]
        )
        places = [place for each in (key, *others) if (place := _place(record, each)) is not None]
    if not places:
        raise WorkbenchError(f"the answer {record.text('answer')!r} names no choice")
    return places[0]


def _key_of(records: Items[Fields]) -> str:
    """The one that fits most of the records. Where two fit alike and disagree, only the user can say."""
    asked = [
        each for each in records.items if isinstance(each.get("answer"), str | int | float) and not each.get("keys")
    ]
    places = {key: [_place(each, key) for each in asked] for key in KEYS}
    fits = {key: len(asked) - found.count(None) for key, found in places.items()}
    best, *tied = [key for key in KEYS if fits[key] == max(fits.values())]
    in_a_list = len(records.items[0].columns.get("choices", ())) < 2  # whose items are counted from 0, as on the hub
    if best == "from-0" and in_a_list and (tied == ["from-1"] or all(type(x.get("answer")) is int for x in asked)):
        return best
    if rivals := [key for key in tied if places[key] != places[best]]:
        raise WorkbenchError(
            f"The answers in {records.path.name} could be {' or '.join(_MEANINGS[key] for key in (best, *rivals))}. "
            f"Choose the answer key (--key {best} or --key {rivals[0]})."
        )
    if fits[best] and best in ("from-1", "text") and any(each.text("answer").strip().isdecimal() for each in asked):
        records.remarks.append(f"The answers are taken as {_MEANINGS[best]}.")
    return best


def _in_order(value: str) -> tuple[bool, float, str]:
    is_number = bool(re.fullmatch(r"-?\d+(\.\d+)?", value))
    return not is_number, float(value) if is_number else 0, value


def class_words(found: Items[Example]) -> dict[str, str]:
    """What the file or its layout calls each class, if either says."""
    if found.layout and found.layout.words:
        return found.layout.words
    return {str(n): name.replace("_", " ") for n, name in enumerate(found.class_names.get("label", ()))}


def with_known_classes(found: Items[Example], words: Mapping[str, str]) -> Items[Example]:
    def check(example: Example) -> None:
        if words and as_label(example.answer) not in words:
            raise WorkbenchError(f"the label {example.answer} is none of the classes")

    return found.keeping(check)


def with_classes(
    found: Items[Example], pool: Items[Example] | None, labels: Sequence[str]
) -> tuple[Items[Example], Items[Example] | None]:
    """Each example gets the classes' words for its choices."""
    words = class_words(found)
    found, pool = with_known_classes(found, words), pool and with_known_classes(pool, words)
    counts = Counter(as_label(each.answer) for each in [*found.items, *(pool.items if pool else ())])
    words = words or {value: value for value in sorted(counts, key=_in_order)}
    classes = list(dict.fromkeys(words.values()))
    choices, listing = tuple(labels or classes), ", ".join(classes)[:200]
    if not 2 <= len(classes) <= _MOST_CLASSES or len(choices) != len(classes):
        raise WorkbenchError(
            f"There are {len(classes)} classes ({listing}) and {len(choices)} label words. "
            f"Classification needs one for each, and 2 to {_MOST_CLASSES} classes."
        )
    if not any(_in_order(each)[0] for each in choices):
        found.remarks.append(f"The classes are only numbers: {listing}. Give each a word, in that order (--labels).")
    if len(found.items) > 5 * len(classes):
        lone = [
            (x, place) for x, place in zip(found.items, found.places, strict=True) if counts[as_label(x.answer)] == 1
        ]
        found.remarks.extend(f"Only {place} has the class {each.answer[:40]}." for each, place in lone[:5])

    def classed(example: Example) -> Example:
        return replace(example, choices=choices, gold=classes.index(words[as_label(example.answer)]))

    return found.map(classed), pool and pool.map(classed)
