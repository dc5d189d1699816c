"""Looking at a model that was trained on a task: its answers, its accuracy by length, and its embeddings' waves."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, relabel
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import texts_after
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.task_sets import (
    HELD_OUT,
    LONGER,
    MODULUS,
    TASKS,
    TRAINED_ON,
    is_task_run,
    length_of,
    read_problems,
)
from workbench.core.training.run_folder import RunFolder
from workbench.core.training.task_learner import score_rows
from workbench.core.training.task_planning import encode_problems
from workbench.core.training.task_results import Attempt, ByLength, Spectrum

_MOST_BY_LENGTH = 3000


def _folder(model: Model) -> Path:
    if not (model.run_folder and is_task_run(model.run_folder)):
        raise WorkbenchError(f"{model.name} was not trained on a task.")
    return model.run_folder


def task_attempts(model: Model, count: int = 40) -> Job[list[Attempt]]:
    """What it writes for so many problems of each side, which take turns."""
    sides = [read_problems(_folder(model) / name, count) for name in (TRAINED_ON, HELD_OUT)]
    asked = sorted((n, bool(held), each) for held, side in enumerate(sides) for n, each in enumerate(side))
    answers = [model.tokenizer.space + problem.answer for *_, problem in asked]
    greedy = SampleOptions(max_tokens=1 + max(len(model.tokenizer.encode(each)) for each in answers), temperature=0)
    job = texts_after(model, [model.encode(problem.prompt) for *_, problem in asked], greedy)
    texts = yield from relabel(job, "Trying examples")
    return [
        Attempt(problem, held, text.removeprefix(model.tokenizer.space), text == answer)
        for (_, held, problem), text, answer in zip(asked, texts, answers, strict=True)
    ]


def accuracy_by_length(model: Model) -> Job[ByLength]:
    """On held-out problems, and on longer ones than any that it trained on, as far as they fit its context."""
    folder = _folder(model)
    task, groups = RunFolder(folder).recipe().task or "", defaultdict(list)
    for problem in read_problems(folder / HELD_OUT, _MOST_BY_LENGTH) + read_problems(folder / LONGER):
        groups[length_of(task, problem.prompt)].append(problem)
    accuracy = {}
    for length, problems in sorted(groups.items()):
        rows = yield from relabel(encode_problems(problems, model.tokenizer, model.end_ids), None)
        if rows.ids.shape[1] - 1 <= model.network.config.context:
            _, accuracy[length] = yield from score_rows(model, rows, np.arange(len(problems)))
    trained = max(length_of(task, each.prompt) for each in read_problems(folder / TRAINED_ON, _MOST_BY_LENGTH))
    unit = TASKS[task].unit if task in TASKS else "characters in the prompt"
    return ByLength(model.title, unit, [*accuracy], [*accuracy.values()], [len(groups[n]) for n in accuracy], trained)


def has_spectrum(model: Model) -> bool:
    return model.tokenizer.vocab_size >= MODULUS and all(model.tokenizer.label(n) == str(n) for n in range(MODULUS))


def embedding_spectrum(model: Model, frequency: int | None = None) -> Spectrum:
    """The circle is that of the strongest wave, unless a frequency is given."""
    if not has_spectrum(model):
        raise WorkbenchError(f"{model.name} has no token for each number below {MODULUS}, as modular addition has.")
    table = model.network.token_table[:MODULUS].float().cpu().numpy().astype(np.float64)
    waves = np.fft.rfft(table, axis=0)[1:]  # [frequencies, width]; frequency 0 is the mean
    power = (abs(waves) ** 2).sum(1)
    frequency = int(power.argmax()) + 1 if frequency is None else frequency
    if not 1 <= frequency <= len(waves):
        raise WorkbenchError(f"The frequency must be between 1 and {len(waves)}, not {frequency}.")
    plane = np.linalg.qr(np.stack([waves[frequency - 1].real, waves[frequency - 1].imag], axis=1))[0]
    return Spectrum(model.title, power / power.sum(), frequency, (table - table.mean(0)) @ plane)
