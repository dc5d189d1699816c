"""Which changes to the residual upset ordinary text, so that an edit can do without them.

An edit leaks a little into every token. Left alone, the search leans on the directions to which the model is most
sensitive, such as those that hold a token's position, and the leaks of many edits then add up to real damage.
"""

import torch
from torch import Tensor

from workbench.core.evaluation.loss import token_losses
from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import reference_text, remembered
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.text.task_sets import is_task_run

_TOKENS = 2048
_ROW_TOKENS = 256  # rows are joined, since much of the damage is to what a model copies from far back
_DAMPINGS = Shelf[Tensor](2)


def sensitivity(model: Model, layer: int) -> Job[Tensor]:
    """G [width, width]: the mean of g gᵀ, where g is the text's loss by a token's residual after `layer`."""
    return remembered(model, f"sensitivity-{layer}", lambda: _measure(model.base, layer))


def _measure(model: Model, layer: int) -> Job[Tensor]:
    network, call = model.packed.network, model.call()
    text = model.tensor((yield from reference_text(model)))
    length = text.shape[1] if is_task_run(model.run_folder) else _ROW_TOKENS  # a problem is read from its start
    rows = [row[None] for row in text.flatten()[:_TOKENS].split(min(length, network.config.context)) if len(row) > 1]
    gradients = []
    for done, row in enumerate(rows):
        yield Progress(f"Measuring what upsets layer {layer} (once per model)", done, len(rows))
        residual = network.run(network.embed(row[:, :-1], call), call, stop=layer + 1).requires_grad_()
        with torch.enable_grad():
            loss = token_losses(network.unembed(network.run(residual, call, start=layer + 1)), row[:, 1:]).sum()
            gradients.append(torch.autograd.grad(loss, residual)[0][0].float())
    stacked = torch.cat(gradients)
    return (stacked.T @ stacked).cpu() / len(stacked)


def damping(model: Model, layer: int, strength: float) -> Job[Tensor]:
    """(I + strength G / its mean diagonal)⁻¹: it shrinks a step in each direction as far as that upsets other text."""
    if (matrix := model.memo.get(_DAMPINGS, (layer, strength))) is None:
        moment = (yield from sensitivity(model, layer)).double()
        relative = moment / moment.diagonal().mean().clamp(min=1e-30)
        matrix = model.tensor(torch.linalg.inv(strength * relative + torch.eye(len(moment))).float())
    return model.memo.put(_DAMPINGS, matrix, (layer, strength))
