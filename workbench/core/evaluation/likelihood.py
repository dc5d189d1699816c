"""How likely continuations are. Texts are packed without padding, and what they share is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from os.path import commonprefix

import torch

from workbench.core.events import Job, Progress
from workbench.core.model.abilities import Ability
from workbench.core.model.cache import Past
from workbench.core.model.forest import Forest
from workbench.core.model.model import Model

Pair = tuple[list[int], list[int]]  # a prompt and its continuation
_PACK_TOKENS = {"cpu": 384}  # attention grows with the square of a pack
_GPU_PACK_TOKENS = 2048
_LONG_TRUNK = 24  # a shorter shared start is not worth a pass of its own
_HEAD_ROWS = 128


@dataclass(frozen=True)
class Likelihood:
    log_probability: float  # of the whole continuation
    tokens: list[int]  # the continuation
    likeliest: list[int]  # at each of its places

    @property
    def is_greedy(self) -> bool:
        return self.likeliest == self.tokens

    @property
    def per_token(self) -> float:
        return self.log_probability / len(self.tokens)


@dataclass(frozen=True)
class Scored:
    """The likelihoods that follow those reported so far."""

    likelihoods: list[Likelihood]


def likelihoods(
    model: Model, pairs: Sequence[Pair], label: str = "Scoring", sharing: Sequence[Pair] = ()
) -> Job[list[Likelihood]]:
    """One for each pair, in order. Yields Scored as it goes. Put pairs that start alike next to each other.

    The start that all pairs have in common, or all of those in `sharing`, is read once and cached.
    """
    model.network.require("Scoring an answer", Ability.CAUSAL)
    network, past = model.packed.network, Past()
    trunk = list(commonprefix([prompt[:-1] for prompt, _ in sharing or pairs]))  # noqa: RUF071  (ids, not paths)
    trunk = trunk if len(trunk) >= _LONG_TRUNK and len(pairs) > 1 else []
    if trunk:
        network(model.tensor([trunk]), model.call(cache=past), slice(0))
    results: list[Likelihood] = []
    for forest, places, cached in _packs(pairs, trunk, _PACK_TOKENS.get(network.device.type, _GPU_PACK_TOKENS)):
        yield Progress(label, len(results), len(pairs))
        answers = [answer for _, answer in pairs[len(results) : len(results) + len(places)]]
        nodes, rows = model.tensor([node for each in places for node in each]).unique(return_inverse=True)
        call = model.call(cache=past.read_only() if cached else None, **forest.layout(network.device, trunk=cached))
        final = network.run(network.embed(model.tensor([forest.ids]), call), call, only=nodes)[0]
        wanted = model.tensor([token for answer in answers for token in answer])
        chances, tops = torch.empty(len(rows), device=rows.device), torch.empty_like(rows)
        for first in range(0, len(final), _HEAD_ROWS):
            logits = network.unembed(final[first : first + _HEAD_ROWS])
            here = ((rows >= first) & (rows < first + _HEAD_ROWS)).nonzero()[:, 0]
            chances[here] = logits.log_softmax(-1)[rows[here] - first, wanted[here]]
            tops[here] = logits.argmax(-1)[rows[here] - first]
        sizes = list(map(len, answers))
        parts = zip(chances.cpu().double().split(sizes), answers, tops.cpu().split(sizes), strict=True)
        scored = [Likelihood(float(chance.sum()), answer, top.tolist()) for chance, answer, top in parts]
        results += scored
        yield Scored(scored)
    return results


def _packs(pairs: Sequence[Pair], trunk: list[int], size: int) -> Iterator[tuple[Forest, list[list[int]], int]]:
    """Each with the nodes that predict each continuation, and how much of the trunk it follows: all or none."""
    for cached, alike in groupby(pairs, lambda pair: len(trunk) * (pair[0][:-1][: len(trunk)] == trunk)):
        forest, places, last = Forest(), list[list[int]](), None
        for prompt, answer in alike:
            if len(forest) >= size * (1 if prompt != last else 4):  # the answers to one prompt stay together
                yield forest, places, cached
                forest, places = Forest(), []
            places.append(forest.add(prompt[cached:] + answer[:-1])[len(prompt) - 1 - cached :][: len(answer)])
            last = prompt
        yield forest, places, cached
