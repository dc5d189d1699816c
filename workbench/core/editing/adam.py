"""Adam for one tensor. torch's optimizers take seconds to import, longer than a whole edit."""

import torch
from torch import Tensor


class Adam:
    def __init__(self, like: Tensor) -> None:
        self._mean, self._square = torch.zeros_like(like), torch.zeros_like(like)
        self._betas, self._eps, self._steps = (0.9, 0.999), 1e-8, 0

    def direction(self, gradient: Tensor) -> Tensor:
        self._steps += 1
        first, second = (1 - beta**self._steps for beta in self._betas)
        self._mean.lerp_(gradient, 1 - self._betas[0])
        self._square.lerp_(gradient.square(), 1 - self._betas[1])
        return self._mean / first / ((self._square / second).sqrt() + self._eps)
