"""Running a task on a model, and the curves made of several runs."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.likelihood import Likelihood, Pair, Scored, likelihoods
from workbench.core.evaluation.problems import problem_ids
from workbench.core.evaluation.recall import answer_pairs, as_answer
from workbench.core.evaluation.results import CurvePoint, Outcome, TaskResult
from workbench.core.evaluation.short_answers import is_complete, judged
from workbench.core.evaluation.task_examples import SHORT_ANSWER, Example
from workbench.core.evaluation.tasks import NO_SHOTS, WHOLE_ANSWER, Task, TaskOptions, joined
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import texts_after
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.task_sets import Problem

_GENERATED_TOGETHER, _SPARE_TOKENS, _SOLUTION_TOKENS = 16, 4, 256
_GROWTH = 1.1  # between two partial results, as each is copied and drawn whole


def _pairs(model: Model, task: Task, prompt: str, example: Example) -> list[Pair]:
    """What is scored: each choice; or the ending after each choice; or the one answer."""
    if task.kind == WHOLE_ANSWER:
        return [problem_ids(Problem(prompt, example.answer), model.tokenizer, model.end_ids)]
    if example.ending and task.has_rivals:
        prefixes = [
            prompt + each if prompt.endswith("\n\n") else joined(prompt, each, model.tokenizer.space)
            for each in example.choices
        ]
        return [answer_pairs(model, prefix, [example.ending])[0] for prefix in prefixes]
    return answer_pairs(model, prompt, example.choices if task.has_rivals else [example.solved])


def _written(model: Model, scored: Likelihood) -> str:
    """What greedy decoding writes, as far as one pass shows: to its end token, or to its first wrong token."""
    top, end = scored.likeliest, scored.tokens[-1]
    last = next((n for n, token in enumerate(top) if token != scored.tokens[n]), len(top) - 1)
    has_ended = top[last] == end
    return model.tokenizer.decode(top[: last + (not has_ended)]).strip(" ") + "…" * (not has_ended)


def _outcome(model: Model, task: Task, place: str, prompt: str, example: Example, scored: list[Likelihood]) -> Outcome:
    logs, own = [each.log_probability for each in scored], scored[example.gold]
    if task.has_rivals:
        best = int(np.argmax(logs))
        by_length = int(np.argmax(np.divide(logs, [max(1, len(each)) for each in example.choices])))
        verdict = example.choices[best], best == example.gold, by_length == example.gold
    elif task.kind == WHOLE_ANSWER:
        verdict = _written(model, own), own.is_greedy, own.is_greedy
    else:
        verdict = as_answer(model, own).said + "…" * (not own.is_greedy), own.is_greedy, own.is_greedy
    return Outcome(place, prompt, example.answer, *verdict, logs, own.log_probability, own.is_greedy)


def run_task(model: Model, task: Task, options: TaskOptions) -> Job[TaskResult]:
    """Yields the TaskResult as it fills in."""
    result = TaskResult(
        model.title, task.kind, [], [], list(task.examples.problems), task.examples.notes and task.examples.about
    )
    asked: list[tuple[str, str, Example, list[Pair]]] = []
    prompts = task.prompts(options, model.tokenizer.space)
    for place, example, prompt in zip(task.examples.places, task.examples.items, prompts, strict=True):
        yield Progress("Reading the task", len(asked), len(task.examples.items))
        try:
            pairs = _pairs(model, task, prompt, example)
        except WorkbenchError as error:
            result.problems.append(f"{place}: {str(error).rstrip('.')}")
            continue
        if max(len(ids) + len(answer) - 1 for ids, answer in pairs) > model.network.config.context:
            result.too_long.append(place)
        else:
            asked.append((place, prompt, example, pairs))
    if not asked:
        raise WorkbenchError(f"No example of {task.name} fits {model.name}. {result.left_out}")

    prefixes = [prompt.removesuffix(task.question(example)) for _, prompt, example, _ in asked]
    usual = Counter(prefixes).most_common(1)[0][0]  # an example that is itself a shot has other shots
    sharing = [each[3][0] for each, prefix in zip(asked, prefixes, strict=True) if prefix == usual]
    job = likelihoods(model, [pair for *_, pairs in asked for pair in pairs], f"Evaluating {model.name}", sharing)
    waiting: list[Likelihood] = []
    outcomes: list[Outcome] = []
    shown = 0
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
                examples = [each[2] for each in asked[batch]]
                outcomes[batch] = yield from _generated(model, task, outcomes[batch], examples)
            if len(outcomes) > _GROWTH * shown:
                shown = len(outcomes)
                yield replace(result, outcomes=list(outcomes))
    return replace(result, outcomes=outcomes)


def _generated(model: Model, task: Task, outcomes: list[Outcome], examples: list[Example]) -> Job[list[Outcome]]:
    """The verdicts on what greedy decoding writes."""
    longest = max(len(model.tokenizer.encode(each)) for each in (max(x.choices, key=len) for x in examples))
    length = _SOLUTION_TOKENS if task.final else min(_SOLUTION_TOKENS, longest + _SPARE_TOKENS)
    greedy = SampleOptions(max_tokens=length, temperature=0)
    prompts = [model.encode(each.prompt) for each in outcomes]
    job = texts_after(model.packed, prompts, greedy, partial(is_complete, final=task.final))
    texts = yield from relabel(job, None)
    verdicts = [judged(text, each.choices, task.final) for text, each in zip(texts, examples, strict=True)]
    return [
        replace(outcome, said=said, right=right, right_normalized=right)
        for outcome, (said, right) in zip(outcomes, verdicts, strict=True)
    ]


def shots_curve(model: Model, task: Task, options: TaskOptions) -> Job[list[CurvePoint]]:
    """Accuracy at 0, 1, 2, 4... shots, with true and with random labels. Yields each point.

    It ends at `options.shots` (8 if none), or where examples no longer fit, so that all points share their examples.
    """
    if task.kind == WHOLE_ANSWER:
        raise WorkbenchError(NO_SHOTS)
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
