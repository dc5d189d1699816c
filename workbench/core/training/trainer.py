"""The weights in training, and one update of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.loss import token_losses
from workbench.core.model.config import ModelConfig
from workbench.core.model.cuda_graphs import CapturedStep
from workbench.core.model.devices import free_bytes, named_dtype
from workbench.core.model.transformer import Pass, Transformer
from workbench.core.text.token_store import Stored
from workbench.core.training.optimizer import Optimizer
from workbench.core.training.ranks import Ranks, local, own_part, whole
from workbench.core.training.recipe import Recipe

_BALANCE_WEIGHT = 0.01
_EMBEDDING_SPREAD, _HEAD_SPREAD = 0.3, 0.02
_STEPS_BEFORE_CAPTURE = 3


def initial_weights(config: ModelConfig, seed: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    weights, table_spread = {}, _HEAD_SPREAD if config.tied else _EMBEDDING_SPREAD
    for name, empty in Transformer(config).state_dict().items():
        if name.endswith("bias") or name == "distance_table":
            weights[name] = torch.zeros(empty.shape)
        elif empty.ndim == 1:
            weights[name] = torch.ones(empty.shape)
        elif name.endswith((".out.weight", ".down.weight")):  # every block starts as the identity
            weights[name] = torch.zeros(empty.shape)
        else:
            spread = (
                config.width**-0.5 if name.startswith("blocks.") else _HEAD_SPREAD if name == "head" else table_spread
            )
            weights[name] = torch.randn(empty.shape, generator=generator) * spread
    return weights


def window_starts(tokens: int, context: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Windows laid nearly end to end.

    Exactly so, all would start at one place in a line whose length divides the context, and the model would learn
    positions in place of the text. So each slips by up to two tokens more than the last.
    """
    windows = _windows_in_epoch(tokens, context)
    slack = tokens - windows * context
    slips = (rng.integers(slack) + rng.integers(3, size=windows).cumsum()) % slack
    return np.arange(windows) * context + slips


@lru_cache(maxsize=2)
def _epoch_starts(tokens: int, context: int, seed: int, epoch: int, staggered: bool) -> NDArray[np.int64]:
    rng = np.random.default_rng([seed, epoch])
    order = rng.permutation(windows := _windows_in_epoch(tokens, context))
    if staggered:
        return window_starts(tokens, context, rng)[order]
    return order * context + rng.integers(tokens - windows * context)


def _windows_in_epoch(tokens: int, context: int) -> int:
    return max(1, tokens // context - 1)


def batch_at(ids: Stored, recipe: Recipe, step: int) -> Tensor:
    """[batch, context + 1]. It depends on the step alone, so a resumed run needs no state for it."""
    windows = _windows_in_epoch(len(ids), recipe.context)
    places = (divmod(step * recipe.batch + row, windows) for row in range(recipe.batch))
    starts = [_epoch_starts(len(ids), recipe.context, recipe.seed, epoch, recipe.staggered)[n] for epoch, n in places]
    return torch.from_numpy(ids[np.add.outer(starts, np.arange(recipe.context + 1))].astype(np.int64))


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
        self.network = Transformer.with_weights(recipe.model, weights).requires_grad_()
        self._forward = ranks.wrap(self.network)
        self._optimizer = Optimizer(dict(self.network.named_parameters()), recipe)
        # A captured graph reads and writes fixed addresses, so the batch and report have theirs.
        self._batch = torch.zeros(recipe.batch // ranks.count, recipe.context + 1, dtype=torch.long, device=device)
        self._report = torch.zeros(2, device=device)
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
        return Transformer.with_weights(self.network.config, copies)

    def restore(self, state: dict[str, Tensor], steps_done: int) -> None:
        for name, tensor in self.state().items():
            local(tensor).copy_(own_part(state[name], tensor))
        self.steps_done = steps_done

    def step(self) -> tuple[float, float, dict[str, float] | None]:
        """Make one update. Returns the batch's loss before it, and the gradient's norm."""
        self._batch.copy_(batch_at(self._ids, self.recipe, self.steps_done)[self.ranks.rank :: self.ranks.count])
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

    def _update(self) -> None:
        self.network.zero_grad()
        autocast = torch.autocast(self.device.type, torch.bfloat16, self._bf16, cache_enabled=False)
        imbalances: list[Tensor] = []
        call = Pass(dropout=self.recipe.dropout, on_imbalance=imbalances.append, mask=self._lines_apart())
        with torch.enable_grad():
            with autocast:
                logits = self._forward(self._batch[:, :-1], call)
            loss = token_losses(logits, self._batch[:, 1:]).mean()
            (loss + _BALANCE_WEIGHT * sum(imbalances)).backward()
        gradients = [each.grad for each in self.network.parameters() if each.grad is not None]
        norm = whole(torch.nn.utils.get_total_norm(gradients))
        self.mid_update = True
        self._optimizer.step()
        self._report.copy_(torch.stack([self.ranks.mean(loss.detach()), norm]))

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
