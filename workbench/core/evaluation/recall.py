"""What a model answers to factual prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.model.model import Model
from workbench.core.text.facts import FACTS_FILE, Fact, read_facts

_BATCH_ROWS = 100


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
    answers = []
    for first in range(0, len(questions), _BATCH_ROWS):
        yield Progress("Checking facts", first, len(questions))
        pairs = [answer_ids(model, *question) for question in questions[first : first + _BATCH_ROWS]]
        rows = [prompt + answer[:-1] for prompt, answer in pairs]
        width = max(map(len, rows))
        ids = model.tensor([row + [0] * (width - len(row)) for row in rows])  # no position reads later ones
        residual = model.network.run(model.network.embed(ids, model.call()), model.call())
        places = [residual[n, len(prompt) - 1 : len(rows[n])] for n, (prompt, _) in enumerate(pairs)]
        predictions = model.network.unembed(torch.cat(places)).softmax(-1).cpu()
        for (_, expected), predicted in zip(pairs, predictions.split(list(map(len, places))), strict=True):
            top = predicted.argmax(-1).tolist()
            wrong = next((n for n, token in enumerate(top) if token != expected[n]), len(top))
            probability = float(predicted[range(len(expected)), expected].prod())
            answers.append(Answer(model.tokenizer.decode(top[: wrong + 1]).strip(" "), top == expected, probability))
    return answers


def recall_facts(model: Model) -> Job[list[tuple[Fact, Answer]]]:
    """Each fact of the run that the model came from, beside the model's answer. Empty for other models."""
    if not (model.run_folder and (model.run_folder / FACTS_FILE).is_file()):
        return []
    facts = read_facts(model.run_folder / FACTS_FILE)
    answers = yield from check_answers(model, [(fact.prompt, fact.answer) for fact in facts])
    return list(zip(facts, answers, strict=True))
