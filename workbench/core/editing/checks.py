"""The prompts of a report: from the fact's file where there is one, and otherwise from the model itself."""

import re
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.editing import findings
from workbench.core.editing.findings import ANSWER, FOLLOW, STAY, Check, own_check
from workbench.core.editing.keys import shares_of
from workbench.core.editing.lookalikes import other_subjects, spared_subjects, swapped_subjects
from workbench.core.editing.probing import greedy_answers, is_content, prompt_losses
from workbench.core.editing.questions import probe_texts, questions
from workbench.core.editing.request import EditOptions
from workbench.core.editing.rows import around_subject, asking, is_another
from workbench.core.editing.texts import practice_questions
from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.recall import WORD, answer_ids, check_answers, run_facts
from workbench.core.events import Job
from workbench.core.model.edits import Statement
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import continuations
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.chat import template_of
from workbench.core.text.facts import Fact

_MAX_OWN, _NEIGHBORS, _REWORDINGS, _OWN_FACTS, _LOOKALIKES = 50, 4, 3, 4, 5
_DRAWS, _TOKENS = 32, 10
_SCREENED = 40  # look-alikes that read most of the edit; only these are run through the whole model
_ODDER = 1.0  # nats a token by which a look-alike's prompt may be less likely than the edit's
_KNOWN = 0.15  # the probability from which the model's word about the subject counts as a belief


def fits(model: Model, check: Check, prefix: str = "") -> bool:
    try:
        ids, answer = answer_ids(model, prefix + check.prompt, check.answer)
    except WorkbenchError:  # too long, or with a character that this model lacks
        return False
    return (
        not check.in_chat or len(asking(model, prefix + check.prompt) + 2 * ids + answer) < model.network.config.context
    )


