"""What a model answers to factual prompts."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.likelihood import Likelihood, likelihoods
from workbench.core.events import Job, relabel
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import continuations
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.facts import FACTS_FILE, Fact, read_facts

_BATCH_ROWS, _WORD_TOKENS, _WORD_CHARACTERS, _FEW_TOKENS = 64, 4, 12, 300


@dataclass(frozen=True)
class Answer:
    said: str  # the likeliest text at the expected answer's place, up to the first token that differs
    is_top: bool  # greedy decoding gives the whole expected answer
    probability: float  # of the whole expected answer


def answer_ids(model: Model, prompt: str, answer: str) -> tuple[list[int], list[int]]:
    """The ids of a prompt, and of an answer that follows it after one space."""
    prompt, answer = prompt.rstrip(), answer.strip()
    prompt_ids, joined = model.encode(prompt), model.encode(f"{prompt} {answer}")
    if len(joined) > model.network.config.context + 1:
        raise WorkbenchError(
            f"The prompt and answer have {len(joined)} tokens, and the model reads {model.network.config.context}."
        )
    if joined[: len(prompt_ids)] == prompt_ids:
        return prompt_ids, joined[len(prompt_ids) :]
    return prompt_ids, model.tokenizer.encode(f" {answer}")


def check_answers(model: Model, questions: Sequence[tuple[str, str]]) -> Job[list[Answer]]:
    """How the model does on each (prompt, expected answer)."""
    pairs = [answer_ids(model, *question) for question in questions]
    return [as_answer(model, each) for each in (yield from relabel(likelihoods(model, pairs), "Checking facts"))]


def as_answer(model: Model, scored: Likelihood) -> Answer:
    top = scored.likeliest
    wrong = next((n for n, token in enumerate(top) if token != scored.tokens[n]), len(top))
    said = model.tokenizer.decode(top[: wrong + 1]).strip(" ")
    return Answer(said, scored.is_greedy, math.exp(scored.log_probability))


def first_words(model: Model, prompts: Sequence[str]) -> Job[list[str]]:
    """The first word, or else sign, of what greedy decoding gives after each prompt."""
    tokens = _WORD_TOKENS if model.tokenizer.vocab_size > _FEW_TOKENS else _WORD_CHARACTERS
    options, texts = SampleOptions(max_tokens=tokens, temperature=0), []
    for first in range(0, len(prompts), _BATCH_ROWS):
        texts += yield from continuations(model, prompts[first : first + _BATCH_ROWS], options)
    return [match[0] if (match := re.search(r"\w[\w'-]*|\S", text)) else "" for text in texts]


def run_facts(model: Model) -> list[Fact]:
    """The facts of the run that the model came from. Empty for other models."""
    return read_facts(path) if model.run_folder and (path := model.run_folder / FACTS_FILE).is_file() else []


def recall_facts(model: Model) -> Job[list[tuple[Fact, Answer]]]:
    """Each fact of the run that the model came from, beside the model's answer. Empty for other models."""
    facts = run_facts(model)
    answers = yield from check_answers(model, [(fact.prompt, fact.answer) for fact in facts])
    return list(zip(facts, answers, strict=True))
