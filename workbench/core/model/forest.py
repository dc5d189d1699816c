"""Many short texts as one row, with no padding, in which texts that start alike share their start."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor


class Forest:
    """Each node is a token that reads only its ancestors. Parents come before their children."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.depths: list[int] = []
        self._parents: list[int] = []
        self._nodes: dict[tuple[int, int, Hashable], int] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def add(self, ids: Sequence[int], parent: int = -1, tag: Hashable = None) -> list[int]:
        """The nodes of a text that goes on from `parent`. Texts with different tags share none."""
        path = []
        for token in ids:
            node = self._nodes.setdefault((parent, token, tag), len(self.ids))
            if node == len(self.ids):
                self.ids.append(token)
                self.depths.append(0 if parent < 0 else self.depths[parent] + 1)
                self._parents.append(parent)
            path.append(parent := node)
        return path

    def layout(
        self, device: torch.device, first: int = 0, stop: int | None = None, trunk: int = 0
    ) -> dict[str, Tensor]:
        """The `positions`, `columns` and `mask` of a Pass over nodes first to stop - 1.

        The cache holds `trunk` tokens that every text follows, and then the nodes before `first`.
        """
        stop = len(self) if stop is None else stop
        mask = np.zeros((stop, trunk + stop), dtype=bool)
        mask[:, :trunk] = True
        for node, parent in enumerate(self._parents[:stop]):
            if parent >= 0:
                mask[node] = mask[parent]
            mask[node, trunk + node] = True
        columns = torch.tensor([*range(trunk), *(trunk + depth for depth in self.depths[:stop])], device=device)
        visible = torch.from_numpy(mask[first:]).to(device)
        return {"positions": columns[None, trunk + first :], "columns": columns, "mask": visible[None]}
