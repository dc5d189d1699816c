"""A family's tensors to ours, and back."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.model.families import Family
from workbench.core.model.networks import blank_network

# Masks and frequencies that old checkpoints stored, though the config determines them.
_DERIVED = re.compile(r"\.(attn|attention)\.(masked_)?bias$|\.inv_freq$")


def _their_names(ours: str, family: Family) -> list[str]:
    """Without the family's prefix."""
    if ours in family.tensors:
        return [family.tensors[ours]]
    module, kind = ours.rsplit(".", 1)
    parent = ""
    if module.startswith("blocks."):
        _, layer, module = module.split(".", 2)
        parent = f"{family.blocks}.{layer}."
    names = family.modules[module]
    return [f"{parent}{name}.{kind}" for name in ([names] if isinstance(names, str) else names)]


def _to_their_layout(ours: str, tensor: Tensor, family: Family, config: ModelConfig) -> list[Tensor]:
    if len(_their_names(ours, family)) > 1:
        return list(tensor.split(config.qkv_widths))
    return [_swap_layout(ours, tensor, family, (3, config.heads))]


def _swap_layout(ours: str, tensor: Tensor, family: Family, qkv_order: tuple[int, int]) -> Tensor:
    if family.layout == "transposed" and ours.startswith("blocks."):
        return tensor.t()  # a view: matrix products read it as it lies in the mapped file
    if family.layout == "qkv_by_head" and ".qkv." in ours:
        return tensor.unflatten(0, (*qkv_order, -1)).transpose(0, 1).reshape(tensor.shape)
    return tensor


def read_weights(
    stored: Mapping[str, Tensor], family: Family | None, config: ModelConfig
) -> Iterator[tuple[str, Tensor]]:
    """Our tensors one by one, checked against the config. With no family, the names are already ours."""
    unread = {name.removeprefix(family.prefix if family else ""): each for name, each in stored.items()}
    if family and "lm_head.weight" in unread:  # transformers 5 may save Pythia's head under this name
        unread[family.tensors["head"]] = unread.pop("lm_head.weight")
    if family and config.tied and (head := unread.pop(family.tensors["head"], None)) is not None:
        table = unread.setdefault(family.tensors["token_table"], head)
        if not torch.equal(head, table):
            raise WorkbenchError("config.json ties the head to the embeddings, but the two differ.")

    for ours, expected in blank_network(config).state_dict().items():
        names = _their_names(ours, family) if family else [ours]
        sizes = config.qkv_widths if len(names) > 1 else [len(expected)]
        parts = []
        for name, size in zip(names, sizes, strict=True):
            if name not in unread:
                raise WorkbenchError(f"The weights are incomplete: {name} is missing.")
            part, shape = unread.pop(name), (size, *expected.shape[1:])
            if family and part.numel() == torch.Size(shape).numel():
                part = _swap_layout(ours, part, family, (config.heads, 3))
            if part.shape != shape or not part.is_floating_point():
                raise WorkbenchError(
                    f"The weights do not match config.json: {name} is {part.dtype} {list(part.shape)}, "
                    f"where floats of shape {list(shape)} are expected."
                )
            parts.append(part)
        yield ours, torch.cat(parts) if len(parts) > 1 else parts[0]
    if extra := [name for name in unread if not _DERIVED.search(name)]:
        raise WorkbenchError(f"The weights hold {extra[0]}, which the model in config.json has no place for.")


def write_weights(weights: Mapping[str, Tensor], family: Family, config: ModelConfig) -> dict[str, Tensor]:
    stored = {}
    for ours, tensor in weights.items():
        prefix = "" if ours.startswith("head") else family.prefix
        parts = _to_their_layout(ours, tensor, family, config)
        for name, part in zip(_their_names(ours, family), parts, strict=True):
            # safetensors refuses views that share memory, as q, k and v do.
            stored[prefix + name] = part.clone() if len(parts) > 1 else part.contiguous()
    return stored


def _with_a_silent_neuron(config: ModelConfig, weights: dict[str, Tensor]) -> tuple[ModelConfig, dict[str, Tensor]]:
    """No family can leave its feed-forward layers out, so each gets one neuron whose weights are all zero."""
    config = replace(config, mlp_width=1)
    shapes = {name: x.shape for name, x in blank_network(config).state_dict().items() if ".mlp." in name}
    return config, weights and weights | {name: weights["token_table"].new_zeros(x) for name, x in shapes.items()}


def in_hub_terms(config: ModelConfig, weights: dict[str, Tensor]) -> tuple[ModelConfig, dict[str, Tensor]]:
    """Restate the design trained here as the same function in Qwen3's terms. Others keep their own."""
    if not config.mlp_width:
        config, weights = _with_a_silent_neuron(config, weights)
    if config.norm != "rms":
        return config, weights
    weights = dict(weights)
    if config.activation == "relu_squared" and not config.gated:  # relu(x) * x is relu(x) squared
        config = replace(config, activation="relu", gated=True)
        weights |= {name.replace(".up.", ".gate."): w.clone() for name, w in weights.items() if ".up." in name}
    if config.rotary_interleaved and config.rotary_fraction == 1:
        # A query-key product does not change when the channels of both are reordered alike.
        config = replace(config, rotary_interleaved=False)
        order = torch.arange(config.head_width).view(-1, 2).T.flatten()
        for name, tensor in weights.items():
            if ".qkv." in name:
                heads = tensor.unflatten(0, (-1, config.head_width))
                turned = config.heads + config.kv_heads
                weights[name] = torch.cat([heads[:turned, order], heads[turned:]]).flatten(0, 1)
            elif ".q_norm." in name or ".k_norm." in name:
                weights[name] = tensor[order]
    return config, weights
