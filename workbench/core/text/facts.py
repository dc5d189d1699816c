"""Facts, and fact files in CounterFact's layout."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.storage import FORMAT_VERSION, write_json
from workbench.core.text.files import read_text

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


def read_facts(path: Path) -> list[Fact]:
    try:
        records = json.loads(read_text(path))
    except ValueError as error:
        raise WorkbenchError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(records, list):
        raise WorkbenchError(f"{path} should hold a list of CounterFact records.")
    facts = []
    for number, record in enumerate(records, 1):
        try:
            facts.append(_fact(record))
        except (KeyError, TypeError) as error:
            raise WorkbenchError(f"{path}: record {number} is not in CounterFact's layout ({error}).") from error
    return facts


def _fact(record: dict[str, Any]) -> Fact:
    rewrite = record["requested_rewrite"]
    return Fact(
        subject=rewrite["subject"],
        relation=rewrite.get("relation_id", ""),
        template=rewrite["prompt"],
        answer=rewrite["target_true"]["str"],
        new_answer=rewrite["target_new"]["str"],
        paraphrases=tuple(record.get("paraphrase_prompts", ())),
        neighbors=tuple(record.get("neighborhood_prompts", ())),
    )
