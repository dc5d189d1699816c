"""From a task, built in or the user's, to rows of tokens and a recipe."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.problems import problem_ids
from workbench.core.evaluation.tasks import TaskOptions, read_task
from workbench.core.events import Job, Notice, Progress
from workbench.core.hub import hub_name
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.text.catalog import open_tokenizer
from workbench.core.text.corpus import Corpus
from workbench.core.text.json_tokenizer import JsonTokenizer, number_tokenizer
from workbench.core.text.task_sets import MODULAR_ADDITION, MODULUS, TASKS, Problem, TaskSet, split
from workbench.core.training.design import Design
from workbench.core.training.planning import CHECKPOINT_MB, GOING_ON_SHARE, check_going_on, describe, time_step
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import DEFAULT_SECONDS, Plan, Recipe, TrainOptions
from workbench.core.training.task_learner import TaskLearner
from workbench.core.training.task_rows import Rows

OWN_TASK = "own"  # a recipe's `task`, for a user's file
_HELD_OUT, _LONGEST_ROW, _MOST_PROBLEMS = 0.1, 1024, 200_000
_MOST_EPOCHS = 300  # more than a small file needs to be learned by heart


@dataclass(frozen=True)
class _Defaults:
    steps: int | None
    layers: int = 2
    width: int = 64
    batch: int = 32
    learning_rate: float = 0.02
    embedding_share: float = 2.0
    weight_decay: float = 0.05
    design: dict[str, Any] = field(default_factory=lambda: {"heads": 4})


_DEFAULTS = {
    # A batch is a quarter of the training set. Decay is strong, and takes in the embeddings, which it makes circular.
    MODULAR_ADDITION: _Defaults(900, 1, 64, 470, 0.01, 1.3, 1.5, {}),
    "sorting": _Defaults(700, batch=48),
    "copying": _Defaults(600, design={"mlp_width": 0}),
    # The first two take about the same time.
    "addition": _Defaults(2000, batch=64),
    "addition-scratchpad": _Defaults(1000),
    "addition-calculator": _Defaults(800),
    OWN_TASK: _Defaults(None, 3, 96, design={}),
}


@dataclass(frozen=True)
class TaskMaterial:
    name: str
    task: str
    problems: TaskSet
    tokenizer: JsonTokenizer
    rows: Rows
    base: Model | None


def prepare_task(source: Corpus | str | Path, options: TrainOptions, base: Model | None) -> Job[TaskMaterial]:
    if base := base and base.without_head():
        base.network.require("Training", Ability.CAUSAL)
    yield Progress("Preparing the task")
    if isinstance(source, str) and source in TASKS:
        name, task, problems = source, source, TASKS[source].problems(options.held_out, options.seed or 0)
    else:
        corpus = Corpus.of(source)
        name, task = corpus.name, OWN_TASK
        problems = split((yield from _own_problems(corpus)), options.held_out or _HELD_OUT, options.seed or 0)
    tokenizer = yield from _tokenizer(task, problems, options, base)
    usual, end_ids = problems.train + problems.held_out, base.end_ids if base and base.end_ids else tokenizer.end_ids
    every = yield from encode_problems(usual + problems.longer, tokenizer, end_ids)  # the longer ones set the width
    rows = Rows(every.ids[: len(usual)], every.spans[: len(usual)], len(problems.train))
    return TaskMaterial(name, task, problems, tokenizer, rows, base)


def _own_problems(corpus: Corpus) -> Job[list[Problem]]:
    """Read as Evaluate reads it, so the prompts are the same there."""
    if len(corpus.sources) > 1 or corpus.sources[0].path.is_dir():
        raise WorkbenchError("A task is one file, with a prompt and an answer in each record.")
    yield from corpus.fetch()
    task = read_task(corpus.sources[0].path, TaskOptions(encoding=corpus.encoding))
    if len(task.examples.items) > _MOST_PROBLEMS:
        raise WorkbenchError(f"A task may have {_MOST_PROBLEMS:,} records, and this has {len(task.examples.items):,}.")
    if task.examples.notes or task.examples.problems:
        yield Notice(f"{task.examples.about} {task.examples.summary}".strip())
    return [Problem(task.question(each), each.solved) for each in task.examples.items]


def _tokenizer(task: str, problems: TaskSet, options: TrainOptions, base: Model | None) -> Job[JsonTokenizer]:
    if base:
        if options.tokenizer:
            raise WorkbenchError(f"Going on from {base.name} keeps its tokenizer.")
        return base.tokenizer
    if task == MODULAR_ADDITION and not options.tokenizer:
        return number_tokenizer(MODULUS, "+=")
    texts = ["".join(each) for each in (*problems.train, *problems.held_out, *problems.longer)]
    name = hub_name(options.tokenizer or "char")
    tokenizer = None if name == "bpe" else (yield from open_tokenizer(name, texts, end_token=True))
    if not isinstance(tokenizer, JsonTokenizer):
        raise WorkbenchError(f"A task cannot be trained with {name}. Take char, bytes or a model's tokenizer.")
    return tokenizer


def encode_problems(every: list[Problem], tokenizer: JsonTokenizer, end_ids: tuple[int, ...]) -> Job[Rows]:
    encoded = []
    for done, problem in enumerate(every):
        prompt, answer = problem_ids(problem, tokenizer, end_ids)
        encoded.append((len(prompt), prompt + answer))
        if len(prompt) + len(answer) > _LONGEST_ROW:
            raise WorkbenchError(f"A prompt and its answer may have {_LONGEST_ROW - 1:,} tokens: “{problem[0][:40]}…”")
        if done % 2000 == 0:
            yield Progress("Preparing the task", done, len(every))
    table = np.full((len(every), max(len(ids) for _, ids in encoded)), encoded[0][1][-1], np.int32)
    for row, (_, ids) in zip(table, encoded, strict=True):
        row[: len(ids)] = ids
    spans = np.array([(start, len(ids)) for start, ids in encoded], np.int32)
    return Rows(table, spans, 0)


def plan_task(
    material: TaskMaterial, options: TrainOptions, device: torch.device, bf16: bool, timed: bool
) -> Job[Plan]:
    """A built-in task has its own number of steps, so that a seed gives the same model on any machine."""
    steps = options.steps or (None if options.seconds else _DEFAULTS[material.task].steps)
    recipe, seconds = _recipe(material, options, steps or 1), None
    if timed or not steps:
        weights = material.base.merged_weights() if material.base else None
        trial = TaskLearner(recipe, material.rows, Ranks(device, join=False), bf16, weights)
        step_seconds = yield from time_step(trial)
        if not steps:
            steps = max(1, int((options.seconds or DEFAULT_SECONDS) / step_seconds - trial.steps_of_validating))
            enough = max(_MOST_EPOCHS, _MOST_EPOCHS * material.rows.trained_on // recipe.batch)
            recipe = replace(recipe, steps=steps if options.seconds else min(steps, enough))
        seconds = recipe.steps * step_seconds
    return describe(recipe, material.rows.trained_on * recipe.context, device, bf16, seconds)


def _recipe(material: TaskMaterial, options: TrainOptions, steps: int) -> Recipe:
    usual, rows, base = _DEFAULTS[material.task], material.rows, material.base
    longest = int(rows.spans[:, 1].max()) - 1
    if base:
        check_going_on(base, options, longest)
    elif options.context and options.context < longest:
        raise WorkbenchError(f"The longest prompt and answer have {longest} tokens, more than the context.")
    given = {name: value for name, value in asdict(options.design).items() if value is not None}
    shape = options.context or rows.ids.shape[1], options.layers or usual.layers, options.width or usual.width
    model = (
        base.network.config if base else Design(**usual.design | given).config(material.tokenizer.vocab_size, *shape)
    )
    optimizer = options.optimizer or ("adamw" if base else "muon")
    rate = usual.learning_rate if optimizer == "muon" else 0.3 / model.width
    return Recipe(
        corpus=material.name,
        task=material.task,
        held_out=round(1 - rows.trained_on / len(rows.ids), 4),
        tokenizer=options.tokenizer or material.tokenizer.name,
        documents=len(rows.ids),
        base=base.source if base else None,
        seed=options.seed or 0,
        steps=steps,
        context=longest,
        batch=options.batch or min(rows.trained_on, 8 if base and not model.is_small else usual.batch),
        optimizer=optimizer,
        learning_rate=options.learning_rate or rate * (GOING_ON_SHARE if base else 1),
        embedding_share=0.33 if model.tied else usual.embedding_share if optimizer == "muon" else 1.0,
        dropout=options.dropout or 0.0,
        weight_decay=usual.weight_decay if options.weight_decay is None else options.weight_decay,
        decays_embeddings=material.task == MODULAR_ADDITION,
        checkpoint_mb=options.checkpoint_mb or CHECKPOINT_MB,
        model=model,
    )
