"""Behaviors to try with one click."""

import tomllib

from workbench.core.circuits.behavior import Example, Pair
from workbench.core.evaluation.recall import run_facts
from workbench.core.model.model import Model
from workbench.core.storage import resource

_IN_SLOTS = 40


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


def circuit_examples(model: Model) -> dict[str, Example]:
    """By name. A model that was trained on the fact world has one of its facts first."""
    stock = tomllib.loads(resource("circuit_examples.toml").read_text(encoding="utf-8"))
    return _of_the_fact_world(model) | {name: Example(Pair(**x["pair"]), x["slots"]) for name, x in stock.items()}
