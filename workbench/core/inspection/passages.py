"""The text that the trigger index reads, cut into passages: a corpus, a task's problems, or the model's own samples."""

import hashlib
from pathlib import Path

import numpy as np
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.problems import problem_rows
from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import ROW_TOKENS
from workbench.core.model.measured import cache_path, read_cached
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import write_tensors
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.settings import DEFAULT_INDEX_TOKENS, PUBLIC_TEXT
from workbench.core.storage import resource
from workbench.core.text.corpus import Corpus
from workbench.core.text.hub_data import is_at_hand
from workbench.core.text.task_sets import TRAINED_ON, is_task_run
from workbench.core.text.token_store import Split, Stored, encode_corpus

_MOST_IDS = 2**31 - 1  # the index keeps places as int32
_FIRST_SAMPLES, _LATER_SAMPLES, _FEW_SAMPLES = 32, 96, 128  # passages


def openings() -> list[str]:
    """How texts of many kinds might start."""
    return resource("openings.txt").read_text(encoding="utf-8").splitlines()


def default_corpus() -> str | None:
    """The public text, once it has been downloaded."""
    return PUBLIC_TEXT if is_at_hand(PUBLIC_TEXT) else None


class Passages:
    """Laid end to end in `ids`. Some are drawn from all over it, so that the first few are already varied."""

    are_apart = False  # whether each is a text of its own
    filling: int | None = None  # the id that fills a passage after its text, where nothing is measured

    def __init__(self, name: str, ids: Stored, length: int, count: int) -> None:
        self.name, self.ids, self.length = name, ids, length
        self.order = np.random.default_rng(0).choice(min(len(ids), _MOST_IDS) // length, count, replace=False)
        self.key = f"{length}-{hashlib.sha256(self.order.tobytes() + self.rows(0, count).tobytes()).hexdigest()[:16]}"

    def rows(self, first: int, stop: int) -> np.ndarray:
        """Ids [passages, length], of a stretch of the order."""
        return self.ids[np.add.outer(self.order[first:stop] * self.length, np.arange(self.length))].astype(np.int64)

    def without_filling(self, rows: np.ndarray) -> np.ndarray:
        return rows.ravel() if self.filling is None else rows[rows != self.filling]

    def tokens(self, count: int) -> int:
        """How many are measured in the first so many passages."""
        if self.filling is None:
            return count * (self.length - 1)
        return len(self.without_filling(self.rows(0, count)[:, 1:]))

    def have(self, count: int) -> Job[int]:
        """Make the first so many ready. Returns how many are."""
        yield None
        return len(self.order)


class Problems(Passages):
    """Each is one problem of a task, from its start."""

    are_apart = True

    def __init__(self, rows: np.ndarray, filling: int) -> None:
        super().__init__("the run's problems", rows.ravel(), rows.shape[1], len(rows))
        self.filling = filling


class Samples(Passages):
    """Each goes on from an opening. They are made as they are needed, and kept on disk."""

    are_apart = True

    def __init__(self, model: Model, length: int, count: int | None) -> None:
        self._model, self._path = model, cache_path(model, "samples")
        kept = read_cached(self._path).get("ids", torch.zeros(0, length)).numpy()
        self._made = len(kept) if kept.shape[1:] == (length,) else 0
        self.order = np.arange(max(self._made, count or _FEW_SAMPLES))
        self.name, self.key, self.length = "the model's own samples", "samples", length
        self.ids = np.zeros((len(self.order) + _LATER_SAMPLES) * length, np.int32)
        self.ids[: self._made * length] = kept[: self._made].ravel()

    def have(self, count: int) -> Job[int]:
        model, length = self._model, self.length
        while (first := self._made) < min(count, len(self.order)):
            starts = [model.encode(each)[: max(1, length // 4)] for each in openings()]
            prompts = [
                starts[n % len(starts)] for n in range(first, first + (_LATER_SAMPLES if first else _FIRST_SAMPLES))
            ]
            options = SampleOptions(max_tokens=length - min(map(len, prompts)), top_k=200, seed=first)
            rows = [list(each) for each in prompts]
            for drawn, _ in decode(model.mixed, prompts, options):
                for row, token in zip(rows, drawn.tolist(), strict=True):
                    row.append(token)
                yield Progress("Indexing triggers", first, len(self.order))
            self._made += len(rows)
            self.ids[first * length : self._made * length] = [token for row in rows for token in row[:length]]
            write_tensors(self._path, {"ids": torch.from_numpy(self.ids[: self._made * length]).view(-1, length)})
        return min(self._made, len(self.order))


def passages_of(model: Model, corpus: Corpus | str | Path | None, tokens: int | None) -> Job[Passages]:
    """By default the run's corpus or problems, or the public text if it is at hand, or else samples."""
    length = min(ROW_TOKENS, model.network.config.context)
    if corpus := corpus or (None if model.run_folder else default_corpus()):
        name, ids = (
            Path(Corpus.of(corpus).name).name,
            (yield from encode_corpus(Corpus.of(corpus), model.tokenizer)).train,
        )
    elif model.run_folder and is_task_run(model.run_folder):
        count = max(1, (tokens or DEFAULT_INDEX_TOKENS) // length)
        rows, _ = yield from problem_rows(model.run_folder / TRAINED_ON, model.tokenizer, model.end_ids, count)
        return Problems(rows[:, :length], int(rows[0, -1]))
    elif model.run_folder:
        name, ids = "the run's corpus", Split.open(model.run_folder).train
    else:
        return Samples(model, length, tokens and max(1, tokens // length))
    most = tokens or DEFAULT_INDEX_TOKENS
    if (length := min(length, len(ids), most)) < 2:
        raise WorkbenchError("There is too little text to index.")
    return Passages(name, ids, length, min(len(ids), most, _MOST_IDS) // length)
