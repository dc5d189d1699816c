"""Answers that a policy samples to its prompts, for reinforcement learning to score."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from workbench.core.model.model import Model
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.settings import MAX_SEED


@dataclass(frozen=True)
class Rollouts:
    prompts: list[list[int]]
    responses: list[list[int]]  # each with its end token, if it came to one

    @property
    def rows(self) -> list[list[int]]:
        return [prompt + response for prompt, response in zip(self.prompts, self.responses, strict=True)]

    @property
    def places(self) -> list[range]:
        """Of each response's tokens in its row."""
        return [range(len(prompt), len(row)) for prompt, row in zip(self.prompts, self.rows, strict=True)]

    def texts(self, model: Model) -> list[str]:
        return [model.tokenizer.decode([x for x in each if x not in model.end_ids]) for each in self.responses]


def step_seed(seed: int, step: int) -> int:
    """A step's samples depend on nothing else, so a resumed run draws the same."""
    return (seed * 7919 + step + 1) % MAX_SEED


@torch.no_grad()
def roll_out(model: Model, prompts: Sequence[list[int]], max_tokens: int, seed: int) -> Rollouts:
    """At temperature 1 and unfiltered, since the losses take these for draws from the model's own probabilities."""
    responses: list[list[int]] = [[] for _ in prompts]
    going, context = list(range(len(prompts))), model.network.config.context
    for drawn, _ in decode(model, prompts, SampleOptions(max_tokens=max_tokens, seed=seed)):
        tokens = drawn.tolist()
        for n in going:
            responses[n].append(tokens[n])
        going = [n for n in going if tokens[n] not in model.end_ids and len(prompts[n]) + len(responses[n]) < context]
        if not going:
            break
    return Rollouts(list(prompts), responses)
