"""What a layer's keys usually look like, so that an edit can steer clear of them."""

import torch
from torch import Tensor

from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import reference_text, remembered
from workbench.core.model.model import Model

_PASS_ROWS = 8
_RIDGE = 1e-2  # of the mean diagonal; it stands in for the directions that so short a text misses


def second_moment(model: Model, layer: int) -> Job[Tensor]:
    """C: the mean of k kᵀ over the reference text, [mlp_width, mlp_width], for the base weights."""
    return remembered(model, f"second-moment-{layer}", lambda: _measure(model.base, layer))


def _measure(model: Model, layer: int) -> Job[Tensor]:
    text, network = (yield from reference_text(model)), model.network
    total = torch.zeros(network.config.mlp_width, network.config.mlp_width, device=network.device)

    def accumulate(keys: Tensor) -> None:
        flat = keys.flatten(0, 1).float()
        total.addmm_(flat.T, flat)

    call = model.call(hooks={f"blocks.{layer}.mlp.post": accumulate})
    for first in range(0, len(text), _PASS_ROWS):
        yield Progress(f"Measuring the keys of layer {layer} (once a model)", first, len(text))
        network.run(network.embed(model.tensor(text[first : first + _PASS_ROWS]), call), call, stop=layer + 1)
    return total.cpu() / text.numel()


def whitening_factor(model: Model, layer: int) -> Job[Tensor]:
    """The Cholesky factor of C plus a ridge, in float64 on the CPU. Only the last layer's is kept."""
    if model.derived.get("whitening", (None,))[0] != layer:
        moment = (yield from second_moment(model, layer)).double()
        moment.diagonal().add_(_RIDGE * moment.diagonal().mean() + 1e-12)
        model.derived["whitening"] = layer, torch.linalg.cholesky(moment)
    factor: Tensor = model.derived["whitening"][1]
    return factor
