"""Loss on a stream of tokens."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from workbench.core.events import Job, Progress
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.text.token_store import Stored

_BATCH_TOKENS = {"cpu": 1024}  # small enough to stay in cache, and to give other jobs their turn
_GPU_BATCH_TOKENS = 8192


def token_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction="none")


def mean_loss(model: Model, ids: Stored, at_most: int | None = None, context: int | None = None) -> Job[float]:
    """Nats per token, in windows of `context` tokens, by default the model's, laid end to end.

    Every token but the first is predicted once, or with `at_most`, at most about that many in evenly spread windows.
    """
    model.network.require("A loss", Ability.CAUSAL)
    context = context or model.network.config.context
    starts = range(0, len(ids) - 1, context)
    if at_most:
        starts = starts[:: -(-len(ids) // at_most)]
    whole = [start for start in starts if start + context < len(ids)]
    rows = max(1, _BATCH_TOKENS.get(model.network.device.type, _GPU_BATCH_TOKENS) // context)
    batches = [whole[first : first + rows] for first in range(0, len(whole), rows)]
    batches += [[start] for start in starts[len(whole) :]]
    total, count = 0.0, 0
    for done, batch in enumerate(batches):
        yield Progress("Measuring loss", done, len(batches))
        windows = model.tensor(np.stack([ids[start : start + context + 1] for start in batch], dtype=np.int64))
        losses = token_losses(model.logits(windows[:, :-1]), windows[:, 1:])
        total, count = total + float(losses.sum()), count + len(losses)
    return total / count
