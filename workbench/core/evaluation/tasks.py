"""Task files, and the exact prompts made of them. Importable without torch."""

import random
import re
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.problems import is_problem_set, named_set
from workbench.core.evaluation.task_examples import (
    CHOICE,
    CLASSES,
    KEYS,
    KINDS,
    Example,
    examples_of,
    with_classes,
)
from workbench.core.settings import MAX_SEED, Checked, one_of, setting
from workbench.core.text.fact_world import FACT_WORLD, invent_facts
from workbench.core.text.files import suffix_of
from workbench.core.text.hub_data import is_on_hub
from workbench.core.text.record_files import RECORD_READERS, folded
from workbench.core.text.records import Items, NoLayoutError, RecordOptions, read_records
from workbench.core.text.task_sets import read_problems

WHOLE_ANSWER = "whole answer"  # the kind of a run's own problems: the answer is written exactly, and then ended
NO_SHOTS = "A run's own problems take no shots: each is asked by itself, as it was in training."
ROLES = ("prompt", "choices", "answer")
_ANSWER_COLUMNS = {"gold", "continuation", "answer", "label", "target", "output", "answers"}
_SLOT = re.compile(r"\{(\w[\w -]*)\}")


@dataclass(frozen=True, kw_only=True)
class TaskOptions(RecordOptions, Checked):
    shots: int = setting(0, "Shots", "How many solved examples stand before each question.", 0, 256)
    seed: int = setting(0, "Seed", "Fixes which examples those are.", 0, MAX_SEED)
    limit: int | None = setting(None, "Examples", "Take the first so many records.", 1, 10**8)
    kind: str | None = one_of(None, "Kind", "By default it follows from the layout.", *KINDS)
    key: str | None = one_of(None, "Answer key", "How the answer column names the right choice.", *KEYS)
    template: str | None = None  # {prompt}, or any {column}; the answer follows it after one space
    labels: tuple[str, ...] = ()  # a word for each class, in the order of their sorted values
    train: str | None = None  # a file to take the shots from, and to fit the baselines on
    random_labels: bool = False


@dataclass(frozen=True)
class Task:
    name: str
    kind: str
    template: str
    examples: Items[Example]
    pool: list[Example]  # where shots come from: the training file, or else the whole of the task's own
    separate_pool: bool
    final: str = ""  # what marks the answer at the end of a worked solution

    @property
    def has_rivals(self) -> bool:
        return self.kind in (CHOICE, CLASSES)

    def question(self, example: Example) -> str:
        def fill(match: re.Match[str]) -> str:
            if folded(match[1]) not in example.fields:
                raise WorkbenchError(f"The template names {match[0]}; there are {', '.join(example.fields)}.")
            return example.fields[folded(match[1])]

        return _SLOT.sub(fill, self.template).rstrip(" ")

    def prompts(self, options: TaskOptions, space: str = " ") -> list[str]:
        """All share the same shots, but for an example that is one of them: it gets a spare in its own place."""
        if options.shots + (not self.separate_pool) > len(self.pool):
            raise WorkbenchError(f"{options.shots} shots need more than the {len(self.pool)} examples there are.")
        rng = random.Random(options.seed)
        order, solved = rng.sample(self.pool, len(self.pool))[: options.shots + 1], []
        for each in order:
            wrong = rng.choice(each.choices) if self.has_rivals else rng.choice(self.pool).solved
            answer = each.ended(wrong) if options.random_labels else each.solved
            solved.append((self._identity(each), f"{joined(self.question(each), answer, space)}\n\n"))
        return [
            "".join([shot for who, shot in solved if who != self._identity(each)][: options.shots])
            + self.question(each)
            for each in self.examples.items
        ]

    def _identity(self, example: Example) -> object:
        return self.question(example) or example.choices

    def preview(self, options: TaskOptions) -> str:
        """The first example as the model reads it, then how the file was understood."""
        first, examples = self.examples.items[0], self.examples
        prompt = replace(self, examples=replace(examples, items=[first])).prompts(options)[0]
        choices = " | ".join(first.choices) + f" ▸ {first.ending}" * bool(first.ending)
        return f"{prompt} ▸ {choices}\n\n({self.kind}) {examples.about} {examples.summary}".strip()


