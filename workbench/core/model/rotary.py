"""Rotary position embeddings."""

import math

import torch
from torch import Tensor

from workbench.core.model.config import ModelConfig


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
    return torch.complex(angles.cos(), angles.sin())


def rotate(x: Tensor, turns: Tensor, interleaved: bool) -> Tensor:
    """Turn the first channels of each head in x [rows, T, heads, head_width]."""
    half = turns.shape[-1]
    if 2 * half < x.shape[-1]:
        return torch.cat([rotate(x[..., : 2 * half], turns, interleaved), x[..., 2 * half :]], dim=-1)
    if interleaved:  # neighbouring channels are one complex number: a single pass over memory
        pairs = torch.view_as_complex(x.float().unflatten(-1, (half, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)
    turned = torch.complex(*x.float().chunk(2, dim=-1)) * turns
    return torch.cat([turned.real, turned.imag], dim=-1).to(x.dtype)
