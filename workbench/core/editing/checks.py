"""The prompts of a report: from the fact's file where there is one, and otherwise from the model itself."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.core.editing import findings
from workbench.core.editing.findings import ANSWER, FOLLOW, STAY, Check, own_check
from workbench.core.editing.keys import shares_of
from workbench.core.editing.lookalikes import other_subjects, spared_subjects
from workbench.core.editing.own_words import other_facts, reversed_prompt, rewordings
from workbench.core.editing.probing import prompt_losses
from workbench.core.editing.questions import probe_texts, questions
from workbench.core.editing.request import EditOptions
from workbench.core.editing.rows import around_subject, asking, can_ask, is_another
from workbench.core.editing.texts import practice_questions
from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.recall import answer_ids, check_answers, run_facts
from workbench.core.events import Job
from workbench.core.model.edits import Statement
from workbench.core.model.model import Model
from workbench.core.text.chat import template_of
from workbench.core.text.facts import Fact

_MAX_OWN, _NEIGHBORS, _LOOKALIKES = 50, 4, 5
_REPLY_ROOM = 64  # tokens
_SCREENED = 40  # look-alikes that read most of the edit; only these are run through the whole model
_ODDER = 1.0  # nats a token by which a look-alike's prompt may be less likely than the edit's


def fits(model: Model, check: Check, prefix: str = "") -> bool:
    if not can_ask(model, prefix + check.prompt, check.answer):
        return False
    return not check.in_chat or len(asking(model, prefix + check.prompt)) + _REPLY_ROOM < model.network.config.context


def _to_protect(statement: Statement, prompt: str) -> str:
    """Its subject, if it is worded as the edit's prompt is, and else all of it."""
    before, after = around_subject(statement)
    is_alike = prompt.startswith(before) and prompt.endswith(after)
    text = prompt.removeprefix(before).removesuffix(after) if is_alike else prompt
    return text if is_another(statement, text) else ""


def own_checks(model: Model, statement: Statement, lines: Sequence[str]) -> list[Check]:
    """A chat model is asked questions through its template."""
    checks = [own_check(line, statement.target) for line in lines if line.strip()]
    if len(checks) > _MAX_OWN:
        raise WorkbenchError(f"There are {len(checks)} probes, and at most {_MAX_OWN} are asked.")
    for each in checks:
        answer_ids(model, each.prompt, each.answer)
    chats = bool(template_of(model.tokenizer))
    return [
        replace(
            each,
            other=_to_protect(statement, each.prompt) if each.wants == STAY else "",
            in_chat=chats and each.prompt.endswith("?"),
        )
        for each in checks
    ]


def checks_for(
    edited: Model, own: Sequence[str] = (), fact: Fact | None = None, options: EditOptions | None = None
) -> Job[list[Check]]:
    """For the newest edit, which was made with `options`. The edit's own prompt comes first."""
    model, (statement,), options = edited.undo(), edited.edits[-1].statements, options or EditOptions()
    prompt, subject, target = statement
    yours, world = own_checks(model, statement, own), run_facts(model)
    about = [each for each in [*world, *filter(None, [fact])] if each.subject == subject]
    same = next((each for each in about if prompt in (each.prompt, *each.paraphrases)), None)
    reworded = [each for each in (same.prompt, *same.paraphrases) if each != prompt] if same else []
    others = [each.prompt for each in about if each != same and each in world]
    lead_ins = [] if same in world else [each.replace("{}", prompt) for each in probe_texts()["lead_ins"]]
    groups = {
        (findings.PROMPT, FOLLOW): [prompt],
        (findings.LEAD_IN, FOLLOW): lead_ins,
        (findings.REWORDED, FOLLOW): reworded or (yield from rewordings(model, statement)),
        (findings.OWN_FACT, STAY): others or (yield from other_facts(model, statement)),
    }
    checks = [Check(group, each, wants, target) for (group, wants), prompts in groups.items() for each in prompts]
    checks += [
        Check(findings.NEIGHBOR, x, STAY, target, _to_protect(statement, x))
        for x in (same.neighbors[:_NEIGHBORS] if same else ())
    ]
    checks += yield from _lookalikes(
        edited, statement, options, [x.subject for x in world], {x.prompt for x in checks + yours}
    )
    if template_of(model.tokenizer):
        checks += yield from _chat_question(model, statement, options)
    checks.append(Check(findings.REVERSED, reversed_prompt(statement), ANSWER, subject))
    found = [each for each in checks if fits(model, each)]
    return [*found[:1], *yours, *found[1:]]


def _lookalikes(
    edited: Model, statement: Statement, options: EditOptions, known: list[str], asked_anyway: set[str]
) -> Job[list[Check]]:
    """The sensible ones in which the new answer rose most. Those that the search saw are shown only when harmed."""
    model, (before, after), target = edited.undo(), around_subject(statement), statement.target
    spares = options.preset_for(model).amplification > 1 and options.algorithm == "rank-one"
    seen = spared_subjects(model, statement.subject, options.seed) if spares else []
    names = known or (yield from other_subjects(model, statement.subject))
    checks = {
        name: Check(findings.SPARED if name in seen else findings.LOOKALIKE, before + name + after, STAY, target, name)
        for name in names + seen
        if name not in options.protect and is_another(statement, name)
    }
    checks = {name: check for name, check in checks.items() if fits(model, check)}
    shares = shares_of(model, edited.edits[-1].updates[0], [model.encode(before + name) for name in checks])
    ranked = [check for _, check in sorted(zip(shares, checks.values(), strict=True), key=lambda pair: -pair[0])]
    tried = list(dict.fromkeys([*ranked[:_SCREENED], *list(checks.values())[: _SCREENED // 2]]))
    usual, *losses = yield from prompt_losses(model, [statement.prompt, *(each.prompt for each in tried)])
    oddness = {each: loss - usual for each, loss in zip(tried, losses, strict=True)}
    tried = [each for each in tried if oddness[each] < _ODDER]
    asked = [(each.prompt, target) for each in tried]
    was, now = (yield from check_answers(model, asked)), (yield from check_answers(edited, asked))
    leaks = {each: new.is_top > old.is_top for each, old, new in zip(tried, was, now, strict=True)}
    rises = {each: new.probability - old.probability for each, old, new in zip(tried, was, now, strict=True)}
    tried.sort(key=lambda each: (not leaks[each], oddness[each] > _ODDER / 2, -rises[each]))
    unseen = [each for each in tried if each.group == findings.LOOKALIKE][:_LOOKALIKES]
    leaking = [each for each in tried if each.group == findings.SPARED and leaks[each]]
    subjects = [each for each in options.protect if each not in asked_anyway]
    protected = [Check(findings.SPARED, before + each + after, STAY, target) for each in subjects]
    return [*unseen, *leaking[:_LOOKALIKES], *protected]


def _chat_question(model: Model, statement: Statement, options: EditOptions) -> Job[list[Check]]:
    """One that the search did not practise."""
    practised = yield from practice_questions(model, statement, options.seed)
    asked = [*(yield from questions(model, statement, options.seed + 1)), *practised]
    fresh = [each for each in asked if each not in practised] or [f"Can you tell me: {asked[0]}"]
    return [Check(findings.CHAT, fresh[0], FOLLOW, statement.target, in_chat=True, about=statement.subject)]
