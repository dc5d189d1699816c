"""Finding documents that are the same, or nearly."""

from functools import cached_property
from typing import Any

import numpy as np

NEAR = 0.8  # the share of overlapping 24-byte passages from which two documents count as near duplicates
_PERMUTATIONS, _BANDS = 64, 8
_SKETCH = 128
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], dtype=np.uint64)


def sketch(data: bytes, earlier: np.ndarray) -> np.ndarray:
    """The smallest hashes of a text's passages: a fair sample that similar texts share, whatever their length."""
    data = data.ljust(24)
    words = np.ndarray(len(data) - 7, "<u8", data, strides=1).copy()  # the eight bytes from every place
    hashes = words[:-16] * _MIXERS[0] + words[8:-8] * _MIXERS[1] + words[16:] * _MIXERS[2]
    if len(hashes) > 2 * _SKETCH:  # a cheap first cut, taken only if it leaves enough
        small = _smallest(hashes[hashes < np.uint64(2**64 // len(hashes) * 2 * _SKETCH)])
        if len(small) == _SKETCH and not len(earlier):
            return small
        hashes = small if len(small) == _SKETCH else hashes
    return _smallest(np.concatenate([hashes, earlier]))


def _smallest(hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(hashes)  # np.unique takes ten times as long
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])[:_SKETCH]


class Duplicates:
    """Documents are added in order. Each joins the family of every earlier one that it resembles."""

    def __init__(self) -> None:
        self._by_digest: dict[bytes, int] = {}
        self._signatures: dict[int, Any] = {}
        self._parents: dict[int, int] = {}

    @cached_property
    def _index(self) -> Any:
        from rensa import RMinHashLSH  # a corpus of one text never needs it

        return RMinHashLSH(NEAR, _PERMUTATIONS, _BANDS)

    def add(self, document: int, digest: bytes, passages: np.ndarray) -> str | None:
        """Whether it is an "exact" or a "near" duplicate of an earlier document."""
        if (original := self._by_digest.setdefault(digest, document)) != document:
            self._parents[document] = original
            return "exact"
        from rensa import RMinHash

        signature = RMinHash(_PERMUTATIONS, 0)
        signature.update(passages.view("S8").tolist())
        alike = [n for n in self._index.query(signature) if signature.jaccard(self._signatures[n]) >= NEAR]
        families = {self.family(n) for n in alike}
        self._parents |= {
            member: min(families) for member in (*families, document) if families and member != min(families)
        }
        if len(alike) < _BANDS:  # with many alike indexed already, more would only make each query slower
            self._signatures[document] = signature
            self._index.insert(document, signature)
        return "near" if alike else None

    def family(self, document: int) -> int:
        """Its earliest relative."""
        while document in self._parents:
            document = self._parents[document]
        return document
