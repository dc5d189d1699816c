"""The search for δ: the change to a layer's output at the subject that yields the new answer."""

import math

import torch
from torch import Tensor

from workbench.core.editing.practice import SURE, Row
from workbench.core.editing.request import SearchStep
from workbench.core.events import Job, Progress
from workbench.core.model.cache import KVCache
from workbench.core.model.model import Model

# Steps are shares of the residual's root mean square at the subject, so they suit any model's scale.
# They start small, which spares neighbouring facts, and grow while the model resists.
_FIRST_STEP, _STEP_GROWTH, _LARGEST_STEP = 0.15, 0.02, 0.6
_LONGEST = 20.0  # times the residual's length
_UNSURE_WEIGHT = 0.06  # of keeping a prediction that the model was not sure of
_GOOD_ENOUGH = 0.05  # nats
_PATIENCE = 25  # steps without progress
_BETAS = (0.9, 0.999)


class ValueSearch:
    """Only what δ can change is recomputed: layers above the edit, positions from the subject's last on."""

    def __init__(self, model: Model, layer: int, rows: list[Row]) -> None:
        self._model, self._layer, network = model, layer, model.network
        # Pad on both sides, so that every row has its subject's last token in the same column.
        texts = [row.ids + row.answer[:-1] for row in rows]
        column = max(row.subject_at for row in rows)
        lefts = [column - row.subject_at for row in rows]
        width = max(left + len(text) for left, text in zip(lefts, texts, strict=True))
        padded = [([0] * left + text + [0] * width)[:width] for left, text in zip(lefts, texts, strict=True)]
        ids = model.tensor(padded)
        positions = torch.arange(width, device=ids.device) - model.tensor(lefts)[:, None]
        self._mask = (positions >= 0)[:, None]
        positions = positions.clamp(0, network.config.context - 1)
        self._positions, self._cache = positions[:, column:], KVCache(width)
        if column:
            before = model.call(cache=self._cache, positions=positions[:, :column], mask=self._mask[..., :column])
            network(ids[:, :column], before, logits_at=slice(0))

        keys: list[Tensor] = []
        hooks = {f"blocks.{layer}.mlp.post": keys.append}
        call = model.call(hooks=hooks, cache=self._cache, positions=self._positions, mask=self._mask)
        self._residual = network.run(network.embed(ids[:, column:], call), call, stop=layer + 1)
        self.keys = keys[0].float()  # [rows, positions from the subject's last, mlp_width]

        answered, kept = [], []  # (row, position) of each prediction in the loss
        for n, row in enumerate(rows):
            last = len(row.ids) - 1 - row.subject_at
            answered += [(n, last + offset) for offset in range(len(row.answer))]
            kept += [] if row.answer else [(n, position) for position in range(last + 1)]
        self._places = tuple(model.tensor(answered + kept).T)
        self._answers = model.tensor([token for row in rows for token in row.answer])
        self._answer_rows = sum(bool(row.answer) for row in rows)
        self._kept_rows = max(1, len(rows) - self._answer_rows)
        self._original = self._log_probabilities(torch.zeros((), device=ids.device))[len(self._answers) :]
        self._sure = self._original.amax(-1).exp() > SURE

    def _log_probabilities(self, change: Tensor) -> Tensor:
        model = self._model
        call = model.call(cache=self._cache.fork(), positions=self._positions, mask=self._mask)
        residual = model.network.run(self._residual + change.to(self._residual.dtype), call, start=self._layer + 1)
        return model.network.unembed(residual[self._places]).log_softmax(-1)

    def run(self, reader: Tensor, steps: int) -> Job[Tensor]:
        """δ [width] for the update δ readerᵀ, which adds (key · reader) δ at every position."""
        shares = (self.keys @ reader)[..., None]
        length = self._residual[:, 0].float().norm(dim=-1).quantile(0.25)  # first tokens can be huge
        delta = torch.zeros(self._residual.shape[-1], device=reader.device)
        mean, square = torch.zeros_like(delta), torch.zeros_like(delta)
        lowest, lowest_at = math.inf, 0
        for step in range(1, steps + 1):
            with torch.enable_grad():
                trial = delta.clone().requires_grad_()
                answered, kept = self._log_probabilities(shares * trial).tensor_split([len(self._answers)])
                miss = -answered.gather(1, self._answers[:, None]).sum() / self._answer_rows
                drift = (self._original.exp() * (self._original - kept)).sum(-1) / self._kept_rows  # KL
                essential = miss + drift[self._sure].sum()
                loss = essential + _UNSURE_WEIGHT * drift[~self._sure].sum()
                if essential.item() < 0.98 * lowest:
                    lowest, lowest_at = essential.item(), step
                done = essential.item() < _GOOD_ENOUGH or step - lowest_at > _PATIENCE
                if not done:
                    (gradient,) = torch.autograd.grad(loss, trial)
            yield SearchStep(step, float((-miss.detach()).exp()))
            yield Progress("Searching for the new value", step)
            if done:
                break
            mean.lerp_(gradient, 1 - _BETAS[0])
            square.lerp_(gradient.square(), 1 - _BETAS[1])
            direction = mean / (1 - _BETAS[0] ** step) / ((square / (1 - _BETAS[1] ** step)).sqrt() + 1e-12)
            delta -= direction * min(_FIRST_STEP + _STEP_GROWTH * step, _LARGEST_STEP) * length / len(delta) ** 0.5
            delta *= (_LONGEST * length / delta.norm()).clamp(max=1)
        return delta
