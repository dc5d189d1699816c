"""Muon for the blocks' matrices and Adam for everything else.

Written on plain tensors: torch.optim imports the compiler stack, which takes as long as importing torch,
and a CUDA graph needs the step count and learning rate to live on the device.
"""

from collections import defaultdict

import torch
from torch import Tensor

from workbench.core.model.transformer import Transformer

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
    def __init__(self, network: Transformer, rate: float, embedding_share: float, decay: float) -> None:
        self._rate, self._decay = rate, decay
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        self._others: list[Tensor] = []
        named_shares, shares = {"token_table": embedding_share, "head": _HEAD_SHARE}, []
        for name, parameter in network.named_parameters():
            if name.startswith("blocks.") and parameter.ndim == 2:
                by_shape[parameter.shape].append(parameter)
            else:
                self._others.append(parameter)
                shares.append(parameter.new_full([parameter.numel()], named_shares.get(name, _NORM_SHARE)))
        self._shares = torch.cat(shares)  # Adam works on all the others as one flat vector
        self._groups = list(by_shape.values())  # matrices of one shape are orthogonalized in one batch

        self.rate_scale = torch.zeros((), device=network.device)
        self.state = {"steps": torch.zeros((), device=network.device)}
        for index, group in enumerate(self._groups):
            self.state[f"momentum.{index}"] = group[0].new_zeros(len(group), *group[0].shape)
        self.state |= {name: torch.zeros_like(self._shares) for name in ("mean", "square")}

    @torch.no_grad()
    def step(self) -> None:
        rate = self.rate_scale * self._rate
        for index, group in enumerate(self._groups):
            gradients = torch.stack(_gradients(group))
            momentum = self.state[f"momentum.{index}"].lerp_(gradients, 1 - _MOMENTUM)
            update = orthogonalize(gradients.lerp_(momentum, _MOMENTUM))
            update *= rate * max(1, update.shape[1] / update.shape[2]) ** 0.5
            if self._decay:
                torch._foreach_mul_(group, 1 - rate * self._decay)
            torch._foreach_sub_(group, update.unbind())

        steps = self.state["steps"].add_(1)
        gradient = torch.cat([each.flatten() for each in _gradients(self._others)])
        mean = self.state["mean"].lerp_(gradient, 1 - _BETAS[0])
        square = self.state["square"].lerp_(gradient.square_(), 1 - _BETAS[1])
        spread = (square / (1 - _BETAS[1] ** steps)).sqrt_().add_(1e-10)
        update = (mean / spread).mul_(self._shares).mul_(rate / (1 - _BETAS[0] ** steps))
        parts = update.split([each.numel() for each in self._others])
        torch._foreach_sub_(self._others, [part.view_as(p) for part, p in zip(parts, self._others, strict=True)])


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]
