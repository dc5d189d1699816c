"""A tuning run as the training loop sees it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.config import ModelConfig
from workbench.core.model.devices import free_bytes
from workbench.core.model.model import Model
from workbench.core.model.networks import network_with
from workbench.core.model.tensor_files import read_tensors
from workbench.core.model.transformer import Transformer
from workbench.core.sampling.decoding import texts_after
from workbench.core.sampling.options import SampleOptions
from workbench.core.storage import write_json
from workbench.core.training.loop import model_of
from workbench.core.training.optimizer import Optimizer
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Controls, Metrics
from workbench.core.training.run_folder import BEFORE, EXAMPLES, REWARD_WEIGHTS, START, RunFolder
from workbench.core.tuning.examples import Example
from workbench.core.tuning.forward import last_outputs
from workbench.core.tuning.grpo import Grpo
from workbench.core.tuning.objectives import Objective
from workbench.core.tuning.options import TuneOptions, costs
from workbench.core.tuning.parts import Trainable
from workbench.core.tuning.ppo import Ppo

_QUICK_VALIDATION, _VALIDATION_BATCH, _PROMPTS, _CLIP_NORM = 48, 16, 2, 1.0
_SAMPLING = SampleOptions(max_tokens=20, temperature=0)


class Tuner:
    mid_update = False
    fallback: str | None = None

    def __init__(self, run: RunFolder, device: torch.device, bf16: bool = False) -> None:
        self._run, self._bf16, self.ranks, self.steps_done = run, bf16, Ranks(device, join=False), 0
        self.recipe = recipe = run.recipe()
        self.options = options = TuneOptions(**(recipe.tuning or {}))
        stored = json.loads((run.path / EXAMPLES).read_bytes())
        self._train, self.validation = ([Example(**each) for each in stored[side]] for side in ("train", "validation"))
        needed = next(each.optimizer_bytes for each in costs(recipe.model, options.rank) if each.part == options.part)
        if (needed := needed + 8 * recipe.model.parameters) > (free := free_bytes(device)):
            raise WorkbenchError(f"This needs about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free. Try LoRA.")
        self.base = self._network(stored["base"], START)
        self.trainable = Trainable(self.base, recipe.model, options)
        self._extra: dict[str, Tensor] = {}
        self.objective = Objective(options, self.base, stored["labels"], stored["pretraining"])
        if options.method == "ppo":
            self.objective = self._ppo(stored)
        elif options.method == "grpo":
            self.objective = Grpo(options, self.base, [], [], model_of(run, recipe, self.base, 0))
        self._optimizer = Optimizer(self.trainable.parameters, recipe)
        self._small = recipe.model.is_small
        self.checkpoints = 10 if self._small else 3  # each copies and writes the whole model

    def _network(self, design: dict[str, object], file: str) -> Transformer:
        stored = read_tensors(self._run.path / file, mapped=True)
        weights = {name: x.to(self.ranks.device, torch.float32) for name, x in stored.items()}
        return network_with(ModelConfig.from_dict(design), weights)

    def _ppo(self, stored: dict[str, Any]) -> Ppo:
        model = model_of(self._run, self.recipe, self.base, 0)
        judge = self._network(design, REWARD_WEIGHTS) if isinstance(design := stored.get("reward"), dict) else None

        def score(prompts: list[list[int]], responses: list[list[int]]) -> Tensor:
            if judge:
                return last_outputs(judge, [one + other for one, other in zip(prompts, responses, strict=True)])[:, 0]
            word = str(self.options.reward).casefold()
            return torch.tensor([float(word in model.tokenizer.decode(each).casefold()) for each in responses])

        self._extra["penalty"] = torch.tensor(self.options.beta, dtype=torch.float32, device=self.base.device)
        critic = self.trainable.new("value_head", 0, self.base.config.width + 1)
        return Ppo(self.options, self.base, [], stored["pretraining"], model, score, critic, self._extra["penalty"])

    def state(self) -> dict[str, Tensor]:
        optimizer = {f"optimizer.{name}": tensor for name, tensor in self._optimizer.state.items()}
        return {**{name: x.detach() for name, x in self.trainable.parameters.items()}, **optimizer, **self._extra}

    def restore(self, state: dict[str, Tensor], steps_done: int) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self.steps_done = steps_done

    def snapshot(self) -> Transformer:
        return self.trainable.merged()

    def batch_at(self, step: int) -> list[Example]:
        """It depends on the step alone, so a resumed run needs no state for it."""
        size, count = self.recipe.batch, len(self._train)
        places = [divmod(step * size + row, count) for row in range(size)]
        orders = {
            epoch: np.random.default_rng([self.recipe.seed, epoch]).permutation(count)
            for epoch in {e for e, _ in places}
        }
        return [self._train[orders[epoch][n]] for epoch, n in places]

    def step(self) -> tuple[float, float, dict[str, float] | None]:
        parameters, device = list(self.trainable.parameters.values()), self.base.device
        self._optimizer.rate.fill_(self.recipe.rate(self.steps_done))
        with torch.enable_grad(), torch.autocast(device.type, torch.bfloat16, self._bf16, cache_enabled=False):
            for loss in self.objective.rounds(self.trainable.network, self.batch_at(self.steps_done), self.steps_done):
                gradients = torch.autograd.grad(loss.value, parameters, materialize_grads=True)
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.grad = gradient.contiguous()
                norm = torch.nn.utils.clip_grad_norm_(parameters, _CLIP_NORM)
                self.mid_update = True
                self._optimizer.step()
        self.steps_done, self.mid_update = self.steps_done + 1, False
        return loss.value.item(), float(norm), loss.scores or None

    def score(self, network: Transformer, examples: Sequence[Example]) -> Job[tuple[float, dict[str, float]]]:
        losses, size = [], _VALIDATION_BATCH * (8 if self._small and self.options.method == "grpo" else 1)
        for first in range(0, len(examples), size):
            yield Progress("Validating", first, len(examples))
            losses.append(self.objective.held_out(network, examples[first : first + size]))
        total = sum(each.weight for each in losses)
        scores = {name: sum(x.scores[name] * x.weight for x in losses) / total for name in losses[0].scores}
        return sum(float(each.value) * each.weight for each in losses) / total, scores

    def validate(self, model: Model) -> Job[tuple[float, dict[str, float] | None]]:
        examples = self.validation[:: 1 + (len(self.validation) - 1) // (_QUICK_VALIDATION * (4 if self._small else 1))]
        loss, scores = yield from self.score(model.network, examples)
        if not (self._run.path / BEFORE).is_file():
            probed = yield from self.probe(
                model, Metrics(0, loss, 0, 0, 0, loss, val_scores=scores or None), Controls()
            )
            write_json(self._run.path / BEFORE, vars(probed))
        return loss, scores or None

    def probe(self, model: Model, metrics: Metrics, controls: Controls) -> Job[Metrics]:
        """Greedy text after the first held-out prompts, for the methods that change what the model says."""
        if model.network.config.outputs is not None:
            return metrics
        distils = self.options.method == "distill"
        prompts = [each.rows[0][:8] if distils else each.prompt for each in self.validation[:_PROMPTS]]
        texts = yield from relabel(texts_after(model, [each or model.encode("") for each in prompts], _SAMPLING), None)
        pairs = zip(map(model.tokenizer.decode, prompts), texts, strict=True)
        return replace(metrics, samples={prompt: [(text, False)] for prompt, text in pairs})
