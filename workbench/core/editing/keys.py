"""The keys of many short texts, from one pass."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from workbench.core.model.edits import Update
from workbench.core.model.forest import Forest
from workbench.core.model.model import Model

_TEXTS_A_PASS = 128


class Keys(NamedTuple):
    of_nodes: Tensor  # [nodes, mlp_width]. Texts that start alike share nodes.
    residuals: Tensor  # [nodes, width]
    paths: list[list[int]]  # each text's nodes

    @property
    def last(self) -> Tensor:
        """[texts, mlp_width]: at each text's last token."""
        return self.of_nodes[[path[-1] for path in self.paths]]


def keys_of(model: Model, layer: int, texts: Sequence[list[int]], top: int | None = None) -> Keys:
    """With the residuals after layer `top`, which by default is `layer`."""
    network, forest, seen = model.network, Forest(), list[Tensor]()
    paths = [forest.add(ids) for ids in texts]
    call = model.call(hooks={f"blocks.{layer}.mlp.post": seen.append}, **forest.layout(network.device))
    stop = 1 + (layer if top is None else top)
    residuals = network.run(network.embed(model.tensor([forest.ids]), call), call, stop=stop)
    return Keys(seen[0][0].float(), residuals[0].float(), paths)


def shares_of(model: Model, update: Update, texts: Sequence[list[int]]) -> list[float]:
    """How much each text's last token reads of an update: u·key for one of rank one, and else the change's length."""
    shares: list[float] = []
    for first in range(0, len(texts), _TEXTS_A_PASS):
        read = keys_of(model.packed, update.layer, texts[first : first + _TEXTS_A_PASS]).last @ update.keys.T
        shares += (read[:, 0] if len(update.keys) == 1 else (read @ update.values).norm(dim=1)).tolist()
    return shares
