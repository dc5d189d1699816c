"""Three findings of Geva et al. 2021, measured on the model in hand."""

import numpy as np
import torch

from workbench.core.events import Job, Progress
from workbench.core.inspection.readout import value_logits
from workbench.core.inspection.triggers import index_of, index_triggers
from workbench.core.inspection.views import Findings
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model

_TOP = 10
_VALUES_A_LAYER, _BATCH = 512, 128  # a value's top token costs a product with the whole vocabulary


def findings(model: Model) -> Job[Findings]:
    """From the model's trigger index, which is built on the default text if there is none."""
    model.network.require("Measuring memories", Ability.NEURONS)
    if not ((index := index_of(model)) and index.read):
        index = yield from index_triggers(model)
    config, tokens, text = model.network.config, max(1, index.counted_tokens), index.text
    places, fired = index.places[..., :_TOP].cpu().numpy().copy(), (index.values[..., :_TOP] > 0).cpu().numpy()
    has_next = (places[..., 0] + 1) % text.length > 0
    active = index.active.cpu().numpy() / (tokens * config.mlp_width)
    same_token, agreement = np.zeros(config.layers, np.float32), np.zeros(config.layers, np.float32)
    for layer in range(config.layers):
        endings = np.asarray(text.ids[places[layer][fired[layer].all(-1)]])  # of keys with a full set of triggers
        if len(endings):
            same_token[layer] = (endings[:, :, None] == endings[:, None]).mean(-1).max(-1).mean()
        alive = np.flatnonzero(fired[layer, :, 0] & has_next[layer])
        chosen = np.random.default_rng(0).permutation(alive)[:_VALUES_A_LAYER]
        for first in range(0, len(chosen), _BATCH):
            yield Progress("Comparing keys with values", layer, config.layers)
            some = chosen[first : first + _BATCH]
            top = value_logits(model, model.base.value_matrix(layer).T[torch.from_numpy(some)]).argmax(-1)
            agreement[layer] += (top.cpu().numpy() == text.ids[places[layer, some, 0] + 1]).sum() / len(chosen)
    return Findings(active.astype(np.float32), same_token, agreement)
