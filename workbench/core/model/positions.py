"""The ways in which a model can tell positions apart, beside a learned table."""

import math

import torch
from torch import Tensor

from workbench.core.model.config import ModelConfig


def rope_table(config: ModelConfig, positions: Tensor) -> Tensor:
    """RoPE's rotations, as unit complex numbers [rows, T, 1, rotary_width / 2] for positions [rows, T]."""
    exponents = torch.arange(0, config.rotary_width, 2, device=positions.device).float() / config.rotary_width
    frequencies = 1.0 / config.rotary_base**exponents
    if scaling := config.rope_scaling:
        untouched = torch.zeros_like(frequencies)
        if scaling.original_context:
            cycles = frequencies * scaling.original_context / (2 * math.pi)
            untouched = (cycles - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor)
        frequencies = torch.lerp(frequencies / scaling.factor, frequencies, untouched.clamp(0, 1))
    angles = positions[..., None, None].float() * frequencies
    if torch.jit.is_tracing() or torch.compiler.is_compiling():  # neither ONNX nor Triton has complex numbers
        return torch.cat([angles.cos(), angles.sin()], dim=-1)
    return torch.complex(angles.cos(), angles.sin())


def apply_rope(x: Tensor, rope: Tensor, config: ModelConfig) -> Tensor:
    """Rotate the first channels of each head in x [rows, T, heads, head_width]."""
    width, interleaved = config.rotary_width, config.rotary_interleaved
    if width == config.head_width:
        return _rotate(x, rope, width // 2, interleaved)
    return torch.cat([_rotate(x[..., :width], rope, width // 2, interleaved), x[..., width:]], dim=-1)


def _rotate(x: Tensor, rope: Tensor, half: int, interleaved: bool) -> Tensor:
    if not rope.is_complex():
        real, imaginary = (x[..., ::2], x[..., 1::2]) if interleaved else x.split(half, dim=-1)
        cos, sin = rope.split(half, dim=-1)
        parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
        return (torch.stack(parts, dim=-1).flatten(3) if interleaved else torch.cat(parts, dim=-1)).to(x.dtype)
    if interleaved:  # neighbouring channels are one complex number: a single pass over memory
        pairs = torch.view_as_complex(x.float().unflatten(-1, (half, 2)))
        return torch.view_as_real(pairs * rope).flatten(-2).to(x.dtype)
    rotated = torch.complex(*x.float().chunk(2, dim=-1)) * rope
    return torch.cat([rotated.real, rotated.imag], dim=-1).to(x.dtype)


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[rows, T, width]: the sine and cosine of each frequency side by side."""
    angles = positions[..., None] / 10000 ** (torch.arange(0, width, 2, device=positions.device) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)