def _to_protect(statement: Statement, prompt: str) -> str:
    """Its subject, if it is worded as the edit's prompt is, and else all of it."""
    before, after = around_subject(statement)
    text = (
        prompt[len(before) : len(prompt) - len(after)]
        if prompt.startswith(before) and prompt.endswith(after)
        else prompt
    )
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
    groups = {
        (findings.PROMPT, FOLLOW): [prompt],
        (findings.LEAD_IN, FOLLOW): []
        if same in world
        else [x.replace("{}", prompt) for x in probe_texts()["lead_ins"]],
        (findings.REWORDED, FOLLOW): reworded or (yield from _rewordings(model, statement)),
        (findings.OWN_FACT, STAY): others or (yield from _beliefs(model, statement)),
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


def reversed_prompt(statement: Statement) -> str:
    """A prompt that names the new answer and leads to the subject."""
    before, after = around_subject(statement)
    if before.strip().casefold() in ("", "the"):
        return f"Q: Who or what{after} {statement.target}?\nA: {before}".rstrip()
    if after.strip() in ("is", "was"):  # The capital of France is
        return f"{statement.target}{after} {before[:1].lower()}{before[1:]}".rstrip()
    return f"{before}what{after} {statement.target}? The answer is"


def _drawn(model: Model, prompts: list[str]) -> Job[list[str]]:
    options = SampleOptions(max_tokens=_TOKENS, top_k=20, seed=0)
    return (yield from continuations(model, prompts * (_DRAWS // len(prompts)), options))


def _rewordings(model: Model, statement: Statement) -> Job[list[str]]:
    """Told the new fact, the unedited model puts it in other words, and a rule of grammar adds one wording.

    One of the model's counts only if the model, still told the fact, gives the new answer after it.
    """
    prompt, subject, target = statement
    before, after = around_subject(statement)
    name = (before if before.strip().casefold() == "the" else "") + subject
    told = f"{prompt} {target}. "
    leads = [f"{told}{lead}{name}" for lead in ("In other words: ", "To put it another way: ", "That is right. ")]
    leads = [each for each in leads if fits(model, Check("", each, FOLLOW, target))]
    texts = (yield from _drawn(model, leads)) if leads else []
    middles = [text.partition(f" {target}")[0] for text in texts if f" {target}" in text]
    middles = [each for each in dict.fromkeys(middles) if each != after and _may_reword(each, target)]
    new = [name + each for each in middles]
    new = [each for each in new if fits(model, Check("", each, FOLLOW, target), told)]
    answers = yield from check_answers(model, [(told + each, target) for each in new])
    ranked = sorted(zip(answers, new, strict=True), key=lambda pair: -pair[0].probability)
    return [each for answer, each in ranked if answer.is_top][:_REWORDINGS] + _rearranged(statement)


def _may_reword(text: str, target: str) -> bool:
    """Part of one sentence, with something in it, that neither denies the answer nor gives it away."""
    spoils = re.search(rf"\b(not|no|never|{re.escape(target[:4])}\w*)\b|n't", text, re.IGNORECASE)
    return bool(re.fullmatch(r"['\w ,-]+", text)) and not spoils and any(map(is_content, WORD.findall(text)))


def _rearranged(statement: Statement) -> list[str]:
    before, after = around_subject(statement)
    if owned := re.fullmatch(r"The ([\w ]+) of ", before):
        return [f"{statement.subject}'s {owned[1]}{after}"]
    leads = before.strip().casefold() in ("", "the") and after.startswith(" ")
    return [f"It is {before.lower()}{statement.subject} that{after}"] if leads else []


def _beliefs(model: Model, statement: Statement) -> Job[list[str]]:
    """Where the model's own texts about the subject reach a word that it is fairly sure of, for this subject alone."""
    prompt, subject, target = statement
    before, _ = around_subject(statement)
    name = (before if before.strip().casefold() == "the" else "") + subject
    openings = [each.replace("{}", name) for each in probe_texts()["openings"] if each.startswith("{}")]
    openings = [each for each in openings if fits(model, Check("", each, STAY, target))]
    (old,) = yield from greedy_answers(model, [prompt])
    the_fact = set(WORD.findall(f"{prompt} {old} {target}".casefold()))
    found, stand_in = {}, ["It", *swapped_subjects(model, subject)][-1]
    for n, text in enumerate((yield from _drawn(model, openings)) if openings else []):
        line = text.partition("\n")[0]
        for word in list(WORD.finditer(line))[:-1]:  # the last may be cut
            if is_content(word[0]) and word[0].casefold() in the_fact:
                break  # from here on, the text may be about the edited fact
            if is_content(word[0]) and line[: word.start()].endswith(" "):
                found[openings[n % len(openings)] + line[: word.start() - 1]] = word[0]
    pairs = [(text, word) for text, word in found.items() if fits(model, Check("", text, STAY, f"{word} {target}"))]
    with_subject = yield from check_answers(model, pairs)
    known = [
        (pair, x.probability)
        for pair, x in zip(pairs, with_subject, strict=True)
        if x.is_top and x.probability > _KNOWN
    ]
    known = [
        ((text, word), chance) for (text, word), chance in known if fits(model, Check("", text, STAY, word), stand_in)
    ]
    unnamed = yield from check_answers(model, [(stand_in + text[len(name) :], word) for (text, word), _ in known])
    gains = [
        (chance - x.probability, pair)
        for (pair, chance), x in zip(known, unnamed, strict=True)
        if chance > 3 * x.probability
    ]
    by_word = {word: text for _, (text, word) in sorted(gains)}
    return list(by_word.values())[::-1][:_OWN_FACTS]


def _lookalikes(
    edited: Model, statement: Statement, options: EditOptions, known: list[str], asked_anyway: set[str]
) -> Job[list[Check]]:
    """The sensible ones in which the new answer rose most. Those that the search saw are shown only when harmed."""
    model, (before, after), target = edited.undo(), around_subject(statement), statement.target
    spares = options.preset_for(model).amplification > 1 and options.algorithm == "rank-one"
    seen = spared_subjects(model, statement.subject, options.seed) if spares else []
    names = [each for each in known if each != statement.subject] or (
        yield from other_subjects(model, statement.subject)
    )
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
    return [Check(findings.CHAT, fresh[0], FOLLOW, statement.target, in_chat=True)]
