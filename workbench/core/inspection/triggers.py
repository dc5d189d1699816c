"""The trigger index: for every neuron, the places in a text where it fires most, and how often it fires how much."""

import hashlib
import time
from collections.abc import Iterable
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import ROW_TOKENS, reference_text
from workbench.core.inspection.views import Indexed, Trigger
from workbench.core.model.measured import cache_path, read_cached
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit
from workbench.core.model.tensor_files import write_tensors
from workbench.core.settings import DEFAULT_INDEX_TOKENS
from workbench.core.text.corpus import Corpus
from workbench.core.text.token_store import Split, Stored, encode_corpus
from workbench.core.text.tokenizer import visible

TOP = 10
_BATCH_TOKENS = 1024
_REPORT_SECONDS = 2.0
_BEFORE, _AFTER = 12, 3
# A float's exponent and first mantissa bit number its half-octave: 1/16, 3/32, 1/8, 3/16... Bin 0 is all below.
_SIDE_BINS, _SHIFT = 32, 22
_FIRST_CODE = int(np.float32(1 / 16).view(np.int32)) >> _SHIFT
_EDGES = np.append(0, ((np.arange(_SIDE_BINS, dtype=np.int32) + _FIRST_CODE) << _SHIFT).view(np.float32))


class TriggerIndex:
    """Of a text read in rows laid end to end. A row's first token is left out: with no context, it misleads."""

    def __init__(self, model: Model, ids: Stored, row_tokens: int, rows_apart: bool = False) -> None:
        """With `rows_apart`, each row is a text of its own."""
        self._rows_apart, self._ends = rows_apart, {*model.end_ids, *model.tokenizer.end_ids}
        config, device = model.network.config, model.network.device
        self.ids, self.row_tokens, self._tokenizer = ids, row_tokens, model.tokenizer
        shape = config.layers, config.mlp_width
        self.values = torch.full((*shape, TOP), -torch.inf, device=device)
        self.places = torch.zeros(*shape, TOP, dtype=torch.long, device=device)
        self.counts = torch.zeros(*shape, 2 * _SIDE_BINS + 1, dtype=torch.int32, device=device)
        self.active = torch.zeros(config.layers, dtype=torch.long, device=device)
        self._bin_starts = torch.arange(shape[1], dtype=torch.int32, device=device) * self.counts.shape[-1] + _SIDE_BINS

    @property
    def state(self) -> dict[str, Tensor]:
        return {"values": self.values, "places": self.places, "counts": self.counts, "active": self.active}

    @property
    def tokens(self) -> int:
        return int(self.counts[-1, 0].sum())

    def add(self, layer: int, first_row: int, post: Tensor) -> None:
        coefficients = post[:, 1:].flatten(0, 1).float()  # [n, F]
        changed = (coefficients.amax(0) > self.values[layer, :, -1]).nonzero()[:, 0]  # soon a small share
        values, at = coefficients.T[changed].topk(min(TOP, len(coefficients)))
        places = first_row * self.row_tokens + at + at // (self.row_tokens - 1) + 1
        self.values[layer, changed], order = torch.cat([self.values[layer, changed], values], 1).topk(TOP)
        self.places[layer, changed] = torch.cat([self.places[layer, changed], places], 1).gather(1, order)

        signs = coefficients.sign().int()
        self.active[layer] += (signs.count_nonzero() + signs.sum(dtype=torch.int32)) // 2
        bins = coefficients.abs().view(torch.int32).bitwise_right_shift_(_SHIFT).sub_(_FIRST_CODE - 1)
        bins.clamp_(0, _SIDE_BINS).mul_(signs).add_(self._bin_starts)
        self.counts[layer] += bins.flatten().bincount(minlength=self.counts[layer].numel()).view_as(self.counts[layer])

    def triggers(self, neuron: Unit) -> list[Trigger]:
        at = neuron.layer, neuron.index
        pairs = zip(self.values[at].tolist(), self.places[at].tolist(), strict=True)
        return [self._trigger(value, place) for value, place in pairs if value > 0]

    def _trigger(self, value: float, place: int) -> Trigger:
        """Its context stops where its own text does."""

        def text(ids: Iterable[int]) -> str:
            return self._tokenizer.decode(list(ids)).replace("\n", "↵")

        def within_text(ids: Stored) -> list[int]:
            return list(takewhile(lambda token: token not in self._ends, ids.tolist()))

        column, token = place % self.row_tokens, int(self.ids[place])
        ahead = 0 if token in self._ends else min(_AFTER, self.row_tokens - 1 - column) if self._rows_apart else _AFTER
        before = within_text(self.ids[place - min(_BEFORE, column) : place][::-1])[::-1]
        after = within_text(self.ids[place + 1 : place + 1 + ahead])
        return Trigger(value, text(before), visible(text([token])), text(after))

    def has_next(self, places: np.ndarray) -> np.ndarray:
        """Whether the token after each place belongs to the same text."""
        goes_on: np.ndarray = (places + 1 < len(self.ids)) & ~(self._rows_apart & ((places + 1) % self.row_tokens == 0))
        return goes_on

    def histogram(self, neuron: Unit) -> list[tuple[float, int]]:
        counts = self.counts[neuron.layer, neuron.index].cpu().numpy()
        used, edges = np.flatnonzero(counts), np.append(-_EDGES[:0:-1], _EDGES)
        return [(float(edges[n]), int(counts[n])) for n in (range(used[0], used[-1] + 1) if len(used) else ())]


INDEX = Shelf[TriggerIndex]()


def index_triggers(
    model: Model, corpus: Corpus | str | Path | None = None, tokens: int = DEFAULT_INDEX_TOKENS
) -> Job[TriggerIndex]:
    """Index the base weights on the first `tokens` of a corpus: by default the run's own, or the model's samples.

    The model's neuron pages use the index from the start. Yields Indexed as it grows.
    """
    model, length = model.base, min(ROW_TOKENS, model.network.config.context)
    if corpus is not None:
        ids = (yield from encode_corpus(Corpus.of(corpus), model.tokenizer)).train
    else:
        ids = (
            Split.open(model.run_folder).train
            if model.run_folder
            else (yield from reference_text(model)).numpy().ravel()
        )
    length = min(length, len(ids), tokens)
    if length < 2:
        raise WorkbenchError("There is too little text to index.")
    rows = min(len(ids), tokens) // length
    index = model.memo.put(INDEX, TriggerIndex(model, ids, length, rows_apart=corpus is None and not model.run_folder))
    digest = hashlib.sha256(ids[: rows * length].data).hexdigest()[:16]
    path = None if model.in_training else cache_path(model, f"triggers-{length}-{digest}")
    if stored := read_cached(path):
        for name, tensor in stored.items():
            index.state[name].copy_(tensor)
        return index

    network, batch_rows, report_at = model.network, max(1, _BATCH_TOKENS // length), 0.0
    for first in range(0, rows, batch_rows):
        batch = ids[first * length : min(rows, first + batch_rows) * length].astype(np.int64).reshape(-1, length)
        layers = range(network.config.layers)
        call = model.call(hooks={f"blocks.{n}.mlp.post": partial(index.add, n, first) for n in layers})
        residual = network.embed(model.tensor(batch), call)
        for layer in layers:
            yield Progress("Indexing triggers", first + len(batch) * layer / len(layers), rows)
            residual = network.run(residual, call, layer, layer + 1)
        if time.monotonic() > report_at:
            report_at = time.monotonic() + _REPORT_SECONDS
            yield Indexed(index.tokens)
    if path:
        write_tensors(path, index.state)
    return index
