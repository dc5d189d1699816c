"""Facts that make a good demonstration on the model in hand."""

import tomllib

from workbench.core.editing.findings import Example
from workbench.core.editing.rows import can_ask
from workbench.core.evaluation.recall import check_answers, run_facts
from workbench.core.events import Job, Progress, relabel
from workbench.core.inspection.tracing import early_recovery
from workbench.core.model.model import Model
from workbench.core.storage import resource
from workbench.core.text.facts import Fact

_TRIED, _OFFERED = 10, 6
_WELL_KNOWN, _EARLY_SITE = 0.2, 0.25  # the least probability, and the least share of it that one state brings back


def _stock_facts() -> list[Fact]:
    rows = tomllib.loads(resource("edit_examples.toml").read_text(encoding="utf-8"))["facts"]
    return [
        Fact(subject=s, relation="", template=template, answer=old, new_answer=new) for template, s, old, new in rows
    ]


def edit_examples(model: Model) -> Job[list[Example]]:
    """Facts that the model knows well and whose trace shows the early site, the clearest first. There may be none."""
    model = model.with_interventions(())
    facts = [x for x in run_facts(model) or _stock_facts() if can_ask(model, x.prompt, x.answer)]
    answers = yield from check_answers(model, [(fact.prompt, fact.answer) for fact in facts])
    known = [
        (x.probability, fact)
        for x, fact in zip(answers, facts, strict=True)
        if x.is_top and x.probability > _WELL_KNOWN
    ]
    known = sorted(known, key=lambda pair: -pair[0])[:_TRIED]
    examples = []
    for done, (probability, fact) in enumerate(known):
        yield Progress("Tracing facts that the model knows", done, len(known))
        recovered = yield from relabel(early_recovery(model, fact.prompt, fact.subject, fact.answer), None)
        examples += [Example(fact, probability, recovered)] if recovered > _EARLY_SITE else []
    return sorted(examples, key=lambda each: -each.recovered * each.probability)[:_OFFERED]
