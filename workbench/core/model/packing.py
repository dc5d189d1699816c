"""Frozen matrices laid out for the CPU's kernels.

torch repacks a matrix for every product, which for a few dozen rows takes longer than the arithmetic.
Packing once makes such products two to three times as fast, at the price of a copy.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from workbench.core.model.devices import free_bytes
from workbench.core.model.networks import network_with
from workbench.core.model.products import Linear, onednn_linear, onednn_works, pack
from workbench.core.model.transformer import Transformer

_WORTH_PACKING = 200_000  # entries; a smaller matrix stays in cache anyway


class PackedProduct:
    """x @ weight.T + bias, with a gradient for x alone. Each direction is packed when it is first needed."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight, bias

    @cached_property
    def ahead(self) -> Tensor:
        return pack(self.weight)

    @cached_property
    def back(self) -> Tensor:
        return pack(self.weight.T)

    def __call__(self, x: Tensor, *_: Tensor | None) -> Tensor:
        if not x.numel():
            return x.new_empty(*x.shape[:-1], len(self.weight))
        return _Differentiable.apply(x, self) if x.requires_grad else onednn_linear(x, self.ahead, self.bias)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, product: PackedProduct) -> Tensor:
        context.product = product
        return onednn_linear(x, product.ahead, product.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return onednn_linear(gradient, context.product.back, None), None


def _size(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def packed(network: Transformer) -> Transformer:
    """The same function on the same tensors. Where packing is of no use or memory is short, the network itself."""
    table = network.token_table
    suits = table.is_cpu and table.dtype == torch.float32 and onednn_works()
    if not suits or 3 * _size(network.parameters()) > free_bytes(table.device):
        return network
    twin = network_with(network.config, network.state_dict())
    for module in twin.modules():
        if isinstance(module, Linear) and module.weight.numel() >= _WORTH_PACKING:
            module.product = PackedProduct(module.weight, module.bias)
    if twin.unembedding.numel() >= _WORTH_PACKING:
        twin.head_product = PackedProduct(twin.unembedding, twin.head_bias)
    return twin
