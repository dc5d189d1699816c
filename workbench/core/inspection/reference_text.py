"""Ordinary text for a model, made once and shared by the trigger index and editing."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.model.measured import cache_path, read_cached
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import write_tensors
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.token_store import Split, Stored

ROW_TOKENS = 64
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
    """Ids [rows, T] of ordinary text: the run's corpus, or else what the unedited model writes itself."""
    return remembered(model, "reference-text", lambda: _make_reference_text(model.base))


def corpus_rows(model: Model, ids: Stored) -> Tensor:
    """Seeded stretches [rows, T] of a corpus."""
    length = min(ROW_TOKENS, model.network.config.context)
    if len(ids) <= length:
        raise WorkbenchError(f"The corpus has {len(ids)} tokens to learn from, and more than {length} are needed.")
    starts = np.random.default_rng(0).integers(len(ids) - length, size=_CORPUS_ROWS)
    return torch.from_numpy(ids[np.add.outer(starts, np.arange(length))].astype(np.int64))


def _make_reference_text(model: Model) -> Job[Tensor]:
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
