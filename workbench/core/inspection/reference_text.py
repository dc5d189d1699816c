"""Ordinary text for a model, made once and shared by the trigger index and editing."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.problems import problem_rows
from workbench.core.events import Job, Progress
from workbench.core.model.measured import cache_path, read_cached
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import write_tensors
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.task_sets import TRAINED_ON, is_task_run
from workbench.core.text.token_store import Split, Stored

ROW_TOKENS = 64
_LEAST_PROBLEMS = 32  # an answer may be a single token
_CORPUS_ROWS, _SAMPLED_ROWS = 512, 128
MEASURED = Shelf[Tensor](16)


def remembered(model: Model, name: str, compute: Callable[[], Job[Tensor]]) -> Job[Tensor]:
    """Once for each set of base weights. A run's are quick to make and change often, so they skip the disk."""
    if (value := model.memo.get(MEASURED, name)) is None:
        path = None if model.run_folder else cache_path(model, name)
        if (value := read_cached(path).get(name)) is None:
            value = yield from compute()
            if path:
                write_tensors(path, {name: value})
    return model.memo.put(MEASURED, value, name)


def reference_text(model: Model) -> Job[Tensor]:
    """Ids [rows, T] of ordinary text: the run's corpus or problems, or else what the unedited model writes itself."""
    return remembered(model, "reference-text", lambda: _make_reference_text(model.base))


def scored_text(model: Model, count: int, tokens: int = ROW_TOKENS) -> Job[tuple[Tensor, Tensor]]:
    """Ids [rows, T + 1] to take a loss on, and which predictions [rows, T] count.

    Of a text, `count` rows with up to so many `tokens` to predict. Of a task, whole problems, and only their answers.
    """
    if model.run_folder and is_task_run(model.run_folder):
        count = max(count, _LEAST_PROBLEMS)
        found = yield from problem_rows(model.run_folder / TRAINED_ON, model.tokenizer, model.end_ids, count)
        return torch.from_numpy(found.ids), torch.from_numpy(found.is_answer[:, 1:])
    rows = (yield from reference_text(model))[:count, : tokens + 1]
    return rows, torch.ones_like(rows[:, 1:], dtype=torch.bool)


def corpus_rows(model: Model, ids: Stored) -> Tensor:
    """Seeded stretches [rows, T] of a corpus."""
    length = min(ROW_TOKENS, model.network.config.context)
    if len(ids) <= length:
        raise WorkbenchError(f"The corpus has {len(ids)} tokens to learn from, and more than {length} are needed.")
    starts = np.random.default_rng(0).integers(len(ids) - length, size=_CORPUS_ROWS)
    return torch.from_numpy(ids[np.add.outer(starts, np.arange(length))].astype(np.int64))


def _problem_starts(model: Model, path: Path) -> Job[Tensor]:
    """The longest quarter of some problems, cut to one length. So each row starts a problem, and none is filled."""
    ids, is_answer = yield from problem_rows(path, model.tokenizer, model.end_ids, 4 * _CORPUS_ROWS)
    lengths = is_answer.shape[1] - 1 - is_answer[:, ::-1].argmax(1)  # without the end token
    length = min(ROW_TOKENS, int(np.quantile(lengths, 0.75, method="lower")))
    return torch.from_numpy(ids[lengths >= length][:_CORPUS_ROWS, :length].copy())


def _make_reference_text(model: Model) -> Job[Tensor]:
    if model.run_folder and is_task_run(model.run_folder):
        return (yield from _problem_starts(model, model.run_folder / TRAINED_ON))
    if model.run_folder:
        return corpus_rows(model, Split.open(model.run_folder).train)
    length = min(ROW_TOKENS, model.network.config.context)
    start_ids = torch.tensor([model.tokenizer.start_ids] * _SAMPLED_ROWS, dtype=torch.long)
    options = SampleOptions(max_tokens=length - start_ids.shape[1], seed=0)
    columns = [start_ids]
    for drawn, _ in decode(model.packed, [model.encode("")] * _SAMPLED_ROWS, options):
        columns.append(drawn.cpu()[:, None])
        yield Progress("Sampling the model's own text (once per model)", len(columns), length)
    return torch.cat(columns, dim=1)
