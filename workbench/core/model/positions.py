"""The ways in which a model can tell positions apart, beside a learned table."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.model.config import ModelConfig

DISTANCES = 32  # relative positions tell this many apart, and treat all further ones alike


def rotary_turns(config: ModelConfig, positions: Tensor) -> Tensor:
    """Unit complex numbers [rows, T, 1, rotary_width / 2] for positions [rows, T]."""
    exponents = torch.arange(0, config.rotary_width, 2, device=positions.device).float() / config.rotary_width
    frequencies = 1.0 / config.rotary_base**exponents
    if stretch := config.rotary_stretch:
        untouched = torch.zeros_like(frequencies)
        if stretch.original_context:
            turns = frequencies * stretch.original_context / (2 * math.pi)
            untouched = ((turns - stretch.low_turns) / (stretch.high_turns - stretch.low_turns)).clamp(0, 1)
        frequencies = torch.lerp(frequencies / stretch.factor, frequencies, untouched)
    angles = positions[..., None, None].float() * frequencies
    if torch.jit.is_tracing():  # ONNX has no complex numbers: cosines and sines, side by side
        return torch.cat([angles.cos(), angles.sin()], dim=-1)
    return torch.complex(angles.cos(), angles.sin())


def rotate(x: Tensor, turns: Tensor, config: ModelConfig) -> Tensor:
    """Turn the first channels of each head in x [rows, T, heads, head_width]."""
    width, interleaved = config.rotary_width, config.rotary_interleaved
    if width == config.head_width:
        return _turn(x, turns, width // 2, interleaved)
    return torch.cat([_turn(x[..., :width], turns, width // 2, interleaved), x[..., width:]], dim=-1)


def _turn(x: Tensor, turns: Tensor, half: int, interleaved: bool) -> Tensor:
    if not turns.is_complex():
        real, imaginary = (x[..., ::2], x[..., 1::2]) if interleaved else x.split(half, dim=-1)
        cos, sin = turns.split(half, dim=-1)
        parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
        return torch.stack(parts, dim=-1).flatten(3) if interleaved else torch.cat(parts, dim=-1)
    if interleaved:  # neighbouring channels are one complex number: a single pass over memory
        pairs = torch.view_as_complex(x.float().unflatten(-1, (half, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)
    turned = torch.complex(*x.float().chunk(2, dim=-1)) * turns
    return torch.cat([turned.real, turned.imag], dim=-1).to(x.dtype)


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[rows, T, width]: the sine and cosine of each frequency side by side."""
    angles = positions[..., None] / 10000 ** (torch.arange(0, width, 2, device=positions.device) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def distance_bias(
    config: ModelConfig,
    table: Tensor | None,
    layer: int,
    new: int,
    total: int,
    device: torch.device,
    columns: Tensor | None = None,
) -> Tensor | None:
    """What is added to the scores of the last `new` of `total` positions: [heads, new, total], if anything."""
    banded = config.window is not None and layer % 2
    if not (banded or config.positions in ("relative", "alibi")):
        return None
    columns = torch.arange(total, device=device) if columns is None else columns
    distance = (columns[total - new :, None] - columns).clamp(min=0)
    if table is not None:
        bias = functional.embedding(distance.clamp(max=DISTANCES - 1), table.t().float()).permute(2, 0, 1)
    else:
        slopes = 2 ** (-8 * torch.arange(1, config.heads + 1, device=device) / config.heads)
        bias = slopes[:, None, None] * -distance * float(config.positions == "alibi")
    return bias.masked_fill(distance >= config.window, -torch.inf) if banded and config.window else bias
