"""Facts, their subjects, and their files."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.storage import FORMAT_VERSION, write_json
from workbench.core.text.records import Fields, Items, open_records, read_items
from workbench.core.text.tokenizer import utf8

if TYPE_CHECKING:
    from workbench.core.text.json_tokenizer import JsonTokenizer

FACTS_FILE = "facts.json"


@dataclass(frozen=True, kw_only=True)
class Fact:
    subject: str
    relation: str
    template: str  # {} stands for the subject
    answer: str
    new_answer: str  # a false answer to edit towards
    paraphrases: tuple[str, ...] = ()
    neighbors: tuple[str, ...] = ()  # prompts about other subjects that share the answer
    neighbor_answers: tuple[str, ...] = ()  # unless these give their own
    openings: tuple[str, ...] = field(default=(), compare=False)  # to sample from, for fluency

    @property
    def prompt(self) -> str:
        return self.template.replace("{}", self.subject)


def write_facts(path: Path, facts: list[Fact]) -> None:
    records = [
        {
            "case_id": case,
            "format_version": FORMAT_VERSION,
            "requested_rewrite": {
                "prompt": fact.template,
                "relation_id": fact.relation,
                "subject": fact.subject,
                "target_new": {"str": fact.new_answer},
                "target_true": {"str": fact.answer},
            },
            "paraphrase_prompts": fact.paraphrases,
            "neighborhood_prompts": fact.neighbors,
            "attribute_prompts": [],
            "generation_prompts": [fact.prompt, *fact.paraphrases],
        }
        for case, fact in enumerate(facts)
    ]
    write_json(path, records)


_PROMPT, _TARGET = ("prompt", "src", "template", "question"), ("target", "target_new", "alt", "new_answer")
_ANSWER = ("answer", "target_true", "ground_truth", "attribute", "answers", "old_answer")


def read_fact_file(path: str | Path, limit: int | None = None, need: str = "target") -> Items[Fact]:
    """In CounterFact's, EasyEdit's or zsRE's layout, or flat. Every fact has the `need`: target, answer, or neither."""
    records = open_records(Path(path), ("subject", "requested_rewrite", *_PROMPT, *_TARGET, *_ANSWER))
    return read_items(Path(path), records, partial(_fact, need=need), limit)


def read_facts(path: Path) -> list[Fact]:
    """A run's own file, in which every record must be good."""
    found = read_fact_file(path)
    if found.problems:
        raise WorkbenchError(f"{path} is damaged at {found.problems[0]}.")
    return found.items


def _word(fields: Fields, names: tuple[str, ...], required: bool) -> str:
    value = fields.get(*names)
    value = value[0] if isinstance(value, list) else value
    return (
        Fields({names[0]: value.get("str") if isinstance(value, dict) else value})
        .text(names[0], required=required)
        .strip()
    )


def _fact(record: Fields, need: str) -> Fact:
    rewrite = Fields(record.get("requested_rewrite")) if record.get("requested_rewrite") else record
    subject, prompt = rewrite.text("subject").strip(), rewrite.text(*_PROMPT).strip()
    if "{}" not in prompt:
        start, end = find_subject(prompt, subject)
        subject, prompt = prompt[start:end], f"{prompt[:start]}{{}}{prompt[end:]}"
    neighbors = record.texts("neighborhood_prompts", "locality_prompt", "loc", "neighbor", "neighbour")
    theirs = record.texts("locality_ground_truth", "loc_ans")
    return Fact(
        subject=subject,
        relation=rewrite.text("relation_id", required=False),
        template=prompt,
        answer=_word(rewrite, _ANSWER, need == "answer"),
        new_answer=_word(rewrite, _TARGET, need == "target"),
        paraphrases=record.texts("paraphrase_prompts", "rephrase_prompt", "rephrase", "paraphrase"),
        neighbors=neighbors,
        neighbor_answers=theirs if len(theirs) == len(neighbors) else (),
        openings=record.texts("generation_prompts"),
    )


def find_subject(prompt: str, subject: str) -> tuple[int, int]:
    """Its start and end in the prompt. Whole words are preferred to parts, and exact case to another."""
    if not subject.strip():
        raise WorkbenchError("Give the subject: the words in the prompt that the fact is about.")
    words = r"\s+".join(map(re.escape, subject.split()))
    for pattern in (rf"(?<!\w){words}(?!\w)", words):
        for flags in (re.NOFLAG, re.IGNORECASE):
            spans = [match.span() for match in re.finditer(pattern, prompt, flags)]
            if len(spans) > 1:
                raise WorkbenchError(
                    f"The subject {subject!r} occurs {len(spans)} times in the prompt. Word it so that it occurs once."
                )
            if spans:
                return spans[0]
    raise WorkbenchError(f"The subject {subject!r} does not occur in the prompt.")


def token_at(tokenizer: JsonTokenizer, text: str, end: int) -> int:
    """The place, among a model's ids for `text`, of the token that holds character end - 1."""
    _, byte_ends = tokenizer.byte_ends(text)
    return len(tokenizer.start_ids) + int(np.searchsorted(byte_ends, len(utf8(text[:end]))))
