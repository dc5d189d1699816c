"""Frozen matrices laid out for the CPU's kernels.

torch repacks a matrix for every product, which for a few dozen rows takes longer than the arithmetic.
Packing once makes such products two to three times as fast, at the price of a copy.

In mixed precision the products are in bf16, and all else stays fp32. That is for searches, never for what is shown.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from workbench.core.model.devices import free_bytes
from workbench.core.model.networks import network_with
from workbench.core.model.passes import Pass
from workbench.core.model.products import Linear, onednn_linear, onednn_works, pack
from workbench.core.model.transformer import Transformer

HAS_FAST_BF16 = any(torch.cpu.get_capabilities().get(each) for each in ("avx512_bf16", "amx_bf16"))
_TRIAL_TOKENS, _CLOSE = 32, 0.04
_WORTH_PACKING = 200_000  # entries; a smaller matrix stays in cache anyway


class PackedProduct:
    """x @ weight.T + bias, with a gradient for x alone. Each direction is packed when it is first needed."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, centred: bool = False) -> None:
        self._weight, self._dtype, self._centred = weight, dtype, centred
        self._bias = None if bias is None else bias.to(dtype)

    def _matrix(self) -> Tensor:
        return (self._weight - self._weight.mean(0) if self._centred else self._weight).to(self._dtype)

    @cached_property
    def _ahead(self) -> Tensor:
        return pack(self._matrix())

    @cached_property
    def _back(self) -> Tensor:
        return pack(self._matrix().T)

    def forward(self, x: Tensor) -> Tensor:
        return self.unwidened(x).float()

    def unwidened(self, x: Tensor, *_: Tensor | None) -> Tensor:
        return onednn_linear(x.to(self._dtype), self._ahead, self._bias)

    def backward(self, gradient: Tensor) -> Tensor:
        return onednn_linear(gradient.to(self._dtype), self._back, None).float()

    def __call__(self, x: Tensor, *_: Tensor | None) -> Tensor:
        if not x.numel():
            return x.new_empty(*x.shape[:-1], len(self._weight))
        return _Differentiable.apply(x, self) if x.requires_grad else self.forward(x)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, product: PackedProduct) -> Tensor:
        context.product = product
        return product.forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.product.backward(gradient), None


def _size(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def packed(network: Transformer, dtype: torch.dtype = torch.float32) -> Transformer:
    """The same function on the same tensors. Where packing is of no use or memory is short, the network itself."""
    table = network.token_table
    suits = table.is_cpu and table.dtype == torch.float32 and onednn_works()
    if not suits or 3 * _size(network.parameters()) > free_bytes(table.device):
        return network
    twin = network_with(network.config, network.state_dict())
    for module in twin.modules():
        if isinstance(module, Linear) and module.weight.numel() >= _WORTH_PACKING:
            module.product = PackedProduct(module.weight, module.bias, dtype)
    if twin.unembedding.numel() >= _WORTH_PACKING:
        # Softmax ignores what all logits share. In GPT-2 that is about -100, beside which bf16 would lose the rest.
        twin.head_product = PackedProduct(twin.unembedding, twin.head_bias, dtype, centred=dtype != torch.float32)
    return twin


def rough(mixed: Transformer) -> Transformer:
    """A mixed network whose activations stay in bf16 within a block, which saves a tenth. It has no gradient."""
    products = {name: x.product for name, x in mixed.blocks.named_modules() if isinstance(x, Linear)}
    if not (fast := {name: x for name, x in products.items() if isinstance(x, PackedProduct)}) or fast != products:
        return mixed
    twin = network_with(mixed.config, mixed.state_dict())
    for name, module in twin.blocks.named_modules():
        if isinstance(module, Linear):
            module.product = fast[name].unwidened
    twin.head_product = mixed.head_product
    return twin


def is_close(twin: Transformer, network: Transformer) -> bool:
    """Whether the last residuals of a trial text agree. The first token's is left out, as it would hide the rest."""
    if twin is network:
        return True
    config = network.config
    ids = torch.arange(300, 300 + min(_TRIAL_TOKENS, config.context), device=network.device)[None] % config.vocab_size
    ours, exact = (each.run(each.embed(ids, Pass()), Pass())[0, 1:] for each in (twin, network))
    return bool((ours - exact).norm() <= _CLOSE * (exact - exact.mean(0)).norm())
