"""Matrix products by the fastest kernel that torch has for this processor.

torch gives fp32 products to MKL, which leaves AMD's AVX-512 unused. oneDNN, also in torch, is twice as fast there.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# Both caches keep a kernel for each of 1,024 shapes, which comes to a gigabyte. They read these at their first use.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")

_IS_AMD = bool(torch.cpu.get_capabilities().get("sse4a"))  # no other maker has those instructions
_PREFER_ONEDNN = ContextVar("prefer_onednn", default=_IS_AMD and torch.backends.cpu.get_cpu_capability() == "AVX512")
# Below these, the call costs more than it saves.
_LEAST_WEIGHTS, _LEAST_PRODUCTS = 16_384, 4_000_000
_BEYOND_CACHE = 500_000  # weights, which oneDNN streams faster even for one row
_USUAL_ROWS = 64
Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # of x, a weight and a bias


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """It has no gradient. `weight` may be packed or transposed."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return product


def pack(matrix: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), _USUAL_ROWS)
    return packed


@cache
def onednn_works() -> bool:
    """Both operators are private to torch, so any release may drop or change them."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()):  # only x86 has both
        return False
    x, weight, bias = (torch.arange(math.prod(shape)).sin().view(shape) for shape in ((2, 3, 8), (5, 8), (5,)))
    try:
        products = [onednn_linear(x, each, bias) for each in (weight, weight.T.contiguous().T, pack(weight))]
        return all(torch.allclose(each, x @ weight.T + bias, atol=1e-4) for each in products)
    except (AttributeError, RuntimeError, TypeError):
        return False


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias."""
    if not (
        weight.is_cpu
        and _PREFER_ONEDNN.get()
        and weight.numel() >= _LEAST_WEIGHTS
        and (x.numel() * len(weight) >= _LEAST_PRODUCTS or weight.numel() >= _BEYOND_CACHE)
        and x.numel()
        and x.dtype == weight.dtype == torch.float32
        and (weight.is_contiguous() or weight.T.is_contiguous())
        and not torch.is_autocast_enabled("cpu")
        and onednn_works()
    ):
        return functional.linear(x, weight, bias)
    return _Differentiable.apply(x, weight, bias)


def blank(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, device="meta"), requires_grad=False)


class Linear(nn.Module):
    """Packing, adapters and the ONNX export each put a `product` of their own in."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.weight, self.bias = blank(outputs, inputs), blank(outputs) if bias else None
        self.product: Product = linear

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x, self.weight, self.bias)


@contextmanager
def usual_kernels() -> Iterator[None]:
    """For results that must repeat to the last bit. It may not span a job's yield."""
    token = _PREFER_ONEDNN.set(False)
    try:
        yield
    finally:
        _PREFER_ONEDNN.reset(token)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if context.needs_input_grad[1] else None, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        rows, by_weight = gradient.reshape(-1, len(weight)), None
        if for_weight:  # the first operand is copied, so it is the narrower one
            x = x.reshape(len(rows), -1)
            by_weight = linear(rows.T, x.T) if len(weight) <= x.shape[1] else linear(x.T, rows.T).T
        return linear(gradient, weight.T) if for_x else None, by_weight, rows.sum(0) if for_bias else None
