"""Examples through a network: packed without padding, with what they share read once, and logits only where needed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.core.evaluation.loss import token_losses
from workbench.core.model.forest import Forest
from workbench.core.model.networks import WithTaskHead
from workbench.core.model.passes import Pass
from workbench.core.model.transformer import Transformer

Rows = Sequence[Sequence[int]]
_PACK_TOKENS = {"cpu": 448}
_GPU_PACK_TOKENS = 2048


def residuals_at(network: Transformer, rows: Rows, places: Rows) -> Tensor:
    """The final residuals [all places, width], row by row."""
    size, device = _PACK_TOKENS.get(network.device.type, _GPU_PACK_TOKENS), network.device
    packs: list[tuple[Forest, list[int]]] = []
    for row, wanted in zip(rows, places, strict=True):
        if not packs or len(packs[-1][0]) >= size:
            packs.append((Forest(), []))
        path = packs[-1][0].add(row[: max(wanted) + 1])
        packs[-1][1].extend(path[place] for place in wanted)
    parts = []
    for forest, nodes in packs:
        ids, call = torch.tensor([forest.ids], device=device), Pass(**forest.layout(device))  # type: ignore[arg-type]
        x = network.embed(ids, call)
        parts.append(network.run(x, call, only=torch.tensor(nodes, device=device))[0])
    return torch.cat(parts)


def before(places: Rows) -> list[list[int]]:
    """The positions that predict these tokens."""
    return [[place - 1 for place in each] for each in places]


def log_chances(network: Transformer, residuals: Tensor, rows: Rows, places: Rows) -> Tensor:
    """[all places]: each token's log-probability, from the residuals before it."""
    wanted = [row[place] for row, each in zip(rows, places, strict=True) for place in each]
    return -token_losses(network.unembed(residuals), torch.tensor(wanted, device=network.device))


def token_logs(network: Transformer, rows: Rows, places: Rows) -> Tensor:
    return log_chances(network, residuals_at(network, rows, before(places)), rows, places)


def row_logs(network: Transformer, rows: Rows, places: Rows) -> Tensor:
    """[rows]: the log-probability of each row's counted tokens."""
    return torch.stack([each.sum() for each in token_logs(network, rows, places).split(list(map(len, places)))])


def head_outputs(network: Transformer, residuals: Tensor) -> Tensor:
    assert isinstance(network, WithTaskHead)
    outputs: Tensor = network.task_head(network.final_norm(residuals)).float()
    return outputs


def last_outputs(network: Transformer, rows: Rows) -> Tensor:
    """[rows, outputs]: the task head at each row's last token."""
    return head_outputs(network, residuals_at(network, rows, [[len(row) - 1] for row in rows]))
