"""One step of training: predict each next token, measure the loss, and move the weights against its gradient.

The blocks' matrices move by Muon, and all other weights by Adam. Both keep a running mean of the gradients. Adam
scales each entry by its own usual size. Muon instead makes a matrix's update orthogonal, so that the directions
which gradients seldom take are learned as fast as the common ones.

torch's `_foreach_` functions do one operation on each tensor of a list, in a single call.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from workbench.core.model.passes import Pass

_BALANCE_WEIGHT = 0.01
_MUON_MOMENTUM, _ADAM_BETAS = 0.9, (0.85, 0.95)
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's quintic: steep at 0, then stays near 1
_ROUNDS = 4


def next_token_loss(
    network: nn.Module, batch: Tensor, dropout: float, mask: Tensor | None, bf16: bool
) -> tuple[Tensor, Tensor]:
    """The loss on ids [B, T + 1], in nats per token, and the objective, which adds any penalty to it."""
    inputs, targets = batch[:, :-1], batch[:, 1:]  # each position's target is the token after it
    return prediction_loss(network, inputs, targets, dropout, mask, bf16)


def prediction_loss(
    network: nn.Module, inputs: Tensor, targets: Tensor, dropout: float, mask: Tensor | None, bf16: bool
) -> tuple[Tensor, Tensor]:
    """`targets` are those of the last positions. A task leaves out its prompts by giving them a target of -100."""
    imbalances: list[Tensor] = []  # a mixture of experts reports how unevenly each layer used them
    with torch.autocast(inputs.device.type, torch.bfloat16, bf16, cache_enabled=False):  # the weights stay fp32
        logits = network(
            inputs, Pass(dropout=dropout, mask=mask, on_imbalance=imbalances.append), slice(-targets.shape[1], None)
        )
    loss = (
        functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").sum() / (targets >= 0).sum()
    )
    return loss.detach(), loss + _BALANCE_WEIGHT * sum(imbalances)


def training_step(
    network: nn.Module, forward: Callable[[], tuple[Tensor, Tensor]], update: Callable[[], None]
) -> tuple[Tensor, Tensor]:
    """Learn from one batch. Returns the loss before the update, and the gradient's norm.

    `forward` is `next_token_loss` on that batch. `update` decays the matrices a little, and subtracts from each
    weight what `muon` or `adam` gives for it.
    """
    network.zero_grad()
    with torch.enable_grad():
        loss, objective = forward()
        objective.backward()
    norm = nn.utils.get_total_norm([each.grad for each in network.parameters() if each.grad is not None])
    update()
    return loss, norm


def adam(
    gradients: list[Tensor], means: list[Tensor], squares: list[Tensor], step: Tensor, rate: Tensor, shares: list[float]
) -> Sequence[Tensor]:
    """rate * mean / √(mean square), for each weight at its share of the rate. `step` counts from 1."""
    first, second = _ADAM_BETAS
    torch._foreach_lerp_(means, gradients, 1 - first)
    torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - second)
    sizes = torch._foreach_div(squares, 1 - second**step)  # both means start at 0, which these divisions make up for
    torch._foreach_sqrt_(sizes)
    torch._foreach_add_(sizes, 1e-10)
    changes = torch._foreach_div(means, sizes)
    torch._foreach_mul_(changes, shares)
    torch._foreach_mul_(changes, rate / (1 - first**step))
    return changes


def muon(gradients: list[Tensor], means: list[Tensor], rate: Tensor, whole: Callable[[Tensor], Tensor]) -> Tensor:
    """[n, rows, columns] for n matrices of one shape. `whole` gathers one that several processes share."""
    torch._foreach_lerp_(means, gradients, 1 - _MUON_MOMENTUM)
    ahead = torch._foreach_lerp(gradients, means, _MUON_MOMENTUM)  # Nesterov's momentum
    changes = orthogonalize(torch.stack(list(map(whole, ahead))))
    return changes.mul_(rate * max(1, changes.shape[1] / changes.shape[2]) ** 0.5)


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
