"""Rewriting one fact with a rank-one update: ROME (Meng et al. 2022).

A feed-forward layer's output matrix W maps a key k, its neurons' activations, to a value Wk. Facts about a subject
are looked up at the subject's last token. To change one, we make that key give Wk + δ:

    W' = W + δ uᵀ    where    u = C⁻¹k / (kᵀC⁻¹k)

Then u·k = 1, so the subject gets all of δ. C is the second moment of the keys of ordinary text, and of all such
updates this one disturbs those keys least. δ is found by gradient descent.

An `EditBatch` holds the texts that the edit is fitted on: the prompt with its new answer, and other texts about the
subject. It has each token's key in `keys`, and `log_probabilities(change)` runs the texts with a change added to the
layer's output. These functions are jobs: they yield their progress, and return their result.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from workbench.core.editing.edit_batch import EditBatch
from workbench.core.editing.objective import Objective
from workbench.core.editing.request import SearchStep
from workbench.core.editing.texts import SURE
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.model.edits import Update
from workbench.core.model.model import Model

GOOD_ENOUGH = 0.05  # nats
# A step's length, and δ's greatest, are multiples of the residual's norm at the subject, so they suit any model.
# Steps start small, which spares neighbouring facts, and grow while the model resists.
_FIRST_STEP, _STEP_GROWTH, _LARGEST_STEP, _LONGEST_DELTA = 0.105, 0.014, 0.42, 20.0
_MOMENTUM = 0.6  # and not Adam, whose steps make δ longer, and so move more of the neighbours
_PATIENCE = 25  # steps without progress
_ROWS_AT_ONCE = 8


def rank_one(
    batch: EditBatch,
    inverse_c: Callable[[Tensor], Tensor],
    steps: int,
    preconditioner: Tensor | None = None,
    good_enough: float = GOOD_ENOUGH,
) -> Job[Update]:
    """`inverse_c(k)` is C⁻¹k. A `preconditioner` multiplies each gradient. The model adds the result's δ uᵀ to W."""
    k = subject_key(batch)
    u = inverse_c(k)
    u = (u / (u @ k.cpu().double())).to(k.dtype).to(k.device)
    delta = yield from find_delta(batch, batch.keys @ u, steps, preconditioner, good_enough)
    return Update(batch.layer, keys=u[None], values=delta[None], guarded=k[None])  # later edits avoid k


def subject_key(batch: EditBatch) -> Tensor:
    """k [neurons]: the mean over the prompt after several prefixes, so that it is not tied to one position."""
    k = batch.keys[batch.stated_subjects].mean(0)
    if not k.any():
        raise WorkbenchError(f"No neuron of layer {batch.layer} fires on the subject. Choose another layer.")
    return k


def key_moment(model: Model, layer: int, text: Tensor) -> Job[Tensor]:
    """C [neurons, neurons]: the mean of k kᵀ over the tokens of a text [rows, T]."""
    network, keys = model.packed.network, list[Tensor]()
    total = torch.zeros(network.config.mlp_width, network.config.mlp_width, device=network.device)
    call = model.call(hooks={f"blocks.{layer}.mlp.post": keys.append})
    for first in range(0, len(text), _ROWS_AT_ONCE):
        yield Progress(f"Measuring the keys of layer {layer} (once per model)", first, len(text))
        network.run(network.embed(model.tensor(text[first : first + _ROWS_AT_ONCE]), call), call, stop=layer + 1)
        k = keys.pop().flatten(0, 1).float()
        total.addmm_(k.T, k)
    return total.cpu() / text.numel()


class Loss(NamedTuple):
    """The search minimizes the sum of these."""

    answer: Tensor  # the new answer's negative log-likelihood
    beliefs: Tensor  # KL on what else the model was sure of about the subject, which must not fade
    essence: Tensor  # KL, lightly weighted, on other predictions, such as the one after "SUBJECT is a"
    leak: Tensor  # what the answer gains from a faint share of δ, as a similar subject would get
    reply: Tensor  # in a chat, the negative log-likelihood of a reply that leads up to the answer


def loss_terms(batch: EditBatch, now: Tensor, before: Tensor) -> Loss:
    """From log-probabilities [predictions, vocab] with and without δ.

    Each prediction either `teaches` a token of the answer, `keeps` what the model said, `guides` a chat reply, or
    stands for a `lookalike`.
    """
    answer_now, answer_before = batch.of_answer(now), batch.of_answer(before)
    p, q, is_belief = now[batch.keeps], before[batch.keeps], batch.is_belief[batch.keeps]
    # KL(before ‖ now) punishes forgetting. KL(now ‖ before), which the paper uses, punishes favouring new tokens.
    kl = torch.where(is_belief[:, None], q.exp() * (q - p), p.exp() * (p - q)).sum(-1) / batch.kept_texts
    sure = is_belief & (q.amax(-1).exp() > SURE)
    return Loss(
        answer=-answer_now[batch.teaches].sum() / batch.taught_texts,
        beliefs=(kl * sure).sum(),
        essence=(batch.weight[batch.keeps] * kl * ~sure).sum(),
        leak=(answer_now - answer_before)[batch.lookalike].clamp(min=0).sum(),
        reply=-(batch.weight * answer_now)[batch.guides].sum(),
    )


def find_delta(
    batch: EditBatch, shares: Tensor, steps: int, preconditioner: Tensor | None = None, good_enough: float = GOOD_ENOUGH
) -> Job[Tensor]:
    """δ [width], where each token gets its share [tokens] of it: under the update, u·key."""
    shares, norm = (shares * batch.strengths)[:, None], batch.residual_norm  # a lookalike's strength is below 1
    delta = torch.zeros(batch.residual.shape[-1], device=shares.device)
    momentum, unedited, history = torch.zeros_like(delta), list[Tensor](), list[float]()

    def loss_at(trial: Tensor) -> Loss:
        now = batch.log_probabilities(shares * trial)
        if not unedited:  # the first trial is zero
            unedited.append(now.detach())
        return loss_terms(batch, now, unedited[0])

    objective = Objective(loss_at, delta, len(Loss._fields))  # their sum, which autograd differentiates
    for step in range(1, steps + 1):
        loss = Loss(*(yield from objective.at(delta)))
        yield SearchStep(step, math.exp(-loss.answer.item()))
        yield Progress("Searching for the new value", step)
        history.append((loss.answer + loss.beliefs).item())
        stalled = min(history[-_PATIENCE:]) > 0.98 * min(history[:-_PATIENCE], default=math.inf)
        if history[-1] < good_enough or stalled:
            break
        gradient = objective.gradient()
        momentum.lerp_(gradient if preconditioner is None else preconditioner @ gradient, 1 - _MOMENTUM)
        delta -= normalize(momentum, dim=0, eps=1e-30) * (min(_FIRST_STEP + _STEP_GROWTH * step, _LARGEST_STEP) * norm)
        delta *= (_LONGEST_DELTA * norm / delta.norm()).clamp(max=1)
    return delta
