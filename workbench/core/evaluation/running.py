"""Running a task on a model, and the curves made of several runs."""

import re
import string
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.likelihood import Likelihood, Pair, Scored, likelihoods
from workbench.core.evaluation.recall import as_answer
from workbench.core.evaluation.results import CurvePoint, Outcome, TaskResult
from workbench.core.evaluation.tasks import SHORT_ANSWER, Example, Task, TaskOptions
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import continuations
from workbench.core.sampling.options import SampleOptions

_GENERATED_TOGETHER, _SPARE_TOKENS = 16, 4


def _pairs(model: Model, prompt: str, answers: Sequence[str]) -> list[Pair]:
    """Each answer follows the prompt after one space. Where the two merge into one token, they are cut apart."""
    ids, pairs = model.encode(prompt), []
    for answer in answers:
        joined = model.encode(f"{prompt} {answer}")
        pairs.append((ids, joined[len(ids) :] if joined[: len(ids)] == ids else model.tokenizer.encode(f" {answer}")))
    return pairs


def normalized(answer: str) -> str:
    """As SQuAD compares answers: without case, punctuation or articles."""
    words = answer.casefold().translate(str.maketrans("", "", string.punctuation)).split()
    return " ".join(word for word in words if word not in ("a", "an", "the")) or " ".join(words)


def _outcome(model: Model, task: Task, place: str, prompt: str, example: Example, scored: list[Likelihood]) -> Outcome:
    logs, own = [each.log_probability for each in scored], scored[example.gold]
    if task.has_rivals:
        best = int(np.argmax(logs))
        by_length = int(np.argmax(np.divide(logs, [max(1, len(each)) for each in example.choices])))
        verdict = example.choices[best], best == example.gold, by_length == example.gold
    else:
        verdict = as_answer(model, own).said, own.is_greedy, own.is_greedy
    return Outcome(place, prompt, example.answer, *verdict, logs, own.log_probability, own.is_greedy)


def run_task(model: Model, task: Task, options: TaskOptions) -> Job[TaskResult]:
    """Yields the TaskResult as it fills in."""
    result = TaskResult(model.title, task.kind, [], [], list(task.examples.problems))
    asked: list[tuple[str, str, Example, list[Pair]]] = []
    for place, example, prompt in zip(task.examples.places, task.examples.items, task.prompts(options), strict=True):
        yield Progress("Reading the task", len(asked), len(task.examples.items))
        try:
            pairs = _pairs(model, prompt, example.choices if task.has_rivals else [example.answer])
        except WorkbenchError as error:
            result.problems.append(f"{place}: {str(error).rstrip('.')}")
            continue
        if max(len(ids) + len(answer) - 1 for ids, answer in pairs) > model.network.config.context:
            result.too_long.append(place)
        else:
            asked.append((place, prompt, example, pairs))
    if not asked:
        raise WorkbenchError(f"No example of {task.name} fits {model.name}. {result.left_out}")

    leads = [prompt.removesuffix(task.question(example)) for _, prompt, example, _ in asked]
    usual = Counter(leads).most_common(1)[0][0]  # an example that is itself a shot has other shots
    sharing = [each[3][0] for each, lead in zip(asked, leads, strict=True) if lead == usual]
    job = likelihoods(model, [pair for *_, pairs in asked for pair in pairs], f"Evaluating {model.name}", sharing)
    waiting: list[Likelihood] = []
    outcomes: list[Outcome] = []
    with closing(job):
        for event in job:
            if not isinstance(event, Scored):
                yield event
                continue
            waiting, first = waiting + event.likelihoods, len(outcomes)
            while waiting and len(waiting) >= (count := len(asked[len(outcomes)][3])):
                outcomes.append(_outcome(model, task, *asked[len(outcomes)][:3], waiting[:count]))
                del waiting[:count]
            for start in range(first, len(outcomes), _GENERATED_TOGETHER) if task.kind == SHORT_ANSWER else ():
                batch = slice(start, min(len(outcomes), start + _GENERATED_TOGETHER))
                length = max(len(pairs[0][1]) for *_, pairs in asked[batch]) + _SPARE_TOKENS
                outcomes[batch] = yield from _generated(model, outcomes[batch], [x[2] for x in asked[batch]], length)
            if outcomes:
                yield replace(result, outcomes=list(outcomes))
    return replace(result, outcomes=outcomes)


def _generated(model: Model, outcomes: list[Outcome], examples: list[Example], length: int) -> Job[list[Outcome]]:
    """A short answer is the greedy text up to the end of its line or sentence."""
    greedy, judged = SampleOptions(max_tokens=length, temperature=0), []
    texts = yield from relabel(continuations(model, [each.prompt for each in outcomes], greedy), None)
    for outcome, example, text in zip(outcomes, examples, texts, strict=True):
        line = text.strip().partition("\n")[0]
        readings = [re.split(r"[.!?](?:\s|$)", line)[0], line]
        matching = [each for each in readings if normalized(each) in map(normalized, example.choices)]
        judged.append(
            replace(outcome, said=(matching or readings)[0], right=bool(matching), right_normalized=bool(matching))
        )
    return judged


def shots_curve(model: Model, task: Task, options: TaskOptions) -> Job[list[CurvePoint]]:
    """Accuracy at 0, 1, 2, 4... shots, with true and with random labels. Yields each point.

    It ends at `options.shots` (8 if none), or where examples no longer fit, so that all points share their examples.
    """
    most = min(options.shots or 8, len(task.pool) - 1)
    points: list[CurvePoint] = []
    for shots in sorted({0, most, *(2**n for n in range(most.bit_length()))}):
        for series in ("true labels", "random labels")[: 1 + bool(shots)]:
            chosen = replace(options, shots=shots, random_labels=series == "random labels")
            try:
                result = yield from relabel(run_task(model, task, chosen), f"{shots} shots, {series}")
            except WorkbenchError:
                if not points:
                    raise
                return points
            if points and result.too_long != points[0].result.too_long:
                return points
            points.append(CurvePoint(shots, series, result))
            yield points[-1]
    return points


def checkpoint_curve(
    checkpoints: Mapping[int, Callable[[], Model]], task: Task, options: TaskOptions
) -> Job[list[CurvePoint]]:
    """The task at each checkpoint, of which only one is open at a time. Yields each point."""
    if not checkpoints:
        raise WorkbenchError("This model has no checkpoints. Open a run.")
    points = []
    for step, opened in checkpoints.items():
        points.append(
            CurvePoint(step, "checkpoints", (yield from relabel(run_task(opened(), task, options), f"Step {step:,}")))
        )
        yield points[-1]
    return points
