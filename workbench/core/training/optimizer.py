"""Which weights go to step.py's Muon and which to its Adam, and the state that both keep.

Written on plain tensors: torch.optim imports the compiler stack, which takes as long as importing torch,
and a CUDA graph needs the step count and learning rate to live on the device.
"""

from collections import defaultdict

import torch
from torch import Tensor

from workbench.core.training.ranks import local, own_part, whole
from workbench.core.training.recipe import Recipe
from workbench.core.training.step import adam, muon

_HEAD_SHARE, _NORM_SHARE = 0.33, 0.66  # Adam's rates, as shares of Muon's


class Optimizer:
    """Its state is shaped and sharded like the parameters, so a checkpoint suits any number of processes."""

    def __init__(self, parameters: dict[str, Tensor], recipe: Recipe) -> None:
        device = next(iter(parameters.values())).device
        self._decay = recipe.weight_decay
        self.rate = torch.zeros((), device=device)
        self.state = {"steps": torch.zeros((), device=device)}
        self._by_shape: dict[torch.Size, dict[str, Tensor]] = defaultdict(dict)  # orthogonalized in one batch
        self._others: dict[str, Tensor] = {}
        self._shares: list[float] = []
        self._matrices: list[Tensor] = []
        uses_muon = recipe.optimizer == "muon"
        for name, parameter in parameters.items():
            is_matrix = name.startswith("blocks.") and parameter.ndim == 2
            if is_matrix or (recipe.decays_embeddings and parameter.ndim == 2):
                self._matrices.append(parameter)
            self.state[f"mean.{name}"] = torch.zeros_like(parameter, requires_grad=False)
            if is_matrix and uses_muon and ".router." not in name and parameter.numel():
                self._by_shape[parameter.shape][name] = parameter
                continue
            self.state[f"square.{name}"] = torch.zeros_like(parameter, requires_grad=False)
            self._others[name] = parameter
            usual = (_HEAD_SHARE if parameter.ndim == 2 else _NORM_SHARE) if uses_muon else 1.0
            self._shares.append(recipe.embedding_share if name in ("token_table", "position_table") else usual)

    def _state_of(self, kind: str, group: dict[str, Tensor]) -> list[Tensor]:
        return [self.state[f"{kind}.{name}"] for name in group]

    @torch.no_grad()
    def step(self) -> None:
        if self._decay:
            torch._foreach_mul_(list(map(local, self._matrices)), 1 - self.rate * self._decay)
        for group in self._by_shape.values():
            changes = muon(_gradients(group), self._state_of("mean", group), self.rate, whole)
            torch._foreach_sub_(list(map(local, group.values())), list(map(own_part, changes, group.values())))
        steps, gradients = self.state["steps"].add_(1), list(map(local, _gradients(self._others)))
        means, squares = (list(map(local, self._state_of(kind, self._others))) for kind in ("mean", "square"))
        rest = adam(gradients, means, squares, steps, self.rate, self._shares)
        torch._foreach_sub_(list(map(local, self._others.values())), list(rest))


def _gradients(group: dict[str, Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in group.values() if parameter.grad is not None]
