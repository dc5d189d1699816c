"""PPO as in InstructGPT: the reward less a KL penalty at each token, with an optional pretraining term."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.model.model import Model
from workbench.core.model.transformer import Transformer
from workbench.core.tuning.examples import Example
from workbench.core.tuning.forward import before, log_chances, residuals_at, token_logs
from workbench.core.tuning.objectives import Loss, Objective
from workbench.core.tuning.rollouts import roll_out, step_seed

_EPOCHS, _CLIP, _LAMBDA, _VALUE_WEIGHT = 2, 0.2, 0.95, 0.1
_AIM, _ADAPTATION, _OVERSHOOT_COST = 0.7, 0.1, 10  # the penalty steers to this share of the target


def advantages(rewards: Tensor, values: Tensor) -> Tensor:
    """Generalised advantage estimates for one response, undiscounted."""
    surprises = rewards + functional.pad(values[1:], (0, 1)) - values
    steps = torch.arange(len(rewards), device=rewards.device)
    return (_LAMBDA ** (steps - steps[:, None])).triu() @ surprises


def clipped_loss(logs: Tensor, old_logs: Tensor, gains: Tensor) -> Tensor:
    ratios = (logs - old_logs).exp()
    return -torch.minimum(ratios * gains, ratios.clamp(1 - _CLIP, 1 + _CLIP) * gains).mean()


@dataclass
class Ppo(Objective):
    model: Model  # for its tokenizer and end tokens
    score: Callable[[list[list[int]], list[list[int]]], Tensor]  # prompts and responses to rewards
    value_head: Tensor  # [width + 1], trained
    penalty: Tensor  # adapts, so a checkpoint holds it

    @torch.no_grad()
    def _roll_out(
        self, network: Transformer, batch: Sequence[Example], seed: int
    ) -> tuple[list[list[int]], list[range], Tensor]:
        assert self.options.max_tokens
        prompts = [each.rows[0] for each in batch]
        drawn = roll_out(replace(self.model, network=network), prompts, self.options.max_tokens, seed)
        return drawn.rows, drawn.places, self.score(prompts, drawn.responses).to(network.device)

    def held_out(self, network: Transformer, batch: Sequence[Example]) -> Loss:
        """Minus the reward. Unless the penalty is off, weights that go over the KL target are never the best."""
        rows, places, rewards = self._roll_out(network, list(batch) * 4, self.options.seed)
        drift = (token_logs(network, rows, places) - token_logs(self.base, rows, places)).sum() / len(rows)
        overshoot = (drift - self.options.target_kl).clamp(min=0) if self.options.beta else 0
        loss = _OVERSHOOT_COST * overshoot - rewards.mean()
        return Loss(loss, len(batch), {"reward": rewards.mean().item(), "KL": drift.item()})

    def rounds(self, network: Transformer, batch: Sequence[Example], step: int) -> Iterator[Loss]:
        rows, places, rewards = self._roll_out(network, batch, step_seed(self.options.seed, step))
        sizes = list(map(len, places))
        for epoch in range(_EPOCHS):
            residuals = residuals_at(network, rows, before(places))
            logs = log_chances(network, residuals, rows, places)
            features = functional.normalize(residuals.detach().float())  # the critic leaves the policy alone
            values = features @ self.value_head[:-1] * len(self.value_head) ** 0.5 + self.value_head[-1]
            if not epoch:
                with torch.no_grad():
                    old_logs, drift = logs.detach(), logs - token_logs(self.base, rows, places)
                    shaped = -self.penalty * drift
                    shaped[torch.tensor(sizes).cumsum(0) - 1] += rewards
                    gains = torch.cat(list(map(advantages, shaped.split(sizes), values.split(sizes))))
                    returns, gains = gains + values, (gains - gains.mean()) / (gains.std(correction=0) + 1e-6)
                    scores = {"reward": rewards.mean().item(), "KL": drift.sum().item() / len(rows)}
                    excess = scores["KL"] / (_AIM * self.options.target_kl) - 1
                    self.penalty.mul_(1 + _ADAPTATION * min(3, max(-0.2, excess)))
            loss = clipped_loss(logs, old_logs, gains) + _VALUE_WEIGHT * (values - returns).square().mean()
            yield Loss(loss + self.pretraining_loss(network, step), len(batch), scores)
