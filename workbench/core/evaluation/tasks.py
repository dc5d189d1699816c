"""Task files, and the exact prompts made of them. Importable without torch."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.settings import MAX_SEED, Checked, one_of, setting
from workbench.core.text.fact_world import FACT_WORLD, invent_facts
from workbench.core.text.record_files import RECORD_READERS, NoHeaderError, folded, suffix_of
from workbench.core.text.records import Fields, Items, open_records, read_items

KINDS = CHOICE, LAST_WORD, CLASSES, SHORT_ANSWER = "multiple choice", "last word", "classification", "short answer"
ROLES = {
    "prompt": ("query", "context", "prompt", "question", "instruction", "goal", "sentence", "text", "input"),
    "choices": ("choices", "options", "endings"),
    "answer": ("gold", "continuation", "answer", "label", "target", "output", "answers"),
}
_SENTIMENTS = {"0": "negative", "1": "positive"}
_MOST_CLASSES, _UNNAMED = 100, ("text", "label")


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Checked):
    shots: int = setting(0, "Shots", "How many solved examples stand before each question.", 0, 256)
    seed: int = setting(0, "Seed", "Fixes which examples those are.", 0, MAX_SEED)
    limit: int | None = setting(None, "Examples", "Take the first so many records.", 1, 10**8)
    kind: str | None = one_of(None, "Kind", "By default it follows from the columns.", *KINDS)
    template: str | None = None  # {prompt}, or any {column}; the answer follows it after one space
    labels: tuple[str, ...] = ()  # a word for each class, in the order of their sorted values
    columns: Mapping[str, str] = field(default_factory=dict)  # role: a column's name, or for choices, "a,b,c"
    train: str | None = None  # a file to take the shots from, and to fit the baselines on
    random_labels: bool = False


@dataclass(frozen=True)
class Example:
    fields: Mapping[str, str]  # `prompt`, and each column that holds text
    choices: tuple[str, ...]  # with no rivals: the answer, then any others that count as right
    gold: int

    @property
    def answer(self) -> str:
        return self.choices[self.gold]


@dataclass(frozen=True)
class Task:
    name: str
    kind: str
    template: str
    examples: Items[Example]
    pool: list[Example]  # where shots come from: the training file, or else the whole of the task's own
    separate_pool: bool

    @property
    def has_rivals(self) -> bool:
        return self.kind in (CHOICE, CLASSES)

    def question(self, example: Example) -> str:
        def fill(match: re.Match[str]) -> str:
            if folded(match[1]) not in example.fields:
                raise WorkbenchError(f"The template names {match[0]}; there are {', '.join(example.fields)}.")
            return example.fields[folded(match[1])]

        return re.sub(r"\{(\w[\w -]*)\}", fill, self.template).rstrip(" ")

    def prompts(self, options: TaskOptions) -> list[str]:
        """All share the same shots, but for an example that is one of them: it gets a spare in its own place."""
        if options.shots + (not self.separate_pool) > len(self.pool):
            raise WorkbenchError(f"{options.shots} shots need more than the {len(self.pool)} examples there are.")
        rng = random.Random(options.seed)
        order, solved = rng.sample(self.pool, len(self.pool))[: options.shots + 1], []
        for each in order:
            wrong = rng.choice(each.choices) if self.has_rivals else rng.choice(self.pool).answer
            solved.append((self.question(each), wrong if options.random_labels else each.answer))
        questions = map(self.question, self.examples.items)
        return ["".join([f"{q} {a}\n\n" for q, a in solved if q != own][: options.shots]) + own for own in questions]


def _records(path: Path, columns: Mapping[str, str]) -> Items[Fields]:
    named = [folded(name) for text in columns.values() for name in text.split(",")]
    records = open_records(path, [*named, *chain(*ROLES.values())], unnamed=_UNNAMED)
    return read_items(path, records, lambda record: record)


def columns_of(path: str | Path) -> list[str]:
    """For a column picker, whatever the columns are called."""
    records = islice(open_records(Path(path), None), 20)
    return list({folded(name): 0 for _, record in records if isinstance(record, dict) for name in record})


def is_task(source: str | Path) -> bool:
    """Whether it has a column of answers, or is a table of texts and labels with no header. If not, it is a text."""
    if source == FACT_WORLD or suffix_of(Path(source)) not in RECORD_READERS:
        return source == FACT_WORLD
    try:
        records = islice(open_records(Path(source), list(chain(*ROLES.values())), unnamed=_UNNAMED), 20)
        return any(
            isinstance(record, dict) and set(map(folded, record)) & set(ROLES["answer"]) for _, record in records
        )
    except NoHeaderError:
        return False


def _roles(found: Items[Fields], columns: Mapping[str, str]) -> dict[str, list[str]]:
    present = list({name: 0 for record in found.items[:20] for name in record.values})
    if unknown := columns.keys() - ROLES.keys():
        raise WorkbenchError(f"There is no role {min(unknown)!r}. Use {', '.join(ROLES)}.")
    roles = {role: [name for name in usual if name in present][:1] for role, usual in ROLES.items()}
    roles |= {role: list(map(folded, text.split(","))) for role, text in columns.items() if text}
    for role, names in roles.items():
        if not set(names) <= set(present) or (not names and role != "choices"):
            raise WorkbenchError(f"{found.path} has no {role} column; it has {', '.join(present)[:200]}. Name it.")
    return roles


def _example(record: Fields, roles: dict[str, list[str]]) -> Example:
    texts = {name: str(value) for name, value in record.values.items() if isinstance(value, str | int | float)}
    texts["prompt"] = record.text(*roles["prompt"])
    answers = record.texts(*roles["answer"]) or (record.text(*roles["answer"]),)
    if not roles["choices"]:
        answers = (record.label("label"),) if roles["answer"] == ["label"] else answers
        return Example(texts, tuple(each.strip() for each in answers), 0)
    choices = tuple(each.strip() for name in roles["choices"] for each in record.texts(name))
    if len(choices) < 2:
        raise WorkbenchError("there are fewer than two choices")
    gold = answers[0].strip()
    gold = gold if gold in choices or not gold[:1].isdecimal() else record.label(*roles["answer"])
    spellings = [list(map(str, range(len(choices)))), list(choices), [chr(65 + n) for n in range(len(choices))]]
    if gold.isdecimal() and not isinstance(record.get(*roles["answer"]), int) and gold in choices:
        spellings.reverse()  # as text, it is the answer itself and not its place
    place = next((each.index(gold) for each in spellings if gold in each), None)
    if place is None:
        raise WorkbenchError(f"the answer {gold!r} is not a choice, its letter, or its place counted from 0")
    return Example(texts, choices, place)


def _examples(found: Items[Fields], roles: dict[str, list[str]]) -> Items[Example]:
    kept = found.keeping(lambda record: _example(record, roles))
    return Items(kept.path, [_example(record, roles) for record in kept.items], kept.places, kept.problems)


def _with_classes(examples: Sequence[Example], words: Mapping[str, str]) -> list[Example]:
    return [replace(x, choices=tuple(words.values()), gold=list(words).index(x.answer.casefold())) for x in examples]


def fact_task() -> Items[Example]:
    """Each fact of the fact world, among the answers of its relation."""
    facts = invent_facts()
    choices = {
        fact.relation: tuple(sorted({f.answer for f in facts if f.relation == fact.relation})) for fact in facts[:3]
    }
    examples = [Example({"prompt": f.prompt}, choices[f.relation], choices[f.relation].index(f.answer)) for f in facts]
    return Items(Path(FACT_WORLD), examples, [f"fact {n}" for n in range(1, len(facts) + 1)], [])


def read_task(source: str | Path, options: TaskOptions) -> Task:
    """`source` is a JSON, JSON Lines, CSV or TSV file, or `facts`."""
    template, pool = "{prompt}", None
    if source == FACT_WORLD:
        found, kind = fact_task(), options.kind or CHOICE
    else:
        records = _records(Path(source), options.columns)
        roles = _roles(records, options.columns)
        found = _examples(records, roles)
        if options.train:
            others = _records(Path(options.train), options.columns)
            pool = _examples(others, _roles(others, options.columns)).items
        usual = CHOICE if roles["choices"] else {"continuation": LAST_WORD, "label": CLASSES}.get(roles["answer"][0])
        kind = options.kind or usual or SHORT_ANSWER
        if kind == CHOICE and not roles["choices"]:
            raise WorkbenchError(f"{source} has no choices column. Name it.")
    if kind in (LAST_WORD, SHORT_ANSWER) and (source == FACT_WORLD or roles["choices"]):
        found = replace(found, items=[replace(each, choices=(each.answer,), gold=0) for each in found.items])
    if kind == CLASSES:
        values = sorted({each.answer.casefold() for each in [*found.items, *(pool or ())]})
        words = options.labels or [_SENTIMENTS[value] if values == list(_SENTIMENTS) else value for value in values]
        if not 2 <= len(values) <= _MOST_CLASSES or len(words) != len(values):
            raise WorkbenchError(
                f"There are {len(values)} classes ({', '.join(values)[:200]}) and {len(words)} label words. "
                f"Classification needs one for each, and 2 to {_MOST_CLASSES} classes."
            )
        named = dict(zip(values, words, strict=True))
        found, pool = replace(found, items=_with_classes(found.items, named)), pool and _with_classes(pool, named)
        template = "{prompt}\nSentiment:" if list(words) == list(_SENTIMENTS.values()) else "{prompt}\nLabel:"
    taken = replace(found, items=found.items[: options.limit], places=found.places[: options.limit])
    return Task(Path(source).name, kind, options.template or template, taken, pool or found.items, pool is not None)
