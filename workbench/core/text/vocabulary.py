"""Searching and sorting a vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.errors import WorkbenchError
from workbench.core.text.tokenizer import Tokenizer, visible

ORDERS = ("rank", "length", "frequency")
COLUMNS = ("Id", "Token", "Bytes", "Length", "Count")


@dataclass(frozen=True)
class Listing(Sequence[Any]):
    """Rows in the order of COLUMNS. Each is made when it is asked for."""

    tokenizer: Tokenizer
    ids: NDArray[np.int64]
    counts: NDArray[np.int64] | None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: Any) -> Any:
        token = int(self.ids[row])
        data, count = (
            self.tokenizer.token_bytes(token),
            "" if self.counts is None else int(self.counts[token]),
        )
        return token, self.tokenizer.label(token), data.hex(" "), len(data), count


def browse(
    tokenizer: Tokenizer, search: str = "", order: str = "rank", counts: NDArray[np.int64] | None = None
) -> Listing:
    """The tokens that hold `search` in any case, after the one with that id, if it is a number."""
    if order not in ORDERS or (order == "frequency" and counts is None):
        raise WorkbenchError("Sort by rank, by length, or, given a corpus, by frequency.")
    ids = np.flatnonzero(tokenizer.byte_lengths)
    if search:
        wanted, labels = visible(search).casefold(), tokenizer.folded_labels
        ids = ids[[wanted in labels[token] for token in ids.tolist()]]
    if order != "rank":
        sizes = counts if order == "frequency" and counts is not None else tokenizer.byte_lengths
        ids = ids[np.argsort(-sizes[ids], kind="stable")]
    if search.isdecimal() and len(search) < 10 and int(search) < tokenizer.vocab_size:
        ids = np.append(int(search), ids[ids != int(search)])
    return Listing(tokenizer, ids, counts)
