"""The trigger index: for every neuron or feature, the passages in which it fires most, and a sample of the rest."""

import time
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from workbench.core.events import Job, Progress, relabel
from workbench.core.inspection.passages import Passages, passages_of
from workbench.core.inspection.views import Indexed
from workbench.core.model.abilities import Ability
from workbench.core.model.measured import cache_path, read_cached
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit
from workbench.core.model.tensor_files import write_tensors
from workbench.core.text.corpus import Corpus

KEPT = 32  # passages for each unit: so many of the strongest, and as many in the sample
_BATCH_TOKENS = 512  # with more, the allocator hands each large tensor back to the system, which costs a fifth
_MERGED = 8  # batches that join the index at once, after the first few
_REPORT_SECONDS, _LONGEST_REPORT, _SAVE_SECONDS = 1.0, 15.0, 30.0
_SHORT_TEXT, _COUNTED = 16_384, 32  # of a text with more tokens, histograms take one batch in so many
_COLUMN_BITS = 63  # a passage has at most 64 tokens
# A float's exponent and first mantissa bit number its half-octave: 1/16, 3/32, 1/8, 3/16... Bin 0 is all below.
_SIDE_BINS, _SHIFT = 32, 22
_FIRST_CODE = int(np.float32(1 / 16).view(np.int32)) >> _SHIFT
_EDGES = np.append([0.0], ((np.arange(_SIDE_BINS, dtype=np.int32) + _FIRST_CODE) << _SHIFT).view(np.float32))


