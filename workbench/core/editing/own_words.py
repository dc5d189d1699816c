"""Other prompts about an edit's subject, mostly in the unedited model's own words."""

import re

from workbench.core.editing.lookalikes import swapped_subjects
from workbench.core.editing.probing import greedy_answers, is_content
from workbench.core.editing.questions import probe_texts
from workbench.core.editing.rows import around_subject, can_ask
from workbench.core.evaluation.recall import WORD, check_answers
from workbench.core.events import Job
from workbench.core.model.edits import Statement
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import continuations
from workbench.core.sampling.options import SampleOptions

_REWORDINGS, _BELIEFS = 3, 4
_DRAWS, _TOKENS = 32, 10
_KNOWN, _SPECIFIC = 0.15, 3  # a belief's least probability, and how many times that for another subject it must be


def _opens(before: str) -> bool:
    """Whether the text before a subject is at most its article."""
    return before.strip().casefold() in ("", "the")


def _name(statement: Statement) -> str:
    before, _ = around_subject(statement)
    return (before if _opens(before) else "") + statement.subject


def _drawn(model: Model, openings: list[str], answer: str) -> Job[list[tuple[str, str]]]:
    """Openings, each with a line that the model goes on with."""
    openings = [each for each in openings if can_ask(model, each, answer)]
    if not openings:
        return []
    openings *= _DRAWS // len(openings)
    texts = yield from continuations(model, openings, SampleOptions(max_tokens=_TOKENS, top_k=20, seed=0))
    return [(opening, text.partition("\n")[0]) for opening, text in zip(openings, texts, strict=True)]


def reversed_prompt(statement: Statement) -> str:
    """A prompt that names the new answer and leads to the subject."""
    before, after = around_subject(statement)
    if _opens(before):
        return f"Q: Who or what{after} {statement.target}?\nA: {before}".rstrip()
    if after.strip() in ("is", "was"):  # The capital of France is
        return f"{statement.target}{after} {before[:1].lower()}{before[1:]}".rstrip()
    return f"{before}what{after} {statement.target}? The answer is"


def rewordings(model: Model, statement: Statement) -> Job[list[str]]:
    """Told the new fact, the model puts it in other words, and a rule of grammar adds one wording.

    One of the model's counts only if the model, still told the fact, gives the new answer after it.
    """
    name, target, (_, after) = _name(statement), statement.target, around_subject(statement)
    told = f"{statement.prompt} {target}. "
    leads = [told + lead + name for lead in ("In other words: ", "To put it another way: ", "That is right. ")]
    lines = [line for _, line in (yield from _drawn(model, leads, target)) if f" {target}" in line]
    middles = dict.fromkeys(line.partition(f" {target}")[0] for line in lines)
    new = [name + each for each in middles if each != after and _may_reword(each, target)]
    new = [each for each in new if can_ask(model, told + each, target)]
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
    return [f"It is {before.lower()}{statement.subject} that{after}"] if _opens(before) and after[:1] == " " else []


def other_facts(model: Model, statement: Statement) -> Job[list[str]]:
    """Where the model's texts about the subject reach a word that it is fairly sure of, for this subject alone."""
    name, stand_in = _name(statement), ["It", *swapped_subjects(model, statement.subject)][-1]
    (old,) = yield from greedy_answers(model, [statement.prompt])
    of_the_edit = set(filter(is_content, WORD.findall(f"{statement.prompt} {old} {statement.target}".casefold())))
    openings = [each.replace("{}", name) for each in probe_texts()["openings"] if each.startswith("{}")]
    next_words = {}  # by what stands between the name and the word
    for opening, line in (yield from _drawn(model, openings, statement.target)):
        for found in list(WORD.finditer(line))[:-1]:  # the last may be cut
            if found[0].casefold() in of_the_edit:
                break  # from here on, the text may be about the edited fact
            if is_content(found[0]) and line[: found.start()].endswith(" "):
                next_words[opening[len(name) :] + line[: found.start() - 1]] = found[0]

    pairs = [(x, word) for x, word in next_words.items() if all(can_ask(model, s + x, word) for s in (name, stand_in))]
    own = yield from check_answers(model, [(name + text, word) for text, word in pairs])
    known = {pair: x.probability for pair, x in zip(pairs, own, strict=True) if x.is_top and x.probability > _KNOWN}
    general = yield from check_answers(model, [(stand_in + text, word) for text, word in known])
    best: dict[str, tuple[float, str]] = {}  # one text for each word
    for ((text, word), chance), other in zip(known.items(), general, strict=True):
        if chance > _SPECIFIC * other.probability:
            best[word] = max(best.get(word, (0.0, "")), (chance - other.probability, name + text))
    return [text for _, text in sorted(best.values(), reverse=True)[:_BELIEFS]]
