"""Behaviors to try with one click."""

import re
import tomllib
from os.path import commonprefix
from pathlib import Path

from workbench.core.circuits.behavior import Example, Pair
from workbench.core.circuits.cases import MAX_TOKENS
from workbench.core.evaluation.recall import run_facts
from workbench.core.model.model import Model
from workbench.core.storage import resource
from workbench.core.text.task_sets import HELD_OUT, TRAINED_ON, Problem, is_task_run, read_problems

_IN_SLOTS, _PROBLEMS, _CONTRASTS = 40, 50, 2000
_COPYING = re.compile(r"([a-z])([a-z]+)([a-z])([a-z]+)>\3")


def _of_the_fact_world(model: Model) -> dict[str, Example]:
    """Two people whose names take as many tokens, and who have different answers to one question."""
    facts = run_facts(model)
    alike = [x for x in facts if x.template == facts[0].template]
    alike = [x for x in alike if len(model.encode(x.prompt)) == len(model.encode(alike[0].prompt))]
    others = list({x.answer: x for x in alike if x.answer != alike[0].answer}.values())[:_IN_SLOTS]
    if not others:
        return {}
    one, other = alike[0], others[0]
    names, values = (", ".join(f"{x.subject}/{x.answer}" for x in each) for each in ([one, other], [one, *others]))
    return {"fact": Example(Pair(one.prompt, other.prompt, one.answer, other.answer), f"{names} = {values}")}


def _of_copying(problems: list[Problem]) -> Pair | None:
    """The letter to find changes places with the first. Only a head that looks for what followed it can tell."""
    for prompt, answer in problems:
        if (match := _COPYING.fullmatch(prompt)) and match[4] == answer:
            first, between, wanted, _ = match.groups()
            return Pair(prompt, f"{wanted}{between}{first}{answer}>{wanted}", answer[0], between[0])
    return None


def _most_alike(model: Model, problems: list[Problem], others: list[Problem]) -> Pair | None:
    """Two problems with different answers, whose prompts are as long and differ in the fewest tokens."""
    ours, theirs = ([(each, model.encode(each.prompt)) for each in some] for some in (problems, others))
    pairs = [
        (sum(a != b for a, b in zip(ids, other_ids, strict=True)), len(shared), one, other)
        for one, ids in ours
        for other, other_ids in theirs
        if len(ids) == len(other_ids) < MAX_TOKENS and ids != other_ids
        if (shared := commonprefix([one.answer, other.answer])) not in (one.answer, other.answer)  # noqa: RUF071
    ]
    if not pairs:
        return None
    *_, one, other = min(pairs, key=lambda each: each[:2])
    return Pair(one.prompt, other.prompt, one.answer, other.answer)


def _of_a_task(model: Model, run: Path) -> dict[str, Example]:
    held_out = read_problems(run / HELD_OUT, _PROBLEMS)
    pair = _of_copying(held_out) or _most_alike(model, held_out, read_problems(run / TRAINED_ON, _CONTRASTS))
    return {"a held-out problem": Example(pair or Pair(held_out[0].prompt, answer=held_out[0].answer), "")}


def circuit_examples(model: Model) -> dict[str, Example]:
    """By name. A model of the fact world has one of its facts first. One of a task has a problem."""
    if model.run_folder and is_task_run(model.run_folder):
        return _of_a_task(model, model.run_folder)
    stock = tomllib.loads(resource("circuit_examples.toml").read_text(encoding="utf-8"))
    return _of_the_fact_world(model) | {name: Example(Pair(**x["pair"]), x["slots"]) for name, x in stock.items()}
