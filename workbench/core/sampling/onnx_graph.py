"""The one transformer as an ONNX graph. It depends on the design alone: weights are attached when it is used."""

import hashlib
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from workbench.core.model.cache import Past
from workbench.core.model.config import ModelConfig
from workbench.core.model.edits import Update
from workbench.core.model.interventions import Intervention
from workbench.core.model.masks import additive
from workbench.core.model.networks import blank_network, network_with
from workbench.core.model.passes import Hook, Pass
from workbench.core.model.products import Linear
from workbench.core.model.transformer import Transformer
from workbench.core.storage import cache_dir

_REVISION = 2  # of the graph's inputs and the int8 layout; raising it leaves older cache entries unused
_OPSET = 20
MATRIX, HEAD = ".matrix", "output"  # the ending of every matrix [inputs, outputs], and the head's name
WEIGHTS_FILE = "model.onnx.data"
_PLAIN_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu_squared": lambda x: (positive := x.relu()) * positive,
}


def engine_key(*parts: object) -> str:
    return hashlib.sha256(repr((_REVISION, version("lm-workbench"), *parts)).encode()).hexdigest()[:32]


def graph_path(config: ModelConfig, steerable: bool) -> Path:
    return cache_dir() / "graphs" / f"{engine_key(asdict(config), steerable)}.safetensors"


def cache_names(config: ModelConfig, kind: str) -> list[str]:
    return [f"{kind}.{layer}.{part}" for layer in range(config.layers) for part in ("key", "value")]


def steering_names(config: ModelConfig) -> list[str]:
    parts = "edit_keys", "edit_values", "neuron_gains", "head_gains"
    return [f"{part}.{layer}" for layer in range(config.layers) for part in parts]


def graph_supports(intervention: Intervention) -> bool:
    """The graph has a gain for each head and neuron."""
    return intervention.is_dial and intervention.operation == "scale" and "features" not in intervention.site


def graph_weights(network: Transformer, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A network's weights under the graph's names. Matrices are transposed views."""
    named = {f"{HEAD}{MATRIX}": weights.get("head", weights["token_table"]).T}
    linear = {f"{name}.weight" for name, module in network.named_modules() if isinstance(module, Linear)}
    for name, tensor in weights.items():
        if name in linear:
            named[f"network.{name.removesuffix('.weight')}{MATRIX}"] = tensor.T
        elif name != "head":
            named[f"network.{name}"] = tensor
    return named


def _rms_norm(x: Tensor, _: Sequence[int], weight: Tensor, eps: float) -> Tensor:
    return x / (x.pow(2).mean(-1, keepdim=True) + eps).sqrt() * weight


class _InExportableTerms(TorchFunctionMode):
    """Restates the two fused functions that the exporter lacks."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self._config = config

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, *_: Any, **__: Any) -> Tensor:
        config = self._config

        def regrouped(x: Tensor, heads: int) -> Tensor:  # queries that share keys are stacked, not the keys copied
            return x if config.heads == config.kv_heads else x.reshape(x.shape[0], heads, -1, x.shape[3])

        scores = regrouped(regrouped(q * config.head_width**-0.5, config.kv_heads) @ k.transpose(2, 3), config.heads)
        scores = scores + additive(mask)
        return regrouped(regrouped(scores.softmax(-1), config.kv_heads) @ v, config.heads)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        restated: dict[Any, Any] = {
            functional.scaled_dot_product_attention: self._attend,
            functional.rms_norm: _rms_norm,
        }
        return restated.get(func, func)(*args, **kwargs or {})


def _product(owner: nn.Module, x: Tensor, _: Tensor, bias: Tensor | None) -> Tensor:
    product = x @ owner.get_buffer(MATRIX[1:])
    return product if bias is None else product + bias


class _Step(nn.Module):
    """A steerable step also takes edits and gains, and gives logits at the last `keep` positions only."""

    def __init__(self, config: ModelConfig, steerable: bool) -> None:
        super().__init__()
        zeros = {name: torch.zeros(()).expand(each.shape) for name, each in blank_network(config).state_dict().items()}
        self.network, self.output, self._steerable = network_with(config, zeros), nn.Module(), steerable
        self.output.register_buffer(MATRIX[1:], torch.zeros(()).expand(config.width, config.vocab_size))
        self.network.head_product = partial(_product, self.output)
        for module in self.network.modules():
            if isinstance(module, Linear):
                module.register_buffer(MATRIX[1:], torch.zeros(()).expand(module.weight.shape[::-1]))
                module.product = partial(_product, module)
            elif hasattr(module, "activation") and config.activation in _PLAIN_ACTIVATIONS:
                vars(module)["activation"] = _PLAIN_ACTIVATIONS[config.activation]

    def forward(self, ids: Tensor, real: Tensor, positions: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        network, layers = self.network, range(self.network.config.layers)
        past, updates = Past({n: (rest[2 * n], rest[2 * n + 1]) for n in layers}), []
        hooks: dict[str, Hook] = {}
        for n in layers if self._steerable else ():
            keys, values, neurons, heads = rest[2 * len(layers) + 4 * n :][:4]
            updates.append(Update(n, keys.t(), values))
            hooks |= {f"blocks.{n}.mlp.post": neurons.mul, f"blocks.{n}.attn.z": heads.mul}
        call = Pass(hooks=hooks, updates=updates, cache=past, positions=positions, mask=real[:, None] > 0)
        with _InExportableTerms(network.config):
            final = network.run(network.embed(ids, call), call)
            logits = network.unembed(final[:, -rest[-1] :] if self._steerable else final)
        return logits, *(part for n in layers for part in past.layers[n])


def trace_graph(config: ModelConfig, steerable: bool) -> bytes:
    """Its weights are inputs. This cannot be paused, so the window leaves it to a child process."""
    new = torch.zeros(2, 2, dtype=torch.long)
    given = {"input_ids": new, "attention_mask": torch.ones(2, 3, dtype=torch.long), "position_ids": new.clone()}
    axes = {name: {0: "batch", 1: "total" if "mask" in name else "new"} for name in (*given, "logits")}
    for name, present in zip(cache_names(config, "past_key_values"), cache_names(config, "present"), strict=True):
        given[name] = torch.zeros(2, config.kv_heads, 1, config.head_width)
        axes |= {name: {0: "batch", 2: "past"}, present: {0: "batch", 2: "total"}}
    if steerable:
        neurons = config.mlp_width
        shapes = [(neurons, 3), (3, config.width), (1, 1, neurons), (1, config.heads, 1, 1)] * config.layers
        for name, shape in zip(steering_names(config), shapes, strict=True):
            given[name] = torch.zeros(shape)
            axes |= {name: {int("keys" in name): f"rank{name.split('.')[1]}"}} if "edit" in name else {}
        given["keep"], axes["logits"][1] = torch.tensor(2), "kept"
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # about branches on sizes, which all go the same way with a mask
        torch.onnx.export(
            _Step(config, steerable),
            tuple(given.values()),
            file,  # type: ignore[arg-type]
            input_names=list(given),
            output_names=["logits", *cache_names(config, "present")],
            dynamic_axes=axes,
            opset_version=_OPSET,
            export_params=False,
            keep_initializers_as_inputs=True,  # or the blank weights, being equal, would be merged
            do_constant_folding=False,
            dynamo=False,  # several times as quick as the newer exporter
        )
    return file.getvalue()
