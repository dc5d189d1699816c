"""word2vec with negative sampling (Mikolov et al. 2013), in batches.

Each word has an input vector and an output vector. Skip-gram pulls a word's input towards the outputs of the words
around it. CBOW pulls the mean input of those words towards the word's own output. Both push away from random words.
"""

import numpy as np
import torch
from torch import Tensor

from workbench.plugins import Job, Progress

_WIDTH, _WINDOW, _NEGATIVES, _COMMON, _MOST_CHANGES = 64, 5, 5, 1e-3, 8
_SKIP_GRAM_RATE, _CBOW_RATE, _LARGEST_BATCH = 0.04, 0.1, 1024  # CBOW makes one prediction for a whole window


def learn_vectors(ids: np.ndarray, lines: np.ndarray, skip_gram: bool, epochs: int) -> Job[np.ndarray]:
    """The input vectors [words, width], from a text of word ids and the line that each stands in."""
    rng, counts = np.random.default_rng(0), np.bincount(ids)
    inputs = torch.from_numpy(rng.uniform(-1, 1, (len(counts), _WIDTH)) / _WIDTH).float()
    outputs = torch.zeros_like(inputs)
    rarity = _COMMON * len(ids) / counts
    chance_kept, noise = np.sqrt(rarity) + rarity, np.cumsum(counts**0.75)
    batch = int(np.clip(len(counts), 16, _LARGEST_BATCH))  # so that most words are in it only a few times
    for epoch in range(epochs):
        kept = rng.random(len(ids)) < chance_kept[ids]  # most occurrences of the commonest words are skipped
        words, line = ids[kept], lines[kept]
        order = rng.permutation(len(words))
        for start in range(0, len(words), batch):
            done, places = (epoch + start / len(words)) / epochs, order[start : start + batch]
            yield Progress("Learning word vectors", done, 1)
            around, counted = _windows(places, line, rng)
            negatives = np.searchsorted(noise, rng.random((len(places), _NEGATIVES)) * noise[-1])
            targets = np.column_stack([words[places], negatives])
            rate = (_SKIP_GRAM_RATE if skip_gram else _CBOW_RATE) * (1 - done)
            context, mask, predicted = map(torch.from_numpy, (words[around], counted, targets))
            _step(inputs, outputs, context, mask, predicted, skip_gram, rate)
    return inputs.numpy()


def _windows(places: np.ndarray, line: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The places around each, and which of them count: those in its line, up to a random distance."""
    offsets = np.delete(np.arange(-_WINDOW, _WINDOW + 1), _WINDOW)
    around = (wanted := places[:, None] + offsets).clip(0, len(line) - 1)
    near = abs(offsets) <= rng.integers(1, _WINDOW + 1, (len(places), 1))
    return around, near & (around == wanted) & (line[around] == line[places, None])


def _step(
    inputs: Tensor, outputs: Tensor, around: Tensor, counted: Tensor, targets: Tensor, skip_gram: bool, rate: float
) -> None:
    """`around` [B, window] predict the first of `targets` [B, 1 + negatives], and not the others."""
    read, written, counted = inputs[around], outputs[targets], counted[..., None].float()
    if not skip_gram:
        read = (read * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True).clamp(min=1)
    errors = -(read @ written.mT).sigmoid()  # [B, window or 1, targets]: the label less the prediction
    errors[..., 0] += 1
    errors *= rate * (counted if skip_gram else counted.amax(1, keepdim=True))
    _add(inputs, around.flatten(), (errors @ written * counted).flatten(0, 1))
    _add(outputs, targets.flatten(), (errors.mT @ read).flatten(0, 1))


def _add(vectors: Tensor, words: Tensor, changes: Tensor) -> None:
    """A common word's many changes all start from the same old vector. Their plain sum would overshoot, and diverge."""
    shares = (_MOST_CHANGES / words.bincount()[words]).clamp(max=1)
    vectors.index_add_(0, words, changes.mul_(shares[:, None]))
