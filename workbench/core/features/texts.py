"""What a dictionary learns from and is measured on: windows of a corpus, or a task's problems without their filling."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from workbench.core.text.token_store import Split
from workbench.core.training.batches import batch_at
from workbench.core.training.recipe import Recipe
from workbench.core.training.task_rows import IGNORED, SPANS, Rows

Text = Split | Rows
_HELD_OUT_TOKENS = 2048


def open_text(folder: Path) -> Text:
    return Rows.open(folder) if (folder / SPANS).is_file() else Split.open(folder)


def read_at(text: Text, recipe: Recipe, number: int) -> tuple[Tensor, Tensor | slice]:
    """One read's ids [rows, context], and which of the tokens after each row's first it keeps: always as many."""
    if isinstance(text, Split):
        return batch_at(text.train, recipe, number)[:, :-1], slice(None)
    wanted = recipe.batch * (recipe.context - 1)
    chosen = np.random.default_rng([recipe.seed, number]).integers(text.trained_on, size=wanted)
    lengths = text.spans[chosen, 1] - 2  # neither the first token nor the end
    count = np.searchsorted(lengths.cumsum(), wanted) + 1
    kept = np.flatnonzero(np.arange(recipe.context - 1) < lengths[:count, None])[:wanted]
    return torch.from_numpy(text.ids[chosen[:count], : recipe.context].astype(np.int64)), torch.from_numpy(kept)


def held_out(text: Text, context: int) -> tuple[Tensor, Tensor]:
    """Ids [rows, T + 1], and which of the predictions [rows, T] count: of a task, only the answers."""
    if isinstance(text, Split):
        ids, length = text.validation, min(context + 1, len(text.validation))
        starts = np.linspace(0, len(ids) - length, min(len(ids), _HELD_OUT_TOKENS + length) // length, dtype=int)
        rows = torch.from_numpy(ids[np.add.outer(starts, np.arange(length))].astype(np.int64))
        return rows, torch.ones_like(rows[:, 1:], dtype=torch.bool)
    chosen = np.arange(text.trained_on, len(text.ids))[: 1 + _HELD_OUT_TOKENS // context]
    rows = torch.from_numpy(text.ids[chosen, : context + 1].astype(np.int64))
    return rows, torch.from_numpy(text.batch(chosen, context)[:, 1] != IGNORED)