def joined(prompt: str, answer: str, space: str) -> str:
    return prompt + space + answer if prompt else answer


def is_task(source: str | Path, encoding: str | None = None) -> bool:
    """Whether it has a task's layout, or at least a column of answers. If not, it is a text."""
    if is_problem_set(source):
        return True
    if source == FACT_WORLD or not (is_on_hub(source) or suffix_of(Path(source)) in RECORD_READERS):
        return source == FACT_WORLD
    try:
        return bool(read_records(source, KINDS, RecordOptions(encoding=encoding), limit=200))
    except NoLayoutError as error:
        return not _ANSWER_COLUMNS.isdisjoint(error.present)


def fact_task() -> Items[Example]:
    """Each fact of the fact world, among the answers of its relation."""
    facts = invent_facts()
    choices = {
        fact.relation: tuple(sorted({f.answer for f in facts if f.relation == fact.relation})) for fact in facts[:3]
    }
    examples = [
        Example({"prompt": f.prompt}, choices[f.relation], choices[f.relation].index(f.answer), texts=(f.prompt,))
        for f in facts
    ]
    return Items(Path(FACT_WORLD), examples, [f"fact {n}" for n in range(1, len(facts) + 1)], [])


def _read(source: str | Path, options: TaskOptions) -> Items[Example]:
    if source == FACT_WORLD:
        return fact_task()
    return examples_of(read_records(source, KINDS, options), options.key)


def _problem_task(path: Path, options: TaskOptions) -> Task:
    if options.shots or options.train:
        raise WorkbenchError(NO_SHOTS)
    if not (problems := read_problems(path, options.limit)):
        raise WorkbenchError(f"{path} holds no problems.")
    examples = [Example({"prompt": prompt}, (answer,), 0, texts=(prompt,)) for prompt, answer in problems]
    found = Items(path, examples, [f"line {n}" for n in range(1, len(examples) + 1)], [])
    return Task(path.name, WHOLE_ANSWER, options.template or "{prompt}", found, examples, False)


def read_task(source: str | Path, options: TaskOptions, run: Path | None = None) -> Task:
    """`source` is a record file, a hub data set, `facts`, or a set of the `run`: held-out, longer or trained-on."""
    source = named_set(source, run)
    if is_problem_set(source) and not (options.kind or options.layout or options.columns):
        return _problem_task(Path(source), options)
    found, pool = _read(source, options), None
    layout = found.layout
    own_kind, template = (layout.kind, layout.template) if layout else (CHOICE, "{prompt}")
    kind = options.kind or own_kind
    if options.train:
        pool = _read_pool(options.train, options, found)
    if kind == CHOICE and own_kind != CHOICE:
        raise WorkbenchError(f"{source} has no choices column. Name it.")
    if kind == CLASSES:
        found, pool = with_classes(found, pool, options.labels)
        if layout and layout.general and layout.template in ("{prompt}", "{prompt}\nLabel:"):
            sentiment = found.items[0].choices == ("negative", "positive")
            template = "{prompt}\nSentiment:" if sentiment else "{prompt}\nLabel:"
    elif kind != CHOICE and own_kind == CHOICE:
        found = found.map(lambda each: replace(each, choices=(each.solved,), gold=0, ending=""))
    template = options.template or template
    _name_unused(found, template, layout.template if layout else "")
    taken = replace(found, items=found.items[: options.limit], places=found.places[: options.limit])
    final = layout.final if layout else ""
    return Task(Path(source).name, kind, template, taken, (pool or found).items, pool is not None, final)


def _read_pool(source: str, options: TaskOptions, task: Items[Example]) -> Items[Example]:
    pool = _read(source, options)
    if pool.notes or pool.problems:
        task.remarks.append(f"For the shots: {pool.about} {pool.summary}".strip())
    return pool


def _name_unused(found: Items[Example], template: str, usual: str) -> None:
    """A user's template may read fields that the layout does not, and may leave out some that it does."""
    named, first = set(map(folded, _SLOT.findall(template))), found.items[0].fields
    found.unused.difference_update(named)
    shown = {first.get(name) for name in named}
    found.unused.update(f"{{{name}}}" for name in _SLOT.findall(usual) if first.get(name) not in shown)
