"""Three findings of Geva et al. 2021, measured on the model in hand."""

import numpy as np
import torch

from workbench.core.events import Job, Progress
from workbench.core.inspection.readout import value_logits
from workbench.core.inspection.triggers import INDEX, index_triggers
from workbench.core.inspection.views import Findings
from workbench.core.model.model import Model

_VALUES_A_LAYER, _BATCH = 512, 128  # a value's top token costs a product with the whole vocabulary


def findings(model: Model) -> Job[Findings]:
    """From the model's trigger index, which is built on the default text if there is none."""
    index = model.memo.get(INDEX) or (yield from index_triggers(model))
    config, tokens = model.network.config, max(1, index.tokens)
    places, fired = index.places.cpu().numpy().copy(), (index.values > 0).cpu().numpy()
    active = index.active.cpu().numpy() / (tokens * config.mlp_width)
    same_token, agreement = np.zeros(config.layers, np.float32), np.zeros(config.layers, np.float32)
    for layer in range(config.layers):
        endings = np.asarray(index.ids[places[layer][fired[layer].all(-1)]])  # of keys with a full set of triggers
        if len(endings):
            same_token[layer] = (endings[:, :, None] == endings[:, None]).mean(-1).max(-1).mean()
        alive = np.flatnonzero(fired[layer, :, 0] & index.has_next(places[layer, :, 0]))
        chosen = np.random.default_rng(0).permutation(alive)[:_VALUES_A_LAYER]
        for first in range(0, len(chosen), _BATCH):
            yield Progress("Comparing keys with values", layer, config.layers)
            some = chosen[first : first + _BATCH]
            top = value_logits(model, model.base.value_matrix(layer).T[torch.from_numpy(some)]).argmax(-1)
            agreement[layer] += (top.cpu().numpy() == index.ids[places[layer, some, 0] + 1]).sum() / len(chosen)
    return Findings(active.astype(np.float32), same_token, agreement)
