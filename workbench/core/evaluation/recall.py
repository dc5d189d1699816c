"""What a model answers to factual prompts."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.likelihood import Likelihood, Pair, likelihoods
from workbench.core.evaluation.results import Answer
from workbench.core.events import Job, relabel
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import texts_after
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.fact_files import FACTS_FILE, read_facts
from workbench.core.text.facts import Fact

_BATCH_ROWS, _WORD_TOKENS = 64, 24
WORD = re.compile(r"\w(?:[\w'-]|(?<=\d)[.,](?=\d))*|\S")


def answer_pairs(model: Model, prompt: str, answers: Sequence[str]) -> list[Pair]:
    """The ids of a prompt and of each answer after it. Where the two merge into one token, they are cut apart."""
    ids, space, pairs = model.encode(prompt), model.tokenizer.space, []
    for answer in answers:
        joined = model.encode(prompt + space + answer)
        pairs.append((ids, joined[len(ids) :] if joined[: len(ids)] == ids else model.tokenizer.encode(space + answer)))
    return pairs


def answer_ids(model: Model, prompt: str, answer: str) -> Pair:
    """For a prompt and answer as a user typed them, which must fit the context."""
    ((prompt_ids, ids),) = answer_pairs(model, prompt.rstrip(), [answer.strip()])
    if (count := len(prompt_ids) + len(ids)) > model.network.config.context + 1:
        raise WorkbenchError(
            f"The prompt and answer have {count} tokens, and the model reads {model.network.config.context}."
        )
    return prompt_ids, ids


def check_answers(model: Model, questions: Sequence[tuple[str, str]]) -> Job[list[Answer]]:
    """How the model does on each (prompt, expected answer)."""
    pairs = [answer_ids(model, *question) for question in questions]
    return [as_answer(model, each) for each in (yield from relabel(likelihoods(model, pairs), "Checking facts"))]


def as_answer(model: Model, scored: Likelihood) -> Answer:
    top = scored.likeliest
    wrong = next((n for n, token in enumerate(top) if token != scored.tokens[n]), len(top))
    said = model.tokenizer.decode(top[: wrong + 1]).strip(" ")
    return Answer(said, scored.is_greedy, math.exp(scored.log_probability))


def _has_a_word(text: str) -> bool:
    """Whether its first word or sign is over. A point may yet be a decimal one, and \\x is part of a character."""
    match = WORD.search(text.partition("\\x")[0])
    if match is None:
        return text.count("\n") > 2
    return not match[0][0].isalnum() or match.string[match.end() :] not in ("", ".", ",")


def first_words(model: Model, prompts: Sequence[str]) -> Job[list[str]]:
    """The first word, or else sign, of what greedy decoding gives after each prompt."""
    options, texts = SampleOptions(max_tokens=_WORD_TOKENS, temperature=0), []
    for first in range(0, len(prompts), _BATCH_ROWS):
        batch = list(map(model.encode, prompts[first : first + _BATCH_ROWS]))
        texts += yield from texts_after(model.packed, batch, options, _has_a_word)
    return [match[0] if (match := WORD.search(text)) else "" for text in texts]


def in_whole_words(model: Model, prompts: Sequence[str], answers: Sequence[Answer]) -> Job[list[Answer]]:
    """A wrong answer is known only up to its first wrong token, which may be part of a word or a number."""
    cut = [n for n, each in enumerate(answers) if not each.is_top and len(each.said.split()) < 2]
    words = dict(zip(cut, (yield from relabel(first_words(model, [prompts[n] for n in cut]), None)), strict=True))
    return [replace(each, said=words.get(n) or each.said) for n, each in enumerate(answers)]


def run_facts(model: Model) -> list[Fact]:
    """The facts of the run that the model came from. Empty for other models."""
    return read_facts(path) if model.run_folder and (path := model.run_folder / FACTS_FILE).is_file() else []


def recall_facts(model: Model) -> Job[list[tuple[Fact, Answer]]]:
    """Each fact of the run that the model came from, beside the model's answer. Empty for other models."""
    facts = run_facts(model)
    answers = yield from check_answers(model, [(fact.prompt, fact.answer) for fact in facts])
    answers = yield from in_whole_words(model, [fact.prompt for fact in facts], answers)
    return list(zip(facts, answers, strict=True))
