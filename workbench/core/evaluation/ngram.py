"""What counting alone achieves: the lines that a network has to beat. No torch here."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.core.evaluation.problems import problem_rows
from workbench.core.events import drain
from workbench.core.text.json_tokenizer import JsonTokenizer, load_json_tokenizer
from workbench.core.text.task_sets import HELD_OUT, TRAINED_ON, is_task_run
from workbench.core.text.token_store import Split, Stored

_TRAIN_TOKENS, _TEST_TOKENS = 2_000_000, 200_000
_TRAIN_PROBLEMS, _TEST_PROBLEMS = 10_000, 2000

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Baselines:
    uniform: float  # nats per token
    trigram: float
    bytes_per_token: float


def _count_in(keys: Counts, counts: Counts, wanted: Counts) -> Counts:
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, counts[places], 0)


def trigram_loss(train: Stored, test: Stored, vocab_size: int, counted: NDArray[np.bool_] | None = None) -> float:
    """With Witten-Bell smoothing: a context defers to a shorter one by how many different tokens followed it.

    The mean is over the tokens of `test` that are `counted`, by default all.
    """
    seen, asked = train.astype(np.int64), test.astype(np.int64)
    probabilities = np.full(len(asked), 1 / vocab_size)
    seen_grams, asked_grams = seen, asked
    for order in range(min(3, len(seen), len(asked))):
        if order:
            seen_grams, asked_grams = (
                seen_grams[:-1] * vocab_size + seen[order:],
                asked_grams[:-1] * vocab_size + asked[order:],
            )
        grams, counts = np.unique(seen_grams, return_counts=True)
        contexts, starts, kinds = np.unique(grams // vocab_size, return_index=True, return_counts=True)
        totals = _count_in(contexts, np.add.reduceat(counts, starts), asked_grams // vocab_size)
        kinds = _count_in(contexts, kinds, asked_grams // vocab_size).clip(1)
        probabilities[order:] = (_count_in(grams, counts, asked_grams) + kinds * probabilities[order:]) / (
            totals + kinds
        )
    return float(-np.log(probabilities if counted is None else probabilities[counted]).mean())


def adaptive_trigram_bits(data: bytes) -> float:
    """The ideal code length under the same smoothing, with byte counts that grow as the text is read."""
    followers: dict[bytes, Counter[int]] = defaultdict(Counter)
    bits = 0.0
    for at, byte in enumerate(data):
        probability = 1 / 256
        for order in range(min(2, at) + 1):
            if counts := followers[data[at - order : at]]:
                probability = (counts[byte] + len(counts) * probability) / (counts.total() + len(counts))
            counts[byte] += 1
        bits -= math.log2(probability)
    return bits


def _task_baselines(folder: Path, tokenizer: JsonTokenizer) -> Baselines:
    """On the answers alone, as the run's own loss is. An answer's end counts as one byte."""

    def end_to_end(name: str, limit: int) -> tuple[Counts, NDArray[np.bool_]]:
        ids, is_answer = drain(problem_rows(folder / name, tokenizer, [end], limit))
        kept = is_answer | (ids != end)
        return ids[kept], is_answer[kept]

    size = tokenizer.vocab_size
    end = size  # an id of its own, as the run's may be its base model's
    (train, _), (test, counted) = end_to_end(TRAINED_ON, _TRAIN_PROBLEMS), end_to_end(HELD_OUT, _TEST_PROBLEMS)
    lengths = np.append(tokenizer.byte_lengths[:size], [1])[test[counted]]
    return Baselines(math.log(size), trigram_loss(train, test, size + 1, counted), float(lengths.mean()))


def run_baselines(folder: str | Path) -> Baselines:
    folder = Path(folder)
    split, tokenizer = Split.open(folder), load_json_tokenizer(folder / "tokenizer.json", folder.name)
    if is_task_run(folder):
        return _task_baselines(folder, tokenizer)
    test, size = split.validation[:_TEST_TOKENS], tokenizer.vocab_size
    return Baselines(
        math.log(size),
        trigram_loss(split.train[:_TRAIN_TOKENS], test, size),
        float(tokenizer.byte_lengths[test].mean()),
    )
