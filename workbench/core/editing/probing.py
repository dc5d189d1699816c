"""Asking a model a report's prompts, before and after an edit, and judging whether the answers are evidence."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from workbench.core.editing.findings import STAY, YOURS, Check, Probe
from workbench.core.editing.questions import probe_texts
from workbench.core.editing.rows import asking
from workbench.core.evaluation.likelihood import Pair, likelihoods
from workbench.core.evaluation.recall import WORD, answer_pairs
from workbench.core.events import Job, relabel
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import texts_after
from workbench.core.sampling.options import SampleOptions

_ANSWER_WORDS, _ANSWER_TOKENS, _REPLY_TOKENS = 4, 16, 32
_NONSENSE = 0.65  # a prompt's loss per token, as a share of a blind guess's
_LOOP = 3  # times that the same three words come


class Said(NamedTuple):
    text: str  # with any space that it starts with
    gives_answer: bool
    probability: float  # of the check's answer


@cache
def _function_words() -> set[str]:
    return set(probe_texts()["function_words"].split())


def is_content(word: str) -> bool:
    return word[:1].isalnum() and word.casefold() not in _function_words()


def up_to_content(text: str) -> str:
    """An answer runs to the end of its first content word or name: "the United States", not "the". A sign ends it."""
    words = list(WORD.finditer(text))[:_ANSWER_WORDS]
    for word, following in pairwise(words):
        if word[0] in ".,;:!?" or (is_content(word[0]) and not (word[0][0].isupper() and following[0][0].isupper())):
            return text[: word.end()]
    return text[: words[-1].end()] if words else ""


def repetition(text: str, answer: str) -> str:
    """How a text repeats itself, if it does."""
    words = WORD.findall(text.casefold())
    if max(Counter(zip(words, words[1:], words[2:], strict=False)).values(), default=0) >= _LOOP:
        return "loops"
    return "repeats the answer" if _mentions(text, answer) >= _LOOP else ""


def _mentions(text: str, answer: str) -> int:
    return len(re.findall(rf"(?<!\w){re.escape(answer)}(?!\w)", text, re.IGNORECASE))


def is_sound_reply(reply: str, answer: str, subject: str) -> bool:
    """It must name the subject, if given: "The capital of Greece is Athens" is no reply about Australia."""
    return bool(_mentions(reply, answer)) and subject.casefold() in reply.casefold() and not repetition(reply, answer)


def greedy_answers(model: Model, prompts: Sequence[str]) -> Job[list[str]]:
    def is_complete(text: str) -> bool:
        return len(text) > len(up_to_content(text)) + 1

    options = SampleOptions(max_tokens=_ANSWER_TOKENS, temperature=0)
    texts = yield from texts_after(model.packed, list(map(model.encode, prompts)), options, is_complete)
    return list(map(up_to_content, texts))


def _replies(model: Model, questions: Sequence[str]) -> Job[list[str]]:
    if not questions:
        return []
    options = SampleOptions(max_tokens=_REPLY_TOKENS, temperature=0)
    return (yield from texts_after(model.packed, [asking(model, each) for each in questions], options))


def _pair(model: Model, check: Check, answer: str, prefix: str, restated: str) -> Pair:
    """In a chat, the answer is scored in a reply that restates the edit's prompt."""
    if not check.in_chat:
        return answer_pairs(model, prefix + check.prompt, [answer])[0]
    ids, tokens = answer_pairs(model, restated, [answer])[0]
    return asking(model, prefix + check.prompt) + ids[len(model.tokenizer.start_ids) :], tokens


def ask(model: Model, checks: Sequence[Check], prefix: str = "") -> Job[list[Said]]:
    """`prefix` comes before each prompt."""
    plain = iter((yield from greedy_answers(model, [prefix + x.prompt for x in checks if not x.in_chat])))
    replies = iter((yield from _replies(model, [prefix + x.prompt for x in checks if x.in_chat])))
    pairs = [_pair(model, check, check.answer, prefix, checks[0].prompt) for check in checks]
    said = []
    for check, scored in zip(checks, (yield from relabel(likelihoods(model, pairs), None)), strict=True):
        text = next(replies if check.in_chat else plain)
        gives = is_sound_reply(text, check.answer, check.about) if check.in_chat else scored.is_greedy
        text = model.tokenizer.space + check.answer if gives and not check.in_chat else text
        said.append(Said(text, gives, math.exp(scored.log_probability)))
    return said


def _old_chances(model: Model, checks: Sequence[Check], before: Sequence[Said], prefix: str) -> Job[list[float]]:
    """The probability of what the model said before the edit."""
    pairs = []
    for check, said in zip(checks, before, strict=True):
        prompt = asking(model, prefix + check.prompt) if check.in_chat else model.encode(prefix + check.prompt)
        answer = model.tokenizer.encode(said.text)[: model.network.config.context + 1 - len(prompt)]
        pairs.append((prompt, answer or [*model.end_ids, model.tokenizer.line_break_id][:1]))  # it said nothing
    return [math.exp(each.log_probability) for each in (yield from relabel(likelihoods(model, pairs), None))]


def prompt_losses(model: Model, prompts: Sequence[str]) -> Job[list[float]]:
    """Per token, from the second on."""
    pairs = [(ids[:1], ids[1:] or ids) for ids in map(model.encode, prompts)]
    return [-each.per_token for each in (yield from relabel(likelihoods(model, pairs), None))]


def _doubt(model: Model, check: Check, said: Said, loss: float) -> str:
    if (check.wants == STAY or check.group == YOURS) and loss > _NONSENSE * math.log(model.tokenizer.vocab_size):
        return "an odd prompt"
    echoes = set(WORD.findall(check.prompt.casefold()))
    telling = any(is_content(word) and word not in echoes for word in WORD.findall(said.text.casefold()))
    return "" if telling or check.wants != STAY else "an empty answer"


def compared(model: Model, edited: Model, checks: Sequence[Check], prefix: str = "") -> Job[list[Probe]]:
    """The first check is the edit's own prompt. `prefix` comes before each prompt that `edited` is asked."""
    before = yield from relabel(ask(model, checks), "Asking the model before the edit")
    after = yield from relabel(ask(edited, checks, prefix), "Asking the edited model")
    old_before = yield from _old_chances(model, checks, before, "")
    old_after = yield from _old_chances(edited, checks, before, prefix)
    losses = yield from prompt_losses(model, [each.prompt for each in checks])
    return [
        Probe(
            group=check.group,
            prompt=check.prompt,
            wants=check.wants,
            other=check.other,
            said_before=before[n].text.lstrip(" "),
            said_after=after[n].text.lstrip(" "),
            before=before[n].probability,
            after=after[n].probability,
            old_before=old_before[n],
            old_after=old_after[n],
            followed=before[n].gives_answer,
            follows=after[n].gives_answer,
            doubt=_doubt(model, check, before[n], losses[n]),
        )
        for n, check in enumerate(checks)
    ]
