"""From users' records to the tokens that each method learns from. No torch here."""

import copy
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.text.chat import Message, chat_ids, template_of
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.text.json_tokenizer import JsonTokenizer
from workbench.core.text.records import Fields, Items, open_records, read_items
from workbench.core.tuning.fact_records import fact_records
from workbench.core.tuning.options import TuneOptions

START, DELIMITER, EXTRACT = MARKERS = -1, -2, -3  # ids of the three tokens that a task head brings
_PROMPT, _RESPONSE = ("instruction", "prompt", "question", "query"), ("output", "response", "completion", "answer")
_TEXT, _PAIRS = (
    ("text", "sentence"),
    (("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2")),
)
_KNOWN = (*_PROMPT, *_RESPONSE, *_TEXT, *sum(_PAIRS, ()), "input", "chosen", "rejected", "label", "choices", "gold")
_VERDICTS = {"1": "good", "true": "good", "good": "good", "0": "bad", "false": "bad", "bad": "bad"}
_SPEAKERS = {"human": "user", "gpt": "assistant"}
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
    problems: list[str] = field(default_factory=list)

    @property
    def labels(self) -> list[str]:
        return sorted({each.label for each in self.train + self.validation if not each.label.startswith("#")})


class Formatter:
    """Conversations as tokens, in the model's own chat template or else a plain one that the result then carries."""

    def __init__(self, tokenizer: JsonTokenizer, end_ids: Sequence[int], chats: bool) -> None:
        self.tokenizer, self.end_ids = tokenizer, tuple(end_ids or tokenizer.end_ids)
        self._one_line = not self.end_ids or self.end_ids == (tokenizer.line_break_id,)
        if chats and template_of(tokenizer) is None:
            self.end_ids = self.end_ids or (tokenizer.line_break_id,)  # with no end token, a line break ends a turn
            start, end = (tokenizer.decode(list(ids)) for ids in (tokenizer.start_ids, self.end_ids[:1]))
            turn = "{{ {'user': 'Q: ', 'assistant': 'A: '}.get(m.role, '') + m.content }}"
            ending = f"{{{{ {end!r} if m.role == 'assistant' else '\\n' }}}}"
            template = (
                f"{start}{{% for m in messages %}}{turn}{ending}{{% endfor %}}{{{{ 'A:' * add_generation_prompt }}}}"
            )
            self.tokenizer = copy.copy(tokenizer)
            self.tokenizer.settings = {**tokenizer.settings, "chat_template": template}

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        if template_of(self.tokenizer):
            return chat_ids(self.tokenizer, messages)
        return [*self.tokenizer.start_ids, *self.tokenizer.encode(messages[-1]["content"])]

    def conversation(self, messages: Sequence[Message], last_only: bool = False) -> tuple[list[int], list[int]]:
        """Its ids up to the last answer's end token, and the places of the answers' tokens."""
        if self._one_line:
            messages = [{**each, "content": " ".join(each["content"].split())} for each in messages]
        whole, counted = chat_ids(self.tokenizer, messages, reply=False), list[int]()
        for turn in [n for n, each in enumerate(messages) if each["role"] == "assistant" and n][
            -1 if last_only else 0 :
        ]:
            before = chat_ids(self.tokenizer, messages[:turn])
            start = next(
                (n for n, (one, other) in enumerate(zip(before, whole, strict=False)) if one != other), len(before)
            )
            if start < len(before) - 1:  # the last token may merge with the answer's first
                raise WorkbenchError("the chat template rewrites earlier turns, so the answer cannot be found")
            counted += range(
                start, next((n + 1 for n in range(start, len(whole)) if whole[n] in self.end_ids), len(whole))
            )
        if not counted:
            raise WorkbenchError("no answer of the assistant follows a message")
        return whole[: counted[-1] + 1], counted


def _messages(listed: object) -> list[Message]:
    if not isinstance(listed, list):
        raise WorkbenchError("messages should be a list")
    turns = [
        (each.text("role", "from").strip().casefold(), each.text("content", "value")) for each in map(Fields, listed)
    ]
    return [{"role": _SPEAKERS.get(role, role), "content": content.strip()} for role, content in turns]


def _asked(record: Fields) -> list[Message]:
    if isinstance(record.get(*_PROMPT), list):
        return _messages(record.get(*_PROMPT))
    parts = record.text(*_PROMPT), record.text("input", required=False)
    system = [{"role": "system", "content": text}] if (text := record.text("system", required=False)) else []
    return [*system, {"role": "user", "content": "\n".join(each.strip() for each in parts if each.strip())}]


def _answers(formatter: Formatter, record: Fields, answers: Sequence[str], label: str = "") -> Example:
    turns = [[*_asked(record), {"role": "assistant", "content": answer.strip()}] for answer in answers]
    rows, counted = zip(*(formatter.conversation(each, last_only=True) for each in turns), strict=True)
    if len(set(map(tuple, rows))) < len(rows):
        raise WorkbenchError("two of the answers are equal")
    return Example(list(rows), list(counted), label)


