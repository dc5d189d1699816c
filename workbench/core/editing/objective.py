"""What a search minimizes, and its gradient. On CUDA, one graph computes both."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from workbench.core.events import Fallback, Job
from workbench.core.model.cuda_graphs import CapturedStep


class Objective:
    """The sum of `terms(x)`, which are scalars. They may not read a tensor's value in Python, nor index by a mask."""

    def __init__(self, terms: Callable[[Tensor], Sequence[Tensor]], like: Tensor, count: int) -> None:
        self._terms, self._x = terms, torch.zeros_like(like, requires_grad=True)
        self._values, self._gradient = like.new_zeros(count), torch.zeros_like(like)
        self._captured = CapturedStep([self._values, self._gradient], eager_steps=1) if like.is_cuda else None
        self._total: Tensor | None = None  # until its gradient is taken

    def at(self, x: Tensor) -> Job[Tensor]:
        """The terms [count], on the CPU."""
        self._x.detach().copy_(x)
        if not self._captured:
            self._forward()
        else:
            self._captured.run(self._both)
            if failure := self._captured.failure:
                self._captured = None
                yield Fallback(f"The search goes on without a CUDA graph, more slowly: the graph {failure}.")
        return self._values.to("cpu", copy=True)

    def gradient(self) -> Tensor:
        """At the last x. The next call writes over it."""
        if self._total is not None:
            self._gradient.copy_(torch.autograd.grad(self._total, self._x)[0])
            self._total = None
        return self._gradient

    def _forward(self) -> None:
        with torch.enable_grad():
            values = torch.stack(tuple(self._terms(self._x)))
            self._total = values.sum()
        self._values.copy_(values.detach())

    def _both(self) -> None:
        self._forward()
        self.gradient()
