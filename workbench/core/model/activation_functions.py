"""The feed-forward nonlinearities."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_TWICE_TANH_SCALE = 2 * math.sqrt(2 / math.pi)


class _SquaredRelu(torch.autograd.Function):
    """Autograd's own backward makes four passes over the largest tensor of a step; this makes one."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        positive = x.relu()
        context.save_for_backward(positive)
        return positive * positive

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.addcmul(gradient.new_zeros(()), gradient, *context.saved_tensors, value=2)


def _gelu_tanh(x: Tensor) -> Tensor:
    if x.requires_grad or not x.is_cpu or x.dtype != torch.float32:
        return functional.gelu(x, approximate="tanh")
    # (1 + tanh(u)) / 2 is sigmoid(2u), which the CPU computes twice as fast.
    return (x * x).mul_(0.044715 * _TWICE_TANH_SCALE).add_(_TWICE_TANH_SCALE).mul_(x).sigmoid_().mul_(x)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": _gelu_tanh,
    "relu": functional.relu,
    "relu_squared": _SquaredRelu.apply,
    "silu": functional.silu,
}
