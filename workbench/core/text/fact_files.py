"""Files of facts: a run's own, and those that users bring."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.storage import FORMAT_VERSION, write_json
from workbench.core.text.facts import Fact, Question, find_subject
from workbench.core.text.fields import Fields, listed, structured
from workbench.core.text.records import Items, RecordOptions, read_records

FACTS_FILE = "facts.json"
FACT_KINDS = ("fact",)
_QUESTION_KEYS = ("prompt", "ground_truth")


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


def read_fact_file(
    path: str | Path,
    limit: int | None = None,
    need: str = "target",
    *,
    encoding: str | None = None,
    layout: str | None = None,
    columns: Mapping[str, str] = {},
) -> Items[Fact]:
    """Every fact has the `need`: target, answer, or neither."""
    records = read_records(path, FACT_KINDS, RecordOptions(encoding=encoding, layout=layout, columns=columns), limit)
    return records.map(partial(_fact, need=need))


def preview_facts(found: Items[Fact]) -> str:
    fact = found.items[0]
    counts = {
        "paraphrases": fact.paraphrases,
        "neighbours": fact.neighbors + fact.locality,
        "consequences": fact.portability,
    }
    checks = ", ".join(f"{name} {len(each)}" for name, each in counts.items())
    first = f"{fact.prompt} ▸ {fact.new_answer}" + f" (now {fact.answer})" * bool(fact.answer)
    return (
        f"{len(found.items):,} facts. The first: {first}. Its checks: {checks}.\n{found.about} {found.summary}".strip()
    )


def read_facts(path: Path) -> list[Fact]:
    """A run's own file, in which every record must be good."""
    found = read_fact_file(path)
    if found.problems:
        raise WorkbenchError(f"{path} is damaged at {found.problems[0]}.")
    return found.items


def _flat(value: Any) -> list[str]:
    """The texts in a value that may be one, a list, or a list of lists of aliases."""
    if isinstance(value := structured(value), list):
        return [text for each in value for text in _flat(each)]
    return [text] if (text := Fields({"an answer": value}).text("an answer", required=False).strip()) else []


def _grouped(record: Fields, role: str) -> tuple[Question, ...]:
    """KnowEdit's groups, each a list of prompts with their ground truth; or zsRE's one new question."""
    groups = structured(record.get(role)) or {}
    if not isinstance(groups, dict):
        raise WorkbenchError(f"{record.name(role)} should hold groups of questions")
    if "New Question" in groups:
        groups = {"": [{"prompt": groups["New Question"], "ground_truth": groups.get("New Answer")}]}
    questions = []
    for name, group in groups.items():
        for each in listed(group):
            prompts, answers = (_flat(each.get(key)) if isinstance(each, dict) else [] for key in _QUESTION_KEYS)
            if len(prompts) == len(answers) > 1:  # two lists, side by side
                questions += [Question((one,), (other,)) for one, other in zip(prompts, answers, strict=True)]
            elif prompts and answers:
                questions.append(Question(tuple(prompts), tuple(answers)))
            else:
                record.unused.add(f"{role}.{name} where it lacks a prompt or an answer")
    return tuple(questions)


def _consequences(record: Fields) -> tuple[Question, ...]:
    """MQuAKE words one question in several ways, and it needs all of its record's edits. The last one carries it."""
    prompts, answers = record.texts("questions"), _flat([record.get("question_answer"), record.get("question_aliases")])
    if bool(prompts) != bool(answers):
        raise record.missing("question_answer" if prompts else "questions")
    if not record.get("rewordings"):
        return _side_by_side(record, prompts, answers)
    edits = tuple(zip(_flat(record.whole["subject"]), _flat(record.whole["target"]), strict=False))
    is_last = edits[-1] == (record.text("subject").strip(), record.text("target").strip())
    return (Question(prompts, tuple(answers), edits if len(edits) > 1 else ()),) if is_last else ()


def _side_by_side(record: Fields, prompts: tuple[str, ...], answers: list[str]) -> tuple[Question, ...]:
    if len(prompts) == 1:
        return (Question(prompts, tuple(answers)),)
    if len(prompts) != len(answers):
        raise WorkbenchError(f"there are {len(prompts)} further prompts, and {len(answers)} answers to them")
    return tuple(Question((prompt,), (answer,)) for prompt, answer in zip(prompts, answers, strict=True))


def _fact(record: Fields, need: str) -> Fact:
    subject, prompt = record.text("subject").strip(), record.text("prompt").strip()
    if "{}" not in prompt:
        start, end = find_subject(prompt, subject)
        subject, prompt = prompt[start:end], f"{prompt[:start]}{{}}{prompt[end:]}"
    answer, target = (next(iter(_flat(record.get(role))), "") for role in ("answer", "target"))
    if need and not {"answer": answer, "target": target}[need]:
        raise record.missing(need)
    neighbors, theirs = record.texts("neighbors"), _flat(record.get("neighbor_answers"))
    paired = len(theirs) in (0, len(neighbors))
    return Fact(
        subject=subject,
        relation=record.text("relation", required=False),
        template=prompt,
        answer=answer,
        new_answer=target,
        paraphrases=record.texts("paraphrases"),
        neighbors=neighbors if paired else (),
        neighbor_answers=tuple(theirs) if paired else (),
        openings=record.texts("openings"),
        locality=_grouped(record, "locality") + (() if paired else _side_by_side(record, neighbors, theirs)),
        portability=_grouped(record, "portability") + _consequences(record),
    )
