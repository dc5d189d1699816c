"""How likely continuations are. Texts are packed without padding, and what they share is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix

import torch

from workbench.core.events import Job, Progress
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


def likelihoods(model: Model, pairs: Sequence[Pair], label: str = "Scoring") -> Job[list[Likelihood]]:
    """One for each pair, in order. Yields Scored as it goes. Put pairs that start alike next to each other."""
    network = model.packed.network
    trunk = list(commonprefix([prompt[:-1] for prompt, _ in pairs]))  # noqa: RUF071  (these are ids, not paths)
    trunk, past = trunk if len(trunk) >= _LONG_TRUNK and len(pairs) > 1 else [], Past()
    if trunk:
        network(model.tensor([trunk]), model.call(cache=past), slice(0))
    results: list[Likelihood] = []
    for forest, places in _packs(pairs, len(trunk), _PACK_TOKENS.get(network.device.type, _GPU_PACK_TOKENS)):
        yield Progress(label, len(results), len(pairs))
        answers = [answer for _, answer in pairs[len(results) : len(results) + len(places)]]
        nodes, rows = model.tensor([node for each in places for node in each]).unique(return_inverse=True)
        call = model.call(cache=past.reader() if trunk else None, **forest.layout(network.device, trunk=len(trunk)))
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


def _packs(pairs: Sequence[Pair], trunk: int, size: int) -> Iterator[tuple[Forest, list[list[int]]]]:
    """Each with the nodes that predict each pair's continuation. The answers to one prompt stay together."""
    forest, places, last = Forest(), [], None  # type: ignore[var-annotated]
    for prompt, answer in pairs:
        if len(forest) >= size * (1 if prompt != last else 4):
            yield forest, places
            forest, places = Forest(), []
        places.append(forest.add(prompt[trunk:] + answer[:-1])[len(prompt) - 1 - trunk :][: len(answer)])
        last = prompt
    if places:
        yield forest, places
