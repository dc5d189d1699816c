"""Labelled vectors, from a model's token table or from word2vec."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench import WorkbenchError, text
from workbench.plugins import Job, Progress

KINDS = ("skip-gram", "cbow")
_MOST_WORDS, _WORDS_SEEN, _NEAREST = 5_000_000, 1_500_000, 15


@dataclass(frozen=True)
class Space:
    labels: list[str]
    vectors: np.ndarray  # [n, width]
    find: Callable[[str], int]

    @cached_property
    def directions(self) -> np.ndarray:
        """Centred, since all of a model's tokens share one large direction, and of length 1."""
        centred = self.vectors - self.vectors.mean(0)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)

    @cached_property
    def plane(self) -> np.ndarray:
        """[n, 2]: the first two principal components."""
        _, axes = np.linalg.eigh(self.directions.T @ self.directions)
        return self.directions @ axes[:, :-3:-1]

    def terms(self, query: str) -> list[tuple[int, int]]:
        """The sign and place of each word of "a - b + c"."""
        parts = ["+", *re.split(r"\s+([+-])\s+", query.strip())]
        return [(1 if sign == "+" else -1, self.find(word)) for sign, word in zip(parts[::2], parts[1::2], strict=True)]

    def example(self) -> str:
        """Queries that it can answer: a small vocabulary has no kings."""
        with suppress(WorkbenchError):
            self.terms("Paris + king - man + woman")
            return "Paris, or king - man + woman"
        words = [each.lstrip("·") for each in self.labels if each.lstrip("·").isalnum()][-3:]
        return "{2}, or {2} - {1} + {0}".format(*words) if len(words) == 3 else "A token"

    def nearest(self, query: str) -> list[tuple[int, float]]:
        """Places and cosines, without the query's own words."""
        terms = self.terms(query)
        wanted = np.sum([sign * self.directions[place] for sign, place in terms], axis=0)
        cosines, own = self.directions @ wanted / (np.linalg.norm(wanted) or 1), {place for _, place in terms}
        order = [place for place in np.argsort(-cosines)[: _NEAREST + len(own)].tolist() if place not in own]
        return [(place, float(cosines[place])) for place in order[:_NEAREST]]


def model_space(model: Any) -> Space:
    tokenizer = model.tokenizer
    labels = list(map(tokenizer.label, range(tokenizer.vocab_size)))
    places = {label: place for place, label in enumerate(labels)}

    def find(word: str) -> int:
        found = places.get(f"·{word}", places.get(word))
        if found is None:
            raise WorkbenchError(f"{word!r} is not one token of {model.name}.")
        return found

    return Space(labels, model.network.token_table[: len(labels)].float().cpu().numpy(), find)


def word2vec_space(corpus: Any, kind: str) -> Job[Space]:
    if kind not in KINDS:
        raise WorkbenchError(f"word2vec is {' or '.join(KINDS)}, not {kind!r}.")
    from .word2vec import learn_vectors

    lines: list[list[str]] = []
    counts = Counter[str]()
    for _, block in text.blocks(corpus):
        yield Progress("Reading the corpus")
        lines += (found := [re.findall(r"\w+", line) for line in block.casefold().splitlines()])
        counts.update(word for line in found for word in line)
        if counts.total() > _MOST_WORDS:
            break
    places = {word: place for place, (word, count) in enumerate(counts.most_common()) if count >= 3}
    if len(places) < 3:
        raise WorkbenchError("The corpus is too small: fewer than three words occur three times.")
    ids, numbers = np.array([(places[word], n) for n, line in enumerate(lines) for word in line if word in places]).T
    epochs = min(20, max(2, _WORDS_SEEN // counts.total()))
    vectors = yield from learn_vectors(ids, numbers, kind == KINDS[0], epochs)

    def find(word: str) -> int:
        if (folded := word.casefold().lstrip("·")) not in places:
            raise WorkbenchError(f"{word!r} occurs fewer than three times in the corpus.")
        return places[folded]

    return Space(list(places), vectors, find)