def _instruction(formatter: Formatter, record: Fields) -> Example:
    if listed := record.get("messages", "conversations"):
        row, counted = formatter.conversation(_messages(listed))
        return Example([row], [counted])
    return _answers(formatter, record, [record.text(*_RESPONSE)])


def _pair(formatter: Formatter, record: Fields) -> Example:
    if len(ranked := record.texts("ranking")) == 1:
        raise WorkbenchError("a ranking needs two answers or more")
    return _answers(formatter, record, ranked or [record.text("chosen"), record.text("rejected")])


def _verdict(formatter: Formatter, record: Fields) -> Example:
    """A pair stands for a good answer and a bad one, and is split later."""
    if record.get("chosen", "rejected", "ranking"):
        return _pair(formatter, record)
    if (verdict := _VERDICTS.get(str(record.get("label")).strip().casefold().removesuffix(".0"))) is None:
        raise WorkbenchError("label should be true or false, 1 or 0, good or bad")
    return _answers(formatter, record, [record.text(*_RESPONSE)], verdict)


def _prompt_only(formatter: Formatter, record: Fields) -> Example:
    return Example([formatter.prompt(_asked(record))], [[]])


def head_rows(tokenizer: JsonTokenizer, texts: Sequence[Sequence[str]]) -> list[list[int]]:
    """GPT-1's layout: start, the texts with a delimiter between them, extract."""
    return [
        [START, *[n for text in parts for n in (DELIMITER, *tokenizer.encode(text.strip()))][1:], EXTRACT]
        for parts in texts
    ]


def _labelled(formatter: Formatter, record: Fields) -> Example:
    label, pair = record.label("label", "gold"), next((p for p in _PAIRS if record.get(*p)), None)
    if choices := record.texts("choices"):
        texts = [[record.text(*_PROMPT, *_TEXT), choice] for choice in choices]
        if label not in map(str, range(len(choices))):
            raise WorkbenchError("gold should be the right choice's place, counted from 0")
        label = f"#{label}"
    elif pair:  # entailment has a direction; similarity has none, so both orders are read
        both = [record.text(name) for name in pair]
        texts = [both, both[::-1]][: 1 if pair == _PAIRS[0] else 2]
    else:
        texts = [[record.text(*_TEXT, *_PROMPT)]]
    rows = head_rows(formatter.tokenizer, texts)
    return Example(rows, [[n for n, token in enumerate(row) if token >= 0] for row in rows], label)


_PARSERS: dict[str, Callable[[Formatter, Fields], Example]] = {
    "sft": _instruction,
    "classify": _labelled,
    "dpo": _pair,
    "kto": _verdict,
    "reward": _pair,
    "ppo": _prompt_only,
}


def _read(
    source: str | Path, formatter: Formatter, options: TuneOptions, context: int, limit: int | None
) -> Items[Example]:
    room = context - options.max_tokens * (options.method == "ppo")

    def parse(record: Fields) -> Example:
        example = _PARSERS[options.method](formatter, record)
        if (longest := max(map(len, example.rows))) > room:
            raise WorkbenchError(f"it has {longest:,} tokens, and there is room for {room:,}")
        return example

    if source == FACT_WORLD:
        records = ((f"record {n}", each) for n, each in enumerate(fact_records(options.method), 1))
        return read_items(Path(source), records, parse, limit)
    known = _KNOWN if options.method != "ppo" else _PROMPT
    records = open_records(Path(source), known, unnamed=("text", "label"), fewest=1 if options.method == "ppo" else 2)  # type: ignore[assignment]
    return read_items(Path(source), records, parse, limit)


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
    formatter = Formatter(tokenizer, end_ids, chats=options.method not in ("classify", "ppo"))
    found = _read(source, formatter, options, context, options.limit)
    problems = [f"{found.path.name}, {each}" for each in found.problems]
    if options.validation:
        held = _read(options.validation, formatter, options, context, None)
        train, validation = found.items, held.items
        problems += [f"{held.path.name}, {each}" for each in held.problems]
    else:
        keys = [tuple(each.rows[0] if options.method == "classify" else each.prompt) for each in found.items]
        if len(distinct := list(dict.fromkeys(keys))) < 2:
            raise WorkbenchError(f"{found.path} needs two different prompts or more, so that one can be held out.")
        chosen = set(random.Random(options.seed).sample(distinct, max(1, round(len(distinct) * _HELD_OUT))))
        train, validation = (
            [x for x, key in zip(found.items, keys, strict=True) if (key in chosen) == side] for side in (False, True)
        )
    train, validation = (_for_method(each, options.method) for each in (train, validation))
    material = Material(train, validation, formatter.tokenizer, formatter.end_ids, problems)
    choosing = {each.label.startswith("#") for each in train + validation}
    if (
        options.method == "classify"
        and choosing != {True}
        and (True in choosing or not 2 <= len(material.labels) <= 1000)
    ):
        raise WorkbenchError(f"{found.path} should have 2 to 1,000 classes, or else choices in every record.")
    return material
