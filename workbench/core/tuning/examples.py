"""From users' records to the tokens that each method learns from. No torch here."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation import task_examples
from workbench.core.evaluation.task_examples import CHOICE, class_words, examples_of, with_known_classes
from workbench.core.text.chat import Message, template_of
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.text.fields import Fields, as_label
from workbench.core.text.json_tokenizer import JsonTokenizer
from workbench.core.text.layouts import Recogniser
from workbench.core.text.records import Items, as_items, read_records
from workbench.core.tuning.conversations import Conversation, comparison, conversation
from workbench.core.tuning.fact_records import fact_records
from workbench.core.tuning.formatter import Formatter
from workbench.core.tuning.options import PPO_TOKENS, RECORD_KINDS, REINFORCING, TuneOptions

START, DELIMITER, EXTRACT = MARKERS = -1, -2, -3  # ids of the three tokens that a task head brings
_VERDICTS = {"1": "good", "true": "good", "good": "good", "0": "bad", "false": "bad", "bad": "bad"}
_HELD_OUT = 0.1


@dataclass(frozen=True)
class Example:
    rows: list[list[int]]  # one text; or answers from the best down; or a task's choices or two orders
    counted: list[list[int]]  # for each row, the places of the tokens whose prediction counts
    label: str = ""  # a class; good or bad; or for choices, # and the right one's place

    @property
    def prompt(self) -> list[int]:
        return self.rows[0][: min(self.counted[0], default=None)]


@dataclass(frozen=True)
class Material:
    train: list[Example]
    validation: list[Example]
    tokenizer: JsonTokenizer
    end_ids: tuple[int, ...]
    files: list[Items[Example]] = field(default_factory=list)  # what they came from

    @property
    def labels(self) -> list[str]:
        return sorted({each.label for each in self.train + self.validation if not each.label.startswith("#")})


def _answers(formatter: Formatter, asked: Conversation, answers: list[list[Message]], label: str = "") -> Example:
    talks = [asked.then(*answer) for answer in answers]
    rows, counted = zip(*(formatter.conversation(each, first=len(asked.messages)) for each in talks), strict=True)
    if len(set(map(tuple, rows))) < len(rows):
        raise WorkbenchError("two of the answers are equal")
    return Example(list(rows), list(counted), label)


def _instruction(formatter: Formatter, record: Fields) -> Example:
    if record.get("text"):
        row = [*formatter.text(record.text("text")), formatter.end_ids[0]]
        return Example([row], [list(range(1, len(row)))])
    talk = conversation(record)
    # Where the prompt is itself a list of messages, trl does not learn the answers in it.
    first = len(talk.without_answer().messages) if isinstance(record.get("prompt"), list) else 1
    row, counted = formatter.conversation(talk, first)
    return Example([row], [counted])


def _pair(formatter: Formatter, record: Fields) -> Example:
    return _answers(formatter, *comparison(record))


def _verdict(formatter: Formatter, record: Fields) -> Example:
    """A pair stands for a good answer and a bad one, and is split later."""
    if "label" not in record.values:
        return _pair(formatter, record)
    if (verdict := _VERDICTS.get(record.label("label"))) is None:
        raise WorkbenchError(f"{record.name('label')} should be true or false, 1 or 0, good or bad")
    talk = conversation(record)
    asked = talk.without_answer()
    return _answers(formatter, asked, [talk.messages[len(asked.messages) :]], verdict)


def _prompt_only(formatter: Formatter, record: Fields) -> Example:
    asked = comparison(record)[0] if record.get("chosen") else conversation(record).without_answer()
    return Example([formatter.prompt(asked)], [[]])


def _problem(formatter: Formatter, record: Fields) -> Example:
    """A prompt with its right answer. With no chat template, the answer follows as it does in a task."""
    talk = None if record.get("text") else conversation(record)
    if not talk or (asked := talk.without_answer()) == talk:
        raise WorkbenchError("there is no answer to check against")
    if not formatter.end_ids:
        raise WorkbenchError("the model has no end token to close its answer with")
    prompt, tokenizer = formatter.prompt(asked), formatter.tokenizer
    space = "" if template_of(tokenizer) else tokenizer.space
    row = [*prompt, *tokenizer.encode(space + talk.messages[-1]["content"]), formatter.end_ids[0]]
    return Example([row], [list(range(len(prompt), len(row)))])


def head_rows(tokenizer: JsonTokenizer, texts: Sequence[Sequence[str]]) -> list[list[int]]:
    """GPT-1's layout: start, the texts with a delimiter between them, extract."""
    return [
        [START, *[n for text in parts for n in (DELIMITER, *tokenizer.encode(text.strip()))][1:], EXTRACT]
        for parts in texts
    ]


