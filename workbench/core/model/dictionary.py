"""A dictionary of features: a sparse autoencoder, or a transcoder, which reads one site and predicts another.

    features = the k largest of relu(encoder @ x + bias)
    activation = features @ decoder + bias + error

The error stays in the pass, so a model computes the same with a dictionary as without it, until a feature is changed.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.model.products import linear
from workbench.core.model.quality import Quality
from workbench.core.model.sites import site_width

if TYPE_CHECKING:
    from workbench.core.model.passes import Pass

# What is done to a vector before it is encoded. The reconstruction undoes the first four.
SCALINGS = ("none", "centred", "standardized", "rescaled", "layer-normed", "rms-normed")
_EPS = 1e-5


def as_vectors(x: Tensor) -> Tensor:
    """A site's value as [B, T, size], in float32. Heads are laid end to end."""
    return (x.transpose(1, 2).flatten(2) if x.ndim == 4 else x).float()


def scaled(x: Tensor, scaling: str) -> tuple[Tensor, Tensor | float, Tensor | float]:
    """What the encoder reads, and the scale and shift that the decoder's output then needs."""
    if scaling in ("layer-normed", "rms-normed"):  # a block's norm, before its gain
        norm = functional.layer_norm if scaling == "layer-normed" else functional.rms_norm
        return norm(x, x.shape[-1:], eps=_EPS), 1.0, 0.0
    if scaling == "rescaled":
        scale = x.square().mean(-1, keepdim=True).sqrt().clamp(min=_EPS)
        return x / scale, scale, 0.0
    if scaling == "none":
        return x, 1.0, 0.0
    mean = x.mean(-1, keepdim=True)
    if scaling == "centred":
        return x - mean, 1.0, mean
    std = x.std(-1, keepdim=True)
    return (x - mean) / (std + _EPS), std, mean


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Dictionary:
    reads: str  # sites, which differ for a transcoder
    writes: str
    encoder: Tensor  # [features, inputs]: the keys
    encoder_bias: Tensor
    decoder: Tensor  # [features, outputs]: the values
    decoder_bias: Tensor
    k: int = 0  # with 0, every feature above zero is active
    threshold: Tensor | None = None  # JumpReLU: a feature is active only above its own
    skip: Tensor | None = None  # [outputs, inputs]: a transcoder's linear path around the features
    scaling: str = "none"
    context: int = 0  # the length of the texts that it learned from, if that is known
    source: str = ""  # the folder or hub name that opens it
    model_name: str = ""
    fingerprint: str = ""  # of that model's weights, in that precision
    precision: str = ""
    quality: Quality | None = None

    @property
    def size(self) -> int:
        return len(self.encoder)

    @cached_property
    def layer(self) -> int:
        return int(self.writes.split(".")[1])

    @cached_property
    def sites(self) -> tuple[str, str]:
        """The two that it adds to a model: its features, and its error."""
        return f"blocks.{self.layer}.features", f"blocks.{self.layer}.error"

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: x for name, x in vars(self).items() if isinstance(x, Tensor)}

    @cached_property
    def digest(self) -> str:
        """Tells one dictionary's features from another's, in notes and caches."""
        keys = self.encoder[:: 1 + self.size // 64].cpu().contiguous().numpy()
        return hashlib.sha256(f"{self.writes} {self.k} {self.scaling}".encode() + keys.tobytes()).hexdigest()[:12]

    @property
    def title(self) -> str:
        kind = "autoencoder" if self.reads == self.writes else "transcoder"
        return f"{self.writes}: {self.size:,} features ({kind})"

    def encode(self, x: Tensor) -> Tensor:
        """Coefficients [..., features] for activations [..., inputs]."""
        pre = linear(scaled(x.float(), self.scaling)[0], self.encoder, self.encoder_bias)
        if self.k:
            values, chosen = pre.topk(self.k, sorted=False)
            return torch.zeros_like(pre).scatter(-1, chosen, values.relu())
        return pre.relu() if self.threshold is None else pre.relu() * (pre > self.threshold)

    def reconstruct(self, x: Tensor, features: Tensor | None = None) -> Tensor:
        given, scale, shift = scaled(x.float(), self.scaling)
        decoded = linear(self.encode(x) if features is None else features, self.decoder.T, self.decoder_bias)
        return (decoded if self.skip is None else decoded + linear(given, self.skip)) * scale + shift

    def spliced(self, read: Tensor, written: Tensor, call: Pass) -> Tensor:
        """The value of the site that it writes, after what hooks and interventions do to the features and error."""
        x, (features_site, error_site) = as_vectors(read), self.sites
        # A text's first token is an outlier that no dictionary learns from. All of it counts as error.
        features = self.encode(x) * (call.positions_of(x) > 0)[..., None]
        moved = call.site(features_site, features.clone()) - features
        is_only_read = x.is_cpu and not (moved.requires_grad or call.reaches(error_site) or moved.any())
        if is_only_read:
            return written
        change = linear(moved, self.decoder.T) * scaled(x, self.scaling)[1]
        if call.reaches(error_site):
            error = as_vectors(written) - self.reconstruct(x, features)
            change = change + (call.site(error_site, error.clone()) - error)
        if written.ndim == 4:
            change = change.unflatten(-1, (written.shape[1], -1)).transpose(1, 2)
        return written + change.to(written.dtype)

    def check(self, config: ModelConfig) -> None:
        inputs, outputs, size = site_width(self.reads, config), site_width(self.writes, config), self.size
        if self.reads not in (self.writes, f"blocks.{self.layer}.mlp.in"):
            raise WorkbenchError(f"A transcoder must stand for one feed-forward layer, and this reads {self.reads}.")
        if self.encoder.shape[1:] != (inputs,):
            raise WorkbenchError(
                f"The dictionary was made for another model or site: it reads {self.encoder.shape[-1]:,} numbers, "
                f"and {self.reads} has {inputs:,}."
            )
        shapes = {"encoder": (size, inputs), "decoder": (size, outputs), "decoder_bias": (outputs,)}
        shapes |= {"encoder_bias": (size,), "threshold": (size,), "skip": (outputs, inputs)}
        faults = [name for name, x in self.tensors.items() if x.shape != shapes[name] or not x.sum().isfinite()]
        faults += ["k"] * (type(self.k) is not int or not 0 <= self.k <= size)
        faults += ["scaling"] * (self.scaling not in SCALINGS)
        if faults or not size:
            raise WorkbenchError(f"The dictionary is damaged: look at its {', '.join(faults) or 'encoder'}.")
