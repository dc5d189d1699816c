"""The sets of problems that a run on a task keeps, and how its model reads them. No torch here."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.text.json_tokenizer import JsonTokenizer
from workbench.core.text.task_sets import HELD_OUT, LONGER, TASK_FILES, TRAINED_ON, Problem, is_task_run, read_problems

SETS = {"held-out": HELD_OUT, "longer": LONGER, "trained-on": TRAINED_ON}


class ProblemRows(NamedTuple):
    ids: NDArray[np.int64]  # [problems, width]: a prompt, its answer, and at least one end token
    is_answer: NDArray[np.bool_]  # of the same shape: the answer and its one end token


def is_problem_set(source: object) -> bool:
    """Whether it is one of the files in the folder of a run on a task."""
    return isinstance(source, str | Path) and Path(source).name in TASK_FILES and is_task_run(Path(source).parent)


def sets_of(run: Path | None) -> dict[str, Path]:
    """Those that hold any problem, by name. Empty for a run that learned no task."""
    paths = {name: run / file for name, file in SETS.items()} if run and is_task_run(run) else {}
    return {name: path for name, path in paths.items() if path.is_file() and path.stat().st_size}


def example_problem(run: Path | None) -> Problem | None:
    """The first held-out one, if the run has any that can be read."""
    with suppress(WorkbenchError, OSError):
        if path := sets_of(run).get("held-out"):
            return read_problems(path, 1)[0]
    return None


def named_set(source: str | Path, run: Path | None) -> str | Path:
    """The run's file, if `source` is the name of a set. Any other source stays as it is."""
    if not (isinstance(source, str) and source in SETS):
        return source
    if not (sets := sets_of(run)):
        raise WorkbenchError(f"Only a run that learned a task has {source} problems. Name a file.")
    if source not in sets:
        raise WorkbenchError(f"This task has no {source} problems. Choose from {', '.join(sets)}.")
    return sets[source]


def problem_ids(problem: Problem, tokenizer: JsonTokenizer, end_ids: Sequence[int]) -> tuple[list[int], list[int]]:
    """The prompt, and the answer with its end token, as training has them."""
    if not (end := [*end_ids, *tokenizer.end_ids][:1]):
        raise WorkbenchError(f"The tokenizer {tokenizer.name} has no end token, with which an answer must end.")
    prompt = [*tokenizer.start_ids, *tokenizer.encode(problem.prompt)]
    return prompt or end, tokenizer.encode(tokenizer.space + problem.answer) + end


def problem_rows(path: Path, tokenizer: JsonTokenizer, end_ids: Sequence[int], limit: int) -> Job[ProblemRows]:
    """The first problems of a set, which is in a shuffled order."""
    problems, pairs = read_problems(path, limit), []
    if not problems:
        raise WorkbenchError(f"{path} holds no problems.")
    for done, problem in enumerate(problems):
        if done % 1000 == 0:
            yield Progress("Reading the problems", done, len(problems))
        pairs.append(problem_ids(problem, tokenizer, end_ids))
    shape = len(pairs), max(len(prompt) + len(answer) for prompt, answer in pairs)
    rows = ProblemRows(np.full(shape, pairs[0][1][-1], np.int64), np.zeros(shape, bool))
    for n, (prompt, answer) in enumerate(pairs):
        rows.ids[n, : len(prompt) + len(answer)] = prompt + answer
        rows.is_answer[n, len(prompt) : len(prompt) + len(answer)] = True
    return rows
