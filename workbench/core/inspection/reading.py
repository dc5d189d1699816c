"""A prompt as a model reads it. Every view draws on one pass, and a longer prompt reuses it."""

from dataclasses import dataclass, replace
from functools import partial
from os.path import commonprefix
from pathlib import Path

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.inspection.views import Prediction
from workbench.core.model.abilities import Ability
from workbench.core.model.cache import KVCache
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.networks import pattern_of
from workbench.core.model.tensor_files import write_tensors
from workbench.core.model.transformer import Transformer
from workbench.core.sampling.decoding import likeliest
from workbench.core.text.prompts import Input, Prompt

MAX_TOKENS = 1024  # patterns grow with the square of this
_KEPT_SITES = ("attn.q", "attn.k", "attn.v", "attn.z", "mlp.post", "resid_post")
_QUERY_BLOCK, _SQUARE = 128, (".scores", ".pattern")


@dataclass(frozen=True)
class Reading:
    """Patterns are not kept, as they can take gigabytes: they are made from queries and keys when asked for."""

    ids: list[int]
    labels: list[str]
    input: Input
    sites: dict[str, Tensor]  # without the batch axis, so positions are always the axis before the last
    last_logits: Tensor
    network: Transformer

    def at(self, layer: int, site: str) -> Tensor:
        return self.sites[f"blocks.{layer}.{site}"]

    @property
    def layers(self) -> range:
        return range(self.network.config.layers)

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
        self.network.require("An attention pattern", Ability.ATTENTION)
        if f"blocks.{layer}.attn.pattern" in self.sites:
            return self.of_head(layer, "attn.pattern", head).clone()
        q, k = (self.of_head(layer, site, head) for site in ("attn.q", "attn.k"))
        if len(self.ids) <= 2 * _QUERY_BLOCK or not self.network.can(Ability.CAUSAL):
            return pattern_of(self.network, layer, q, k, head)
        patterns = torch.zeros(len(q), len(self.ids), len(self.ids), device=q.device)
        for first in range(0, len(self.ids), _QUERY_BLOCK):
            end = min(first + _QUERY_BLOCK, len(self.ids))
            patterns[:, first:end, :end] = pattern_of(self.network, layer, q[:, first:end], k[:, :end], head)
        return patterns


@dataclass
class _Slot:
    """A reading that may be under way. Whichever job wants it takes it further, so none is made twice."""

    given: Input
    job: Job[Reading]
    latest: Reading | None  # once `done`, of this input; until then, the kept one that starts most like it
    done: bool = False


_READINGS = Shelf[_Slot](2 * MAX_TOKENS, lambda slot: max(len(slot.given.ids), MAX_TOKENS // 3))


def token_limit(model: Model) -> int:
    return min(model.network.config.context, MAX_TOKENS)


def _shared_start(earlier: Reading | None, given: Input) -> int:
    if earlier is None or earlier.input.embeddings is not None or given.embeddings is not None:
        return 0
    return len(commonprefix([earlier.ids, given.ids[:-1]]))  # noqa: RUF071  (ids, not paths)


def read(model: Model, prompt: Prompt) -> Job[Reading]:
    given = model.input(prompt, token_limit(model))
    if (slot := model.memo.get(_READINGS, key := (model.changes, given.digest))) is None:
        kept = [each.latest for (changes, _), each in model.memo.items(_READINGS) if changes == model.changes]
        earlier = max(kept, key=lambda each: _shared_start(each, given), default=None)
        slot = model.memo.put(_READINGS, _Slot(given, _read(model, given, earlier), earlier), key)
    while not slot.done:
        try:
            event = next(slot.job)
        except StopIteration as stop:
            slot.latest, slot.done = stop.value, True
        except BaseException:
            slot.job = _read(model, given, slot.latest)  # whoever asks next meets the failure for themselves
            raise
        else:
            yield event
    assert slot.latest
    return slot.latest


def read_on(model: Model, reading: Reading, token: int, more: list[int]) -> Job[tuple[Reading, int]]:
    """The reading as it would be if these ids followed that token, and the place of the last. It is not kept."""
    if not more:
        return reading, token
    given, own = model.input(reading.ids[: token + 1] + more), reading.input.embeddings
    if own is not None:
        given = replace(given, embeddings=torch.cat([own[: token + 1], model.network.token_table[more]]))
    longer = yield from _read(model, model.input(given, token_limit(model)), reading)
    return longer, len(longer.ids) - 1


def _read(model: Model, given: Input, earlier: Reading | None) -> Job[Reading]:
    network, ids, layers = model.network, given.ids, range(model.network.config.layers)
    # Where an intervention changes a pattern, it cannot be made from queries and keys.
    patterns = [x.site.replace("scores", "pattern") for x in model.interventions if x.site.endswith(_SQUARE)]
    known = _shared_start(earlier, given) if network.can(Ability.CUTTABLE_CACHE) and not patterns else 0
    sites: dict[str, Tensor] = {}

    def keep(name: str, value: Tensor) -> None:
        sites[name] = torch.cat([earlier.sites[name][..., :known, :], value[0]], -2) if earlier and known else value[0]

    names = ["embed", *patterns, *(f"blocks.{layer}.{site}" for layer in layers for site in _KEPT_SITES)]
    names += [site for each in model.dictionaries for site in (each.writes, *each.sites)]
    cache = KVCache(len(ids)) if known else None
    if earlier and cache:
        for layer in layers:
            cache.write(layer, *(earlier.at(layer, site)[None, :, :known] for site in ("attn.k", "attn.v")))
        cache.length = known
    call = model.call(hooks={name: partial(keep, name) for name in names}, cache=cache)
    residual = model.embed(given, call, known)
    for layer in layers:
        yield Progress("Reading the prompt", layer, len(layers))
        residual = network.run(residual, call, layer, layer + 1)
    return Reading(ids, given.labels, given, sites, network.unembed(residual[0, -1]), network)


def predict(model: Model, prompt: Prompt) -> Job[Prediction]:
    reading = yield from read(model, prompt)
    candidates = likeliest(model, reading.last_logits.softmax(-1))
    return Prediction(reading.ids, reading.labels, reading.input.dropped, candidates)


def inspect(
    model: Model, prompt: Prompt, out: str | Path | None = None, last_only: bool = False
) -> Job[dict[str, Tensor]]:
    """`ids` [T], `logits` [T or 1, V], `blocks.N.attn.pattern` [H, T, T] and `blocks.N.mlp.post` [T, F]."""
    reading = yield from read(model, prompt)
    if dropped := reading.input.dropped:
        count = len(reading.ids)
        raise WorkbenchError(f"The prompt has {count + dropped:,} tokens, and {count:,} can be inspected.")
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
