"""The search for δ: the change to a layer's output at the subject that yields the new answer."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from workbench.core.editing.practice import SURE, Row
from workbench.core.editing.request import SearchStep
from workbench.core.events import Job, Progress
from workbench.core.model.cache import Past
from workbench.core.model.forest import Forest
from workbench.core.model.model import Model

# Steps are shares of the residual's length at the subject, so they suit any model's scale.
# They start small, which spares neighbouring facts, and grow while the model resists.
# They follow the gradient itself: Adam's steps make δ longer, and so move more of the neighbours.
_FIRST_STEP, _STEP_GROWTH, _LARGEST_STEP = 0.105, 0.014, 0.42
_LONGEST = 20.0  # times the residual's length
_LEAK_WEIGHT = 1.0  # of what the answer gains from a faint share of δ
GOOD_ENOUGH = 0.05  # nats
_PATIENCE = 25  # steps without progress
_MOMENTUM = 0.6


class Rehearsal:
    """Rows under a change to one layer's output.

    Only what it can alter is recomputed: layers above it, and the tokens from each subject's last on.
    """

    def __init__(self, model: Model, layer: int, rows: list[Row]) -> None:
        self._model, self._layer, self.rows = model.packed, layer, rows
        network, forest, past = self._model.network, Forest(), Past()
        stems = [forest.add(row.ids[: row.subject_at]) for row in rows]
        fixed = len(forest)
        paths = [
            [node - fixed for node in forest.add(row.tail, stem[-1] if stem else -1, tag=row.strength)]
            for row, stem in zip(rows, stems, strict=True)
        ]
        ids = model.tensor([forest.ids])
        if fixed:
            network(ids[:, :fixed], model.call(cache=past, **forest.layout(ids.device, stop=fixed)), slice(0))
        self._past, self._layout = past.reader(), forest.layout(ids.device, first=fixed)

        keys: list[Tensor] = []
        outputs: list[Tensor] = []
        hooks = {f"blocks.{layer}.mlp.post": keys.append, f"blocks.{layer}.mlp.out": outputs.append}
        call = model.call(hooks=hooks, cache=self._past, **self._layout)
        self.residual = network.run(network.embed(ids[:, fixed:], call), call, stop=layer + 1)[0]
        self.keys, self.outputs = keys[0][0].float(), outputs[0][0].float()  # [nodes, mlp_width], [nodes, width]
        self.subjects = model.tensor([path[0] for path in paths])
        self.strengths = torch.ones(len(self.keys), device=ids.device)
        for row, path in zip(rows, paths, strict=True):
            self.strengths[path[0]] = row.strength

        # One entry for each prediction that the loss reads.
        read = [(n, node) for n, (row, path) in enumerate(zip(rows, paths, strict=True)) for node in path[-row.reads :]]
        self.row_of, nodes = model.tensor(read).T
        self._nodes, self._order = nodes.unique(return_inverse=True)
        self.wanted = model.tensor([token for row in rows for token in row.answer or [-1] * row.reads])

    @property
    def at_subjects(self) -> Tensor:
        """[nodes]: 1 at each subject's last token, and 0 elsewhere."""
        return torch.zeros_like(self.strengths).index_fill(0, self.subjects, 1)

    @property
    def usual_length(self) -> Tensor:
        """Of the residual at the subject, less what earlier edits add here, so that edits do not snowball."""
        residual, keys = self.residual[self.subjects].float(), self.keys[self.subjects]
        for update in self._model.updates:
            if update.layer == self._layer:
                residual = residual - keys @ update.keys.T @ update.values
        return residual.norm(dim=-1).quantile(0.25)  # first tokens can be huge

    def log_probabilities(self, change: Tensor) -> Tensor:
        """[predictions, vocab] with `change` [nodes, width] added to the layer's output."""
        network, call = self._model.network, self._model.call(cache=self._past, **self._layout)
        changed = (self.residual + change.to(self.residual.dtype))[None]
        final = network.run(changed, call, start=self._layer + 1, only=self._nodes)
        return network.unembed(final[0, self._order]).log_softmax(-1)

    def chances(self, log_probabilities: Tensor) -> Tensor:
        """[predictions]: the log-probability of each wanted token, and 0 where none is wanted."""
        return log_probabilities.gather(1, self.wanted.clamp(min=0)[:, None])[:, 0] * (self.wanted >= 0)


def gradient_of(loss: Callable[[Tensor], tuple[Tensor, bool]], at: Tensor) -> Tensor | None:
    """The gradient of a loss that also says whether the search is done; then there is none."""
    with torch.enable_grad():
        trial = at.detach().requires_grad_()
        value, done = loss(trial)
        return None if done else torch.autograd.grad(value, trial)[0]


def search_value(
    rehearsal: Rehearsal, shares: Tensor, steps: int, damping: Tensor | None = None, good_enough: float = GOOD_ENOUGH
) -> Job[Tensor]:
    """δ [width], where each node of the rehearsal gets its share [nodes] of it. See sensitivity.py for `damping`."""
    shares = (shares * rehearsal.strengths)[:, None]
    faint = rehearsal.strengths[rehearsal.subjects][rehearsal.row_of] < 1
    kept = rehearsal.wanted < 0
    answered = ~kept & ~faint
    answer_rows, kept_rows = (max(1, len(rehearsal.row_of[each].unique())) for each in (answered, kept))
    firmness = shares.new_tensor([row.firmness for row in rehearsal.rows])[rehearsal.row_of][kept]
    belief = torch.tensor([row.belief for row in rehearsal.rows], device=shares.device)[rehearsal.row_of][kept]
    length = rehearsal.usual_length
    delta = torch.zeros(rehearsal.residual.shape[-1], device=shares.device)
    momentum, misses, essentials = torch.zeros_like(delta), [], []
    unedited: list[Tensor] = []

    def loss(trial: Tensor) -> tuple[Tensor, bool]:
        predicted = rehearsal.log_probabilities(shares * trial)
        chances = rehearsal.chances(predicted)
        if not unedited:  # the first trial is zero
            unedited.extend([predicted[kept].detach(), chances[faint].detach()])
        held, faint_chances = unedited
        sure = belief & (held.amax(-1).exp() > SURE)
        miss = -chances[answered].sum() / answer_rows
        # KL: from a belief, which must not fade, or else from the edited model, which must not favour new tokens.
        gaps = held - predicted[kept]
        drift = torch.where(belief[:, None], held.exp() * gaps, -predicted[kept].exp() * gaps).sum(-1) / kept_rows
        leak = (chances[faint] - faint_chances).clamp(min=0).sum()
        essential = miss + drift[sure].sum()
        misses.append(miss.item())
        essentials.append(essential.item())
        stalled = min(essentials[-_PATIENCE:]) > 0.98 * min(essentials[:-_PATIENCE], default=math.inf)
        total = essential + (firmness * drift)[~sure].sum() + _LEAK_WEIGHT * leak
        return total, essentials[-1] < good_enough or stalled

    for step in range(1, steps + 1):
        gradient = gradient_of(loss, delta)
        yield SearchStep(step, math.exp(-misses[-1]))
        yield Progress("Searching for the new value", step)
        if gradient is None:
            break
        size = min(_FIRST_STEP + _STEP_GROWTH * step, _LARGEST_STEP) * length
        momentum.lerp_(gradient if damping is None else damping @ gradient, 1 - _MOMENTUM)
        delta -= torch.nn.functional.normalize(momentum, dim=0, eps=1e-30) * size
        delta *= (_LONGEST * length / delta.norm()).clamp(max=1)
    return delta
