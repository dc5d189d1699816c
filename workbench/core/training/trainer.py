"""The weights in training. It runs step.py's step repeatably, on several processes, compiled, and as a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError, first_line
from workbench.core.events import Fallback, Job, Progress
from workbench.core.model.config import ModelConfig
from workbench.core.model.cuda_graphs import CapturedStep
from workbench.core.model.devices import free_bytes, named_dtype
from workbench.core.model.networks import blank_network, network_with
from workbench.core.model.transformer import Transformer
from workbench.core.text.token_store import Stored
from workbench.core.training.batches import batch_at
from workbench.core.training.optimizer import Optimizer
from workbench.core.training.ranks import Ranks, local, own_part, whole
from workbench.core.training.recipe import Recipe
from workbench.core.training.step import next_token_loss, training_step

_EMBEDDING_STD, _HEAD_STD = 0.3, 0.02
_STEPS_BEFORE_CAPTURE = 3
# A run's tokens times its width. The wait for the compiler and the time that it saves both grow with the layers.
_WORTH_COMPILING = 4e10


def initial_weights(config: ModelConfig, seed: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    weights, table_std = {}, _HEAD_STD if config.tied else _EMBEDDING_STD
    for name, empty in blank_network(config).state_dict().items():
        if name.endswith("bias") or name == "distance_table":
            weights[name] = torch.zeros(empty.shape)
        elif empty.ndim == 1:
            weights[name] = torch.ones(empty.shape)
        elif name.endswith((".out.weight", ".down.weight")):  # every block starts as the identity
            weights[name] = torch.zeros(empty.shape)
        else:
            std = config.width**-0.5 if name.startswith("blocks.") else _HEAD_STD if name == "head" else table_std
            weights[name] = torch.randn(empty.shape, generator=generator) * std
    return weights


def uses_bf16(dtype: str, device: torch.device) -> bool:
    if dtype == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if named_dtype(dtype) == torch.float16:
        raise WorkbenchError("Training runs in fp32 or bf16, not fp16.")
    return named_dtype(dtype) == torch.bfloat16


def memory_needed(recipe: Recipe) -> int:
    """Roughly, in bytes: weights with gradients, optimizer state and copies, then activations and logits."""
    per_token = 30 * recipe.model.layers * recipe.model.width + 4 * recipe.model.vocab_size
    return 4 * (8 * recipe.model.parameters + recipe.step_tokens * per_token)


def worth_compiling(recipe: Recipe, ranks: Ranks) -> bool:
    """By the length that the run began with, so that a resumed run computes as it did before."""
    is_long = recipe.steps * recipe.step_tokens * recipe.model.width >= _WORTH_COMPILING
    return is_long and ranks.device.type == "cuda" and ranks.count == 1


class Trainer:
    def __init__(
        self, recipe: Recipe, ids: Stored, ranks: Ranks, bf16: bool, weights: dict[str, Tensor] | None = None
    ) -> None:
        """`weights` are copied; without them, the recipe's seed makes new ones."""
        device = ranks.device
        if recipe.batch % ranks.count:
            raise WorkbenchError(f"A batch of {recipe.batch} cannot be shared evenly among {ranks.count} processes.")
        self.check(recipe, device, ranks.count)
        self.recipe, self.device, self.steps_done = recipe, device, 0
        self._ids, self._bf16, self.ranks = ids, bf16, ranks
        given = weights or initial_weights(recipe.model, recipe.seed)
        weights = {name: each.to(device, torch.float32, copy=True).contiguous() for name, each in given.items()}
        self.network = network_with(recipe.model, weights).requires_grad_()
        self._forward = ranks.wrap(self.network)
        self._optimizer = Optimizer(dict(self.network.named_parameters()), recipe)
        # A captured graph reads and writes fixed addresses, so the batch and report have theirs.
        self._batch = torch.zeros(recipe.batch // ranks.count, recipe.context + 1, dtype=torch.long, device=device)
        self._report = torch.zeros(2, device=device)
        self._loss = next_token_loss
        self.mid_update = False
        self.fallback: str | None = None
        captures = device.type == "cuda" and ranks.count == 1
        self._captured = (
            CapturedStep([self._report, *self.state().values()], _STEPS_BEFORE_CAPTURE) if captures else None
        )

    @staticmethod
    def check(recipe: Recipe, device: torch.device, processes: int = 1) -> None:
        if (needed := memory_needed(recipe) / processes) > (free := free_bytes(device)):
            raise WorkbenchError(
                f"This run needs about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free on {device}. "
                "Lower the batch, context, width or layers."
            )

    def state(self) -> dict[str, Tensor]:
        """The live tensors that, with `steps_done`, determine the rest of the run."""
        optimizer = {f"optimizer.{name}": tensor for name, tensor in self._optimizer.state.items()}
        return {**self.network.state_dict(), **optimizer}

    def snapshot(self) -> Transformer:
        copies = {name: whole(tensor).clone() for name, tensor in self.network.state_dict().items()}
        return network_with(self.network.config, copies)

    def restore(self, state: dict[str, Tensor], steps_done: int) -> None:
        for name, tensor in self.state().items():
            local(tensor).copy_(own_part(state[name], tensor))
        self.steps_done = steps_done

    def compile(self) -> Job[None]:
        """Fuse the loss's many small kernels, before the first step. It needs Triton and a C compiler."""
        yield Progress("Compiling the model")
        try:
            # With more threads, the compiler starts processes of its own.
            self._loss = torch.compile(next_token_loss, fullgraph=True, dynamic=False, options={"compile_threads": 1})
            with self._own_randomness():
                self._learn(update=lambda: None)
            return
        except Exception as error:  # the compiler's errors have no common base
            self._loss, reason = next_token_loss, first_line(error)
        yield Fallback(f"Training goes on without compiling, more slowly: {reason}")

    def step(self) -> tuple[float, float, dict[str, float] | None]:
        """Make one update. Returns the batch's loss before it, and the gradient's norm."""
        self._batch.copy_(self._next_batch()[self.ranks.rank :: self.ranks.count])
        self._optimizer.rate.fill_(self.recipe.rate(self.steps_done))
        with self._own_randomness():
            if self._captured:
                self._captured.run(self._update)
            else:
                self._update()
        self.steps_done, self.mid_update = self.steps_done + 1, False
        if self._captured and self._captured.failure:
            self.fallback = f"Training goes on without a CUDA graph, more slowly: the graph {self._captured.failure}."
            self._captured = None
        loss, norm = self._report.tolist()
        return loss, norm, None

    def _next_batch(self) -> Tensor:
        return batch_at(self._ids, self.recipe, self.steps_done)

    def _learn(self, update: Callable[[], None]) -> tuple[Tensor, Tensor]:
        forward = partial(self._loss, self._forward, self._batch, self.recipe.dropout, self._lines_apart(), self._bf16)
        return training_step(self._forward, forward, update)

    def _update(self) -> None:
        loss, norm = self._learn(self._move_weights)
        self._report.copy_(torch.stack([self.ranks.mean(loss), whole(norm)]))

    def _move_weights(self) -> None:
        self.mid_update = True
        self._optimizer.step()

    def _lines_apart(self) -> Tensor | None:
        """[rows, T, T]. A prompt is a line with nothing before it, which whole windows would seldom teach."""
        if self.recipe.line_end is None:
            return None
        ends = (self._batch[:, :-1] == self.recipe.line_end).long()
        rows = torch.arange(self.ranks.rank, self.recipe.batch, self.ranks.count, device=self.device)
        lines = (ends.cumsum(1) - ends) * (rows[:, None] % 2)
        return lines[:, :, None] == lines[:, None, :]

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        """Dropout draws on torch's global state: seed it from the step, and put it back afterwards."""
        if not self.recipe.dropout:
            yield
            return
        on_cpu = self.device.type == "cpu"
        with torch.random.fork_rng([] if on_cpu else [self.device], device_type=self.device.type):
            seed = np.random.SeedSequence([self.recipe.seed, self.steps_done, self.ranks.rank]).generate_state(1)[0]
            (torch.default_generator if on_cpu else torch).manual_seed(int(seed))
            yield