def _labelled(tokenizer: JsonTokenizer, records: Items[Fields]) -> Items[Example]:
    """The layouts are those of tasks."""
    found, has_choices = examples_of(records), records.layout and records.layout.kind == CHOICE
    # A layout's words are for a prompt. A head keeps the file's own labels, by their names where it gives some.
    found, names = with_known_classes(found, class_words(found)), class_words(replace(found, layout=None))

    def example(each: task_examples.Example) -> Example:
        if has_choices:
            texts, label = [[" ".join(each.texts), each.ended(choice)] for choice in each.choices], f"#{each.gold}"
        else:  # entailment has a direction; similarity has none, so both orders are read
            texts = [list(each.texts), list(each.texts[::-1])][: 1 + each.symmetric]
            label = names.get(each.answer, as_label(each.answer)).lstrip("#")
        rows = head_rows(tokenizer, texts)
        return Example(rows, [[n for n, token in enumerate(row) if token >= 0] for row in rows], label)

    return found.map(example)


_PARSERS: dict[str, Callable[[Formatter, Fields], Example]] = {
    "sft": _instruction,
    "dpo": _pair,
    "kto": _verdict,
    "reward": _pair,
    "ppo": _prompt_only,
    "grpo": _problem,
}


def _read(
    source: str | Path, formatter: Formatter, options: TuneOptions, context: int, limit: int | None
) -> Items[Example]:
    room = context - (options.max_tokens or PPO_TOKENS) * (options.method == "ppo")
    kinds = RECORD_KINDS[options.method]

    def check(example: Example) -> None:
        if (longest := max(map(len, example.rows))) > room:
            raise WorkbenchError(f"it has {longest:,} tokens, and there is room for {room:,}")

    if source == FACT_WORLD:
        listed = fact_records(options, chats=bool(template_of(formatter.tokenizer)))
        located = ((f"record {n}", each) for n, each in enumerate(listed, 1))
        records = as_items(Path(source), located, Recogniser(kinds), limit)
    else:
        records = read_records(source, kinds, options, limit)
    if options.method == "classify":
        return _labelled(formatter.tokenizer, records).keeping(check)
    found = records.map(lambda record: _PARSERS[options.method](formatter, record)).keeping(check)
    found.remarks.extend(formatter.remarks)
    return found


def _for_method(examples: list[Example], method: str) -> list[Example]:
    """dpo takes the best and worst of a ranking, and kto takes those two apart."""
    if method not in ("dpo", "kto"):
        return examples
    ends = [
        x if x.label else replace(x, rows=[x.rows[0], x.rows[-1]], counted=[x.counted[0], x.counted[-1]])
        for x in examples
    ]
    if method == "dpo":
        return ends
    return [
        Example([row], [counted], x.label or label)
        for x in ends
        for row, counted, label in zip(x.rows, x.counted, ("good", "bad"), strict=False)
    ]


def read_material(
    source: str | Path, tokenizer: JsonTokenizer, end_ids: Sequence[int], context: int, options: TuneOptions
) -> Material:
    """Records with the same prompt stay on one side of the split."""
    formatter = Formatter(tokenizer, end_ids, chats=options.method not in ("classify", *REINFORCING))
    found = _read(source, formatter, options, context, options.limit)
    files = [found]
    if options.validation:
        files.append(_read(options.validation, formatter, options, context, None))
        train, validation = (each.items for each in files)
    else:
        keys = [tuple(each.rows[0] if len(each.prompt) < 2 else each.prompt) for each in found.items]
        if len(distinct := list(dict.fromkeys(keys))) < 2:
            raise WorkbenchError(f"{found.path} needs two different prompts or more, so that one can be held out.")
        chosen = set(random.Random(options.seed).sample(distinct, max(1, round(len(distinct) * _HELD_OUT))))
        train, validation = (
            [x for x, key in zip(found.items, keys, strict=True) if (key in chosen) == side] for side in (False, True)
        )
    train, validation = (_for_method(each, options.method) for each in (train, validation))
    material = Material(train, validation, formatter.tokenizer, formatter.end_ids, files)
    if options.method == "classify":
        choosing = {each.label.startswith("#") for each in train + validation}
        if choosing != {True} and (True in choosing or not 2 <= len(material.labels) <= 1000):
            raise WorkbenchError(f"{found.path} should have 2 to 1,000 classes, or else choices in every record.")
    return material
