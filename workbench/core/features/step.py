"""One step of a top-k dictionary (Gao et al. 2024): the gradient of its squared error, then Adam.

Only k of the features touch each token, so everything but the encoder's product is a sum over those. Autograd would
do it too, and take several times as long.
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from workbench.core.model.products import linear

_GROUP = 8
_BETAS, _ENCODER_SHARE = (0.8, 0.995), 0.3  # of the learning rate: its weights are the smaller


class Weights(NamedTuple):
    encoder: Tensor  # [features, inputs]
    encoder_bias: Tensor
    decoder: Tensor  # [features, outputs]
    decoder_bias: Tensor


def _largest(x: Tensor, k: int) -> Tensor:
    """The columns of each row's k largest, as far as those are positive."""
    if not x.is_cpu:
        return x.topk(k, sorted=False).indices
    # NumPy partitions integers seven times as fast. Positive floats sort as integers do, and lend their last bits.
    mask = 2 ** (x.shape[1] - 1).bit_length() - 1
    keys = x.float().view(torch.int32).bitwise_and(~mask).bitwise_or_(torch.arange(x.shape[1], dtype=torch.int32))
    return torch.from_numpy(np.partition(keys.numpy(), -k)[:, -k:] & mask).long()


def _top_k(pre: Tensor, k: int) -> Tensor:
    """The k largest lie in the k groups with the largest maxima, which is quicker to search."""
    groups = pre.shape[1] // _GROUP
    if pre.shape[1] % _GROUP or groups < 4 * k:
        return _largest(pre, k)
    grouped = pre.unflatten(1, (_GROUP, groups))
    best = _largest(grouped.amax(1), k)
    places = _largest(grouped.gather(2, best[:, None].expand(-1, _GROUP, -1)).flatten(1), k)
    return places // k * groups + best.gather(1, places % k)


def _products(rows: Tensor, table: Tensor, chosen: Tensor) -> Tensor:
    """[n, k]: each row times the k rows of the table that it chose."""
    if not rows.is_cpu:
        return (table[chosen] @ rows[..., None])[..., 0]
    starts, zeros = torch.arange(0, chosen.numel() + 1, chosen.shape[1]), torch.zeros(chosen.numel())
    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        wanted = torch.sparse_csr_tensor(
            starts, chosen.flatten(), zeros, (len(rows), len(table)), check_invariants=False
        )
        products: Tensor = torch.sparse.sampled_addmm(wanted, rows, table.T, beta=0).values()
    return products.view_as(chosen)


def gradients(weights: Weights, x: Tensor, y: Tensor, k: int) -> tuple[Tensor, Weights, Tensor]:
    """For inputs x and targets y [n, size]: the errors, the gradient of half their squares' sum, and what fired.

    The encoder's product is in x's precision, and all else in float32.
    """
    pre = linear(x, weights.encoder.to(x.dtype)).add_(weights.encoder_bias.to(x.dtype))
    chosen = _top_k(pre, k)  # [n, k]
    values = pre.gather(1, chosen).float().relu_()
    errors = embedding_bag(chosen, weights.decoder, per_sample_weights=values, mode="sum")
    errors.add_(weights.decoder_bias).sub_(y)
    by_value = _products(errors, weights.decoder, chosen) * (values > 0)

    # For each feature, sums over the tokens that chose it.
    features, order = chosen.flatten().int().sort()
    starts = torch.searchsorted(features, torch.arange(len(weights.encoder), device=x.device, dtype=features.dtype))
    by_encoder, by_decoder = (
        embedding_bag(order // k, rows, starts, per_sample_weights=shares.flatten()[order], mode="sum")
        for rows, shares in ((x.float(), by_value), (errors, values))
    )
    by_bias, activity = (
        torch.zeros_like(weights.encoder_bias).index_add_(0, chosen.flatten(), each.flatten())
        for each in (by_value, values)
    )
    return errors, Weights(by_encoder, by_bias, by_decoder, errors.sum(0)), activity > 0


def adam(weights: Weights, found: Weights, means: Weights, squares: Weights, step: int, rate: float) -> None:
    """In one kernel: in separate operations it would take as long as the rest of the step. `step` counts from 1."""
    for name, weight, gradient, mean, square in zip(Weights._fields, weights, found, means, squares, strict=True):
        own = rate * (_ENCODER_SHARE if name == "encoder" else 1)
        torch._fused_adam_(
            *([weight], [gradient], [mean], [square], [], [weight.new_full((), step)]),
            lr=own, beta1=_BETAS[0], beta2=_BETAS[1], weight_decay=0, eps=1e-6, amsgrad=False, maximize=False,
        )  # fmt: skip
