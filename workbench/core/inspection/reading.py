"""A prompt as a model reads it. Every view draws on one pass, and a longer prompt reuses it."""

import operator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.inspection.views import Prediction
from workbench.core.model.cache import KVCache
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import write_tensors
from workbench.core.model.transformer import Attention, Transformer, attention_scores
from workbench.core.sampling.decoding import likeliest
from workbench.core.text.prompts import Prompt

MAX_TOKENS = 1024  # patterns grow with the square of this
_KEPT_SITES = ("attn.q", "attn.k", "attn.v", "attn.z", "mlp.post", "resid_post")
_QUERY_BLOCK = 128


@dataclass(frozen=True)
class Reading:
    """Patterns are not kept, as they can take gigabytes: they are made from queries and keys when asked for."""

    ids: list[int]
    labels: list[str]
    dropped: int
    sites: dict[str, Tensor]  # without the batch axis, so positions are always the axis before the last
    last_logits: Tensor
    network: Transformer

    def at(self, layer: int, site: str) -> Tensor:
        return self.sites[f"blocks.{layer}.{site}"]

    @cached_property
    def layers(self) -> range:
        return range(len(self.sites) // len(_KEPT_SITES))

    def place(self, token: int) -> int:
        if not -len(self.ids) <= token < len(self.ids):
            raise WorkbenchError(f"There is no token {token}: the prompt has {len(self.ids)}, counted from 0.")
        return token % len(self.ids)

    def of_head(self, layer: int, site: str, head: int | None) -> Tensor:
        """[heads, T, head_width], or [1, T, head_width] for one head, which may share its keys and values."""
        values = self.at(layer, site)
        return values if head is None else values[head * len(values) // len(self.at(layer, "attn.q"))][None]

    def patterns(self, layer: int, head: int | None = None) -> Tensor:
        """[heads or 1, T, T]. A block of queries at a time stays in cache, and skips the masked half."""
        q, k = (self.of_head(layer, site, head) for site in ("attn.q", "attn.k"))

        def rows(first: int, end: int) -> Tensor:
            bias = self.network.score_bias(layer, end - first, end)
            bias = bias if bias is None or head is None else bias[head]
            attention = self.network.get_submodule(f"blocks.{layer}.attn")
            assert isinstance(attention, Attention)
            return attention.shares(attention_scores(q[:, first:end], k[:, :end], bias=bias), q[:, first:end], head)[0]

        if len(self.ids) <= 2 * _QUERY_BLOCK:
            return rows(0, len(self.ids))
        patterns = torch.zeros(len(q), len(self.ids), len(self.ids), device=q.device)
        for first in range(0, len(self.ids), _QUERY_BLOCK):
            end = min(first + _QUERY_BLOCK, len(self.ids))
            patterns[:, first:end, :end] = rows(first, end)
        return patterns


@dataclass
class _Slot:
    """A reading that may be under way. Whichever job wants it takes it further, so none is made twice."""

    ids: list[int]
    job: Job[Reading]
    latest: Reading | None  # once `done`, of this prompt; until then, of an earlier one
    done: bool = False


def read(model: Model, prompt: Prompt) -> Job[Reading]:
    slots: dict[object, _Slot] = model.derived.setdefault("readings", {})
    state = model.edits, model.interventions
    ids, slot = model.encode(prompt), slots.pop(state, None)
    if slot is None or slot.ids != ids:
        earlier = slot.latest if slot else None
        slot = _Slot(ids, _read(model, ids, earlier), earlier)
    slots[state] = slot
    for old in list(slots)[:-2]:  # two are kept: with and without a change
        del slots[old]
    while not slot.done:
        try:
            event = next(slot.job)
        except StopIteration as stop:
            slot.latest, slot.done = stop.value, True
        except BaseException:
            slot.job = _read(model, ids, slot.latest)  # whoever asks next meets the failure for themselves
            raise
        else:
            yield event
    assert slot.latest
    return slot.latest


def read_on(model: Model, reading: Reading, token: int, more: list[int]) -> Job[tuple[Reading, int]]:
    """The reading as it would be if these ids followed that token, and the place of the last. It is not kept."""
    if not more:
        return reading, token
    longer = yield from _read(model, reading.ids[: token + 1] + more, reading)
    return longer, len(longer.ids) - 1


def _read(model: Model, whole: list[int], earlier: Reading | None) -> Job[Reading]:
    network = model.network
    ids, layers = whole[-min(network.config.context, MAX_TOKENS) :], range(network.config.layers)
    same = map(operator.eq, earlier.ids if earlier else (), ids[:-1])
    known = sum(takewhile(bool, same))
    sites: dict[str, Tensor] = {}

    def keep(name: str, value: Tensor) -> None:
        sites[name] = torch.cat([earlier.sites[name][..., :known, :], value[0]], -2) if earlier and known else value[0]

    names = ["embed", *(f"blocks.{layer}.{site}" for layer in layers for site in _KEPT_SITES)]
    cache = KVCache(len(ids)) if known else None
    if earlier and cache:
        for layer in layers:
            cache.write(layer, *(earlier.at(layer, site)[None, :, :known] for site in ("attn.k", "attn.v")))
        cache.length = known
    call = model.call(hooks={name: partial(keep, name) for name in names}, cache=cache)
    residual = network.embed(model.tensor([ids[known:]]), call)
    for layer in layers:
        yield Progress("Reading the prompt", layer, len(layers))
        residual = network.run(residual, call, layer, layer + 1)
    labels = list(map(model.tokenizer.label, ids))
    return Reading(ids, labels, len(whole) - len(ids), sites, network.unembed(residual[0, -1]), network)


def predict(model: Model, prompt: Prompt) -> Job[Prediction]:
    reading = yield from read(model, prompt)
    return Prediction(reading.ids, reading.labels, reading.dropped, likeliest(model, reading.last_logits.softmax(-1)))


def inspect(
    model: Model, prompt: Prompt, out: str | Path | None = None, last_only: bool = False
) -> Job[dict[str, Tensor]]:
    """`ids` [T], `logits` [T or 1, V], `blocks.N.attn.pattern` [H, T, T] and `blocks.N.mlp.post` [T, F]."""
    reading = yield from read(model, prompt)
    if reading.dropped:
        count = len(reading.ids)
        raise WorkbenchError(f"The prompt has {count + reading.dropped:,} tokens, and {count:,} can be inspected.")
    final = reading.at(reading.layers[-1], "resid_post")
    logits = reading.last_logits[None].clone() if last_only else model.network.unembed(final)
    tensors = {"ids": torch.tensor(reading.ids), "logits": logits.cpu()}
    for layer in reading.layers:
        yield Progress("Gathering patterns", layer, len(reading.layers))
        tensors[f"blocks.{layer}.attn.pattern"] = reading.patterns(layer).cpu()
        tensors[f"blocks.{layer}.mlp.post"] = reading.at(layer, "mlp.post").to("cpu", torch.float32, copy=True)
    if out:
        write_tensors(Path(out), tensors)
    return tensors
