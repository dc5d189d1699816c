"""A task's prompts and answers as rows of ids, and how a run's folder keeps them. No torch here."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.core.text.token_store import SPLIT_FILES, Split

SPANS = "answers.npy"
IGNORED = -100  # the target of a position that does not count, as torch's cross_entropy knows it


@dataclass(frozen=True)
class Rows:
    ids: NDArray[np.int32]  # [problems, width]: a prompt, its answer, and end tokens to fill the row
    spans: NDArray[np.int32]  # [problems, 2]: where the answer starts, and where it stops after its end token
    trained_on: int  # the first so many. The rest are held out.

    def save(self, folder: Path) -> None:
        """The ids go where a text's do, so that all that reads a run's text reads these too."""
        for name, part in zip(SPLIT_FILES, np.split(self.ids, [self.trained_on]), strict=True):
            np.save(folder / name, part.ravel())
        np.save(folder / SPANS, self.spans)

    @classmethod
    def open(cls, folder: Path) -> "Rows":
        split, spans = Split.open(folder), np.load(folder / SPANS)
        ids = np.concatenate([split.train, split.validation]).astype(np.int32).reshape(len(spans), -1)
        return cls(ids, spans, len(split.train) // ids.shape[1])

    def batch(self, chosen: NDArray[np.int64], length: int) -> NDArray[np.int64]:
        """[rows, 2, length]: the inputs, and each position's target. Only answers are targets."""
        ids, (starts, stops), places = self.ids[chosen], self.spans[chosen].T[:, :, None], np.arange(1, length + 1)
        targets = np.where((starts <= places) & (places < stops), ids[:, 1 : length + 1], IGNORED)
        return np.stack([ids[:, :length], targets], axis=1).astype(np.int64)