def _peaks(coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """Each unit's largest in each passage, and its column, for [passages, T, units]. Only a positive one is right.

    The column rides in a float's lowest bits, as a maximum is ten times as quick to find without its index.
    """
    columns = torch.arange(coefficients.shape[1], dtype=torch.int32, device=coefficients.device)[:, None]
    best = (
        coefficients.to(torch.float32, copy=True)
        .view(torch.int32)
        .bitwise_and_(~_COLUMN_BITS)
        .bitwise_or_(columns)
        .amax(1)
    )
    return (best & ~_COLUMN_BITS).view(torch.float32), best & _COLUMN_BITS


def _histograms(coefficients: Tensor) -> Tensor:
    """[units, bins] for [n, units]."""
    units, bins = coefficients.shape[1], 2 * _SIDE_BINS + 1
    bits = coefficients.to(torch.float32, copy=True).view(torch.int32)
    negative = bits >> 31  # all ones, or none
    codes = bits.bitwise_and_(2**31 - 1).bitwise_right_shift_(_SHIFT).sub_(_FIRST_CODE - 1).clamp_(0, _SIDE_BINS)
    starts = torch.arange(units, dtype=torch.int32, device=codes.device) * bins + _SIDE_BINS
    codes.bitwise_xor_(negative).sub_(negative).add_(starts)
    return codes.flatten().bincount(minlength=units * bins).view(units, bins).int()


def _merge(kept: Sequence[Tensor], new: Sequence[Tensor]) -> None:
    """Keep the best by the first of these, [units, KEPT] and [passages, units]. The others go along."""
    changed = (new[0].amax(0) > kept[0][:, -1]).nonzero()[:, 0]  # soon a small share
    joined = [torch.cat([old[changed], more.T[changed]], 1) for old, more in zip(kept, new, strict=True)]
    order = joined[0].topk(KEPT).indices
    for old, both in zip(kept, joined, strict=True):
        old[changed] = both.gather(1, order)


class TriggerIndex:
    """Of some sites' units. A passage's first token is left out: with no context, it misleads.

    The sample is a priority sample (Duffield et al. 2007) by each passage's squared peak, which is its activity.
    """

    def __init__(self, text: Passages, sites: list[str], size: int, device: torch.device, path: Path | None) -> None:
        self.text, self.sites, self._path = text, sites, path
        shape = len(sites), size, KEPT
        self.values, self.priorities, self.sample_values = (torch.zeros(shape, device=device) for _ in range(3))
        self.places, self.sample_places = (torch.zeros(shape, dtype=torch.int32, device=device) for _ in range(2))
        self.counts = torch.zeros(len(sites), size, 2 * _SIDE_BINS + 1, dtype=torch.int32, device=device)
        self.active = torch.zeros(len(sites), dtype=torch.long, device=device)  # coefficients above 0, where counted
        self.read = self._saved = 0  # passages
        self._token_counts = (0, np.zeros(0, np.int64))

    @property
    def _state(self) -> dict[str, Tensor]:
        return {name: x for name, x in vars(self).items() if isinstance(x, Tensor)}

    def _mark(self, read: int) -> list[int]:
        return [read, zlib.crc32(self.text.rows(0, read).tobytes())]

    def restore(self) -> None:
        stored = read_cached(self._path)
        mark = stored.pop("mark", torch.zeros(0)).tolist()
        fits = {name: x.shape for name, x in stored.items()} == {name: x.shape for name, x in self._state.items()}
        if fits and len(mark) == 2 and mark == self._mark(int(mark[0])):
            for name, tensor in stored.items():
                self._state[name].copy_(tensor)
            self.read = self._saved = mark[0]

    def save(self) -> None:
        if self._path and self.read > self._saved:
            write_tensors(self._path, self._state | {"mark": torch.tensor(self._mark(self.read))})
            self._saved = self.read

    @property
    def tokens(self) -> int:
        return self.text.tokens(self.read)

    @property
    def counted_tokens(self) -> int:
        return int(self.counts[0, 0].sum())

    @property
    def token_counts(self) -> np.ndarray:
        """How often each id occurs in what has been read."""
        if self._token_counts[0] != self.read:
            self._token_counts = self.read, np.bincount(self.text.without_filling(self.text.rows(0, self.read)))
        return self._token_counts[1]

    def digested(self, batch: int, ids: Tensor, coefficients: Tensor) -> list[Tensor]:
        """What `add` needs of one site's [passages, T, units], for ids [passages, T]."""
        coefficients, is_text = coefficients[:, 1:], None
        if self.text.filling is not None:
            is_text = ids[:, 1:] != self.text.filling
            coefficients = coefficients * is_text[..., None]
        if batch % _COUNTED and len(self.text.order) * self.text.length > _SHORT_TEXT:
            return list(_peaks(coefficients))
        counted = coefficients.flatten(0, 1) if is_text is None else coefficients[is_text]
        return [*_peaks(coefficients), _histograms(counted), (counted > 0).count_nonzero()]

    def add(self, found: Sequence[Sequence[list[Tensor]]]) -> None:
        """The next few batches, for all sites at once, so that a pause never leaves the index half changed."""
        stop = self.read + sum(len(batch[0]) for batch in found[0])
        starts = torch.from_numpy(self.text.order[self.read : stop] * self.text.length + 1).to(self.places)[:, None]
        chances = 1 - torch.rand(len(starts), self.values.shape[1], generator=torch.Generator().manual_seed(self.read))
        for n, batches in enumerate(found):
            peaks, columns = (torch.cat([batch[part] for batch in batches]) for part in range(2))
            _merge((self.values[n], self.places[n]), (peaks, starts + columns))
            sample = self.priorities[n], self.sample_values[n], self.sample_places[n]
            _merge(sample, (peaks.relu().square() / chances.to(peaks.device), peaks, starts + columns))
            for _, _, counts, active in (batch for batch in batches if len(batch) > 2):
                self.counts[n] += counts
                self.active[n] += active
        self.read = stop

    def _at(self, unit: Unit) -> tuple[int, int]:
        return self.sites.index(unit.site), unit.index

    def strongest(self, unit: Unit) -> list[tuple[float, int]]:
        """(coefficient, place in the text), at most one for each passage."""
        pairs = zip(self.values[self._at(unit)].tolist(), self.places[self._at(unit)].tolist(), strict=True)
        return [pair for pair in pairs if pair[0] > 0]

    def sample(self, unit: Unit) -> list[tuple[float, int, float]]:
        """(coefficient, place, the activity that it stands for)"""
        priorities, values, places = (
            each[self._at(unit)].tolist() for each in (self.priorities, self.sample_values, self.sample_places)
        )
        return [(x, place, max(x * x, priorities[-1])) for x, place in zip(values[:-1], places, strict=False) if x > 0]

    def histogram(self, unit: Unit) -> list[tuple[float, int]]:
        counts = self.counts[self._at(unit)].cpu().numpy()
        used, edges = np.flatnonzero(counts), np.append(-_EDGES[:0:-1], _EDGES)
        return [(float(edges[n]), int(counts[n])) for n in (range(used[0], used[-1] + 1) if len(used) else ())]


_INDEXES = Shelf[TriggerIndex](16)
_NEURONS = "neurons"


def index_of(model: Model, unit: Unit | None = None) -> TriggerIndex | None:
    """The neurons' index or, for a feature, its dictionary's."""
    return model.memo.get(
        _INDEXES, model.dictionary(unit.layer).digest if unit and unit.kind == "feature" else _NEURONS
    )


def _index(model: Model, text: Passages, name: str, sites: list[str], size: int) -> TriggerIndex:
    index = model.memo.get(_INDEXES, name)
    # Samples that were cleared from the cache have the same key, and are yet to be made again.
    if (
        index
        and index.text.key == text.key
        and np.array_equal(index.text.rows(0, index.read), text.rows(0, index.read))
    ):
        index.text = text
        return index
    path = None if model.in_training else cache_path(model, f"triggers-{name}-{text.key}")
    index = TriggerIndex(text, sites, size, model.network.device, path)
    index.restore()
    return model.memo.put(_INDEXES, index, name)


def _read(
    model: Model, text: Passages, indexes: Sequence[TriggerIndex], first: int, stop: int, batch: int
) -> Job[None]:
    network, found = model.network, defaultdict[str, list[list[Tensor]]](list)

    def digest(index: TriggerIndex, site: str, coefficients: Tensor) -> None:
        found[site].append(index.digested(first // batch + len(found[site]), ids, coefficients))

    call = model.call(hooks={site: partial(digest, index, site) for index in indexes for site in index.sites})
    for start in range(first, stop, batch):
        ids = model.tensor(text.rows(start, min(stop, start + batch)))
        residual = network.embed(ids, call)
        for layer in range(1 + max(int(site.split(".")[1]) for site in call.hooks)):
            yield Progress("Indexing triggers", start, len(text.order))
            residual = network.run(residual, call, layer, layer + 1)
    for index in indexes:
        if index.read == first:  # unless another job has got there first
            index.text = text
            index.add([found[site] for site in index.sites])


def index_triggers(
    model: Model, corpus: Corpus | str | Path | None = None, tokens: int | None = None, neurons: bool = True
) -> Job[TriggerIndex]:
    """Index the base weights' neurons and the model's features. It goes on from where it last stopped.

    Pages use the indexes from the start. Yields Indexed as they grow, and returns the first.
    """
    model, config = model.base, model.network.config
    if not model.dictionaries:
        model.network.require("An index of neurons", Ability.NEURONS)
    neurons = (neurons or not model.dictionaries) and model.network.can(Ability.NEURONS)
    text = yield from passages_of(model, corpus, tokens)
    sites = [Unit("neuron", layer, 0).site for layer in range(config.layers)]
    indexes = [_index(model, text, _NEURONS, sites, config.mlp_width)] if neurons else []
    indexes += [_index(model, text, each.digest, [each.sites[0]], each.size) for each in model.dictionaries]
    batch, reported, saved, pause = max(1, _BATCH_TOKENS // text.length), 0.0, time.monotonic(), _REPORT_SECONDS
    try:
        while (first := min(each.read for each in indexes)) < len(text.order):
            if time.monotonic() > reported + pause and first:
                reported, pause = time.monotonic(), min(_LONGEST_REPORT, 1.3 * pause)
                yield Indexed(text.tokens(first))
            ready = yield from relabel(text.have(first + 1), "Indexing triggers")
            stop = min(
                first + batch * (1 if first < 16 * batch else _MERGED),
                ready,
                *(each.read for each in indexes if each.read > first),
            )
            # Passages are only chosen here. What a page shows of them is measured exactly.
            yield from _read(model.rough, text, [each for each in indexes if each.read == first], first, stop, batch)
            if time.monotonic() > saved + _SAVE_SECONDS:
                saved = time.monotonic()
                for each in indexes:
                    each.save()
    finally:
        for each in indexes:
            each.save()
    return indexes[0]
