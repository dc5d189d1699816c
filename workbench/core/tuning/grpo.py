"""GRPO (Shao et al. 2024): PPO without a critic. An answer is compared with other answers to the same prompt.

The reward is checked and not learned: 1 for the right answer, and 0 for any other.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from workbench.core.evaluation.short_answers import final_answer
from workbench.core.model.model import Model
from workbench.core.model.transformer import Transformer
from workbench.core.tuning.examples import Example
from workbench.core.tuning.forward import token_logs
from workbench.core.tuning.objectives import Loss, Objective
from workbench.core.tuning.ppo import clipped_loss
from workbench.core.tuning.rollouts import Rollouts, roll_out, step_seed

_EPOCHS, _HELD_OUT_SAMPLES = 2, 4


def is_right(response: str, answer: str) -> bool:
    """Letter for letter. Of a worked solution only the result counts, and of a reply to one line only its first."""
    for mark in ("####", "\\boxed"):
        if (result := final_answer(answer, mark)) is not None:
            return final_answer(response, mark) == result
    response, answer = response.strip(), answer.strip()
    return (response if "\n" in answer else response.partition("\n")[0].strip()) == answer


def group_advantages(rewards: Tensor) -> Tensor:
    """[prompts, group]: how far each reward is above its group's mean. A group that is all alike teaches nothing."""
    return (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)


def grpo_loss(logs: Tensor, old_logs: Tensor, reference_logs: Tensor, gains: Tensor, beta: float) -> Tensor:
    """Each is [all response tokens], and every token weighs the same, as in trl's default."""
    gap = reference_logs - logs
    kl = (gap.exp() - gap - 1) * (logs - old_logs).exp()  # never negative; weighted, as the old policy drew the tokens
    return clipped_loss(logs, old_logs, gains) + beta * kl.mean()


@dataclass
class Grpo(Objective):
    model: Model  # for its tokenizer and end tokens

    def attempts(
        self, network: Transformer, batch: Sequence[Example], group: int, seed: int
    ) -> tuple[Rollouts, Tensor]:
        """So many answers to each prompt, and their rewards [prompts, group]."""
        assert self.options.max_tokens
        prompts = [each.prompt for each in batch]
        drawn = roll_out(
            replace(self.model, network=network),
            [x for x in prompts for _ in range(group)],
            self.options.max_tokens,
            seed,
        )
        answers = Rollouts(prompts, [each.rows[0][len(each.prompt) :] for each in batch]).texts(self.model)
        rewards = [float(is_right(text, answers[n // group])) for n, text in enumerate(drawn.texts(self.model))]
        return drawn, torch.tensor(rewards, device=network.device).view(-1, group)

    def held_out(self, network: Transformer, batch: Sequence[Example]) -> Loss:
        """The share of sampled answers that are wrong. Each batch has its own noise, the same at every checkpoint."""
        seed = step_seed(self.options.seed, zlib.crc32(str(batch[0].rows).encode()))
        drawn, rewards = self.attempts(network, batch, _HELD_OUT_SAMPLES, seed)
        drift = token_logs(network, drawn.rows, drawn.places) - token_logs(self.base, drawn.rows, drawn.places)
        return Loss(1 - rewards.mean(), len(batch), _scores(rewards, drift))

    def rounds(self, network: Transformer, batch: Sequence[Example], step: int) -> Iterator[Loss]:
        assert self.options.beta is not None
        drawn, rewards = self.attempts(network, batch, self.options.group, step_seed(self.options.seed, step))
        rows, places = drawn.rows, drawn.places
        owners = torch.tensor([n for n, each in enumerate(places) for _ in each], device=network.device)
        gains = group_advantages(rewards).flatten()[owners]  # every token gets its answer's advantage
        with torch.no_grad():
            reference_logs = token_logs(self.base, rows, places)
        for epoch in range(_EPOCHS):
            logs = token_logs(network, rows, places)
            if not epoch:
                old_logs = logs.detach()
            loss = grpo_loss(logs, old_logs, reference_logs, gains, self.options.beta)
            yield Loss(loss, len(batch), _scores(rewards, old_logs - reference_logs))


def _scores(rewards: Tensor, drift: Tensor) -> dict[str, float]:
    return {"accuracy": rewards.mean().item(), "KL": drift.sum().item() / rewards.numel()}
