"""A site's activations on a corpus, streamed through a buffer of fixed size."""

import time
from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.core.events import Job, Progress
from workbench.core.features.texts import Text, read_at
from workbench.core.model.dictionary import as_vectors, scaled
from workbench.core.model.model import Model
from workbench.core.training.recipe import Recipe

FIRST_READS = 16  # before the first step. They also give the mean and scale.


def read_sites(model: Model, rows: Tensor, reads: str, writes: str, scaling: str) -> list[Tensor]:
    """The inputs [n, size] and, for a transcoder, the targets. Each row's first token is left out."""
    seen: dict[str, Tensor] = {}
    call = model.call(hooks={site: partial(seen.__setitem__, site) for site in (reads, writes)})
    layer, is_input = int(writes.split(".")[1]), writes.endswith("resid_pre")
    x = model.network.embed(model.tensor(rows), call)
    if layers := layer + (not is_input):
        x = model.network.run(x, call, 0, layers)
    x, y = (as_vectors(seen.get(site, x))[:, 1:].flatten(0, 1) for site in (reads, writes))
    return [scaled(x, scaling)[0], *[y] * (reads != writes)]


class Activations:
    """What the buffer holds depends on the step alone, so a resumed run needs no state for it.

    A read is one batch of text. There is one for each step until the buffer is full. If the corpus has more, one
    every few steps then takes the place of the oldest.
    """

    def __init__(self, model: Model, text: Text, recipe: Recipe, dtype: torch.dtype) -> None:
        assert recipe.features
        self._model, self.text, self._recipe, self._dtype, about = model, text, recipe, dtype, recipe.features
        self._sites = about["reads"], about["writes"], about["scaling"]
        self.capacity, self.refresh = about["buffer_reads"], about["refresh"]
        self.reads, self.seconds = 0, list[float]()
        self._buffers: list[Tensor] = []  # [capacity, tokens, size], of inputs and perhaps of targets
        self.means: list[Tensor] = []
        self.scales: list[Tensor] = []

    def reads_by(self, step: int) -> int:
        reads = FIRST_READS + step
        later = (reads - self.capacity) // self.refresh if self.refresh else 0
        return reads if reads <= self.capacity else self.capacity + later

    def _read(self, number: int) -> list[Tensor]:
        began = time.perf_counter()
        rows, kept = read_at(self.text, self._recipe, number)
        found = [each[kept] for each in read_sites(self._model, rows, *self._sites)]
        self.seconds = [*self.seconds[-50:], time.perf_counter() - began]
        return found

    def _keep(self, found: list[Tensor]) -> None:
        for buffer, x, mean, scale in zip(self._buffers, found, self.means, self.scales, strict=True):
            buffer[self.reads % self.capacity] = (x - mean) / scale
        self.reads += 1

    def fill(self, step: int) -> Job[None]:
        first, wanted = list[list[Tensor]](), self.reads_by(step)
        for number in range(min(FIRST_READS, self.capacity)):
            yield Progress("Reading activations", number, min(wanted, self.capacity))
            first.append(self._read(number))
        for x in map(torch.cat, zip(*first, strict=True)):
            self.means.append(x.mean(0))
            self.scales.append((x - self.means[-1]).square().mean().sqrt().clamp(min=1e-12))
            self._buffers.append(x.new_empty(self.capacity, len(x) // len(first), x.shape[1], dtype=self._dtype))
        self.reads = start = max(0, wanted - self.capacity)
        while self.reads < wanted:
            yield Progress("Reading activations", self.reads - start, wanted - start)
            self._keep(first[self.reads] if self.reads < len(first) else self._read(self.reads))

    def draw(self, step: int, count: int) -> tuple[Tensor, Tensor]:
        """Inputs and targets [count, size], with mean 0 and variance 1 over all their channels."""
        while self.reads < self.reads_by(step):
            self._keep(self._read(self.reads))
        held = min(self.reads, self.capacity) * self._buffers[0].shape[1]
        chosen = self._model.tensor(np.random.default_rng([self._recipe.seed, step]).integers(held, size=count))
        drawn = [each.flatten(0, 1).index_select(0, chosen) for each in self._buffers]
        return drawn[0], drawn[-1]
