"""Muon for the blocks' matrices and Adam for everything else, or AdamW throughout.

Written on plain tensors: torch.optim imports the compiler stack, which takes as long as importing torch,
and a CUDA graph needs the step count and learning rate to live on the device.
"""

from collections import defaultdict

import torch
from torch import Tensor

from workbench.core.training.ranks import local, own_part, whole
from workbench.core.training.recipe import Recipe

_MOMENTUM = 0.9
_BETAS = (0.85, 0.95)
_HEAD_SHARE, _NORM_SHARE = 0.33, 0.66  # Adam's rates, as shares of Muon's
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's quintic: steep at 0, then stays near 1
_ROUNDS = 4


def orthogonalize(matrices: Tensor) -> Tensor:
    """Push every singular value of matrices [n, rows, columns] towards 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    if x.is_cuda:
        x = x.bfloat16()
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).float()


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
        muon = recipe.optimizer == "muon"
        for name, parameter in parameters.items():
            is_matrix = name.startswith("blocks.") and parameter.ndim == 2
            self._matrices += [parameter] * is_matrix
            self.state[f"mean.{name}"] = torch.zeros_like(parameter, requires_grad=False)
            if is_matrix and muon and ".router." not in name:
                self._by_shape[parameter.shape][name] = parameter
                continue
            self.state[f"square.{name}"] = torch.zeros_like(parameter, requires_grad=False)
            self._others[name] = parameter
            usual = (_HEAD_SHARE if parameter.ndim == 2 else _NORM_SHARE) if muon else 1.0
            self._shares.append(recipe.embedding_share if name in ("token_table", "position_table") else usual)

    def _state_of(self, kind: str, group: dict[str, Tensor]) -> list[Tensor]:
        return [self.state[f"{kind}.{name}"] for name in group]

    @torch.no_grad()
    def step(self) -> None:
        if self._decay:
            torch._foreach_mul_(list(map(local, self._matrices)), 1 - self.rate * self._decay)
        for group in self._by_shape.values():
            gradients, means = _gradients(group), self._state_of("mean", group)
            torch._foreach_lerp_(means, gradients, 1 - _MOMENTUM)
            ahead = torch._foreach_lerp(gradients, means, _MOMENTUM)  # Nesterov
            updates = orthogonalize(torch.stack(list(map(whole, ahead))))
            updates *= self.rate * max(1, updates.shape[1] / updates.shape[2]) ** 0.5
            torch._foreach_sub_(list(map(local, group.values())), list(map(own_part, updates, group.values())))

        steps, gradients = self.state["steps"].add_(1), list(map(local, _gradients(self._others)))
        means, squares = (list(map(local, self._state_of(kind, self._others))) for kind in ("mean", "square"))
        torch._foreach_lerp_(means, gradients, 1 - _BETAS[0])
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - _BETAS[1])
        spreads = torch._foreach_div(squares, 1 - _BETAS[1] ** steps)
        torch._foreach_sqrt_(spreads)
        torch._foreach_add_(spreads, 1e-10)
        changes = torch._foreach_div(means, spreads)
        torch._foreach_mul_(changes, self._shares)
        torch._foreach_mul_(changes, self.rate / (1 - _BETAS[0] ** steps))
        torch._foreach_sub_(list(map(local, self._others.values())), changes)


def _gradients(group: dict[str, Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in group.values() if parameter.grad is not None]
