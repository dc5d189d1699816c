"""Running the graph in ONNX Runtime."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_metadata, read_tensors
from workbench.core.sampling.engines import Engine
from workbench.core.sampling.onnx_graph import cache_names

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_SMALL_BYTES = 2**22  # of weights: below this, a second thread costs more than it gives


def read_graph(path: Path, weights: Mapping[str, Tensor], precision: str) -> tuple[bytes, dict[str, np.ndarray]]:
    """A graph, and the weights that it reads, in the order in which it declares them."""
    names = json.loads(read_metadata(path)[precision])
    arrays = {name: weights[name].cpu().contiguous().numpy() for name in names}
    return read_tensors(path)[precision].numpy().tobytes(), arrays


def start_session(source: bytes | Path, arrays: Mapping[str, np.ndarray], provider: str = CPU) -> Any:
    options = onnxruntime.SessionOptions()
    small = 0 < sum(each.nbytes for each in arrays.values()) < _SMALL_BYTES
    options.intra_op_num_threads, options.log_severity_level = 1 if small else torch.get_num_threads(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # other work needs the cores between runs
    values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays.values()))
    options.add_external_initializers(list(arrays), values)
    available = provider in onnxruntime.get_available_providers()
    session = available and onnxruntime.InferenceSession(source, options, providers=[provider], enable_fallback=False)
    if not session or provider not in session.get_providers():  # it falls back to the CPU without a word
        raise WorkbenchError("ONNX Runtime's CUDA provider does not load here. Choose another engine.")
    return session


def steering(model: Model) -> dict[str, np.ndarray]:
    """The model's edits and gains, as the graph's inputs."""
    config, call = model.network.config, model.call()
    feed: dict[str, np.ndarray] = {}
    for layer in range(config.layers):
        own = [update for update in model.updates if update.layer == layer]
        keys = torch.cat([torch.zeros(0, config.mlp_width), *(update.keys.cpu() for update in own)])
        values = torch.cat([torch.zeros(0, config.width), *(update.values.cpu() for update in own)])
        feed |= {
            f"edit_keys.{layer}": keys.T.contiguous().numpy(),
            f"edit_values.{layer}": values.numpy(),
            f"neuron_gains.{layer}": call.site(f"blocks.{layer}.mlp.post", torch.ones(1, 1, config.mlp_width)).numpy(),
            f"head_gains.{layer}": call.site(f"blocks.{layer}.attn.z", torch.ones(1, config.heads, 1, 1)).numpy(),
        }
    return feed


class OnnxEngine(Engine):
    uses_torch_threads = False

    def __init__(self, session: Any, config: ModelConfig, steered: Mapping[str, np.ndarray], label: str) -> None:
        super().__init__()
        self._session, self._config, self._steered, self.label = session, config, steered, label
        self._names = cache_names(config, "past_key_values")
        self._inputs = {each.name for each in session.get_inputs()}
        self._past: list[np.ndarray] = []

    def _advance(self, ids: np.ndarray, positions: np.ndarray, real: np.ndarray, count: int) -> Tensor:
        known, config = real.shape[1] - ids.shape[1], self._config
        if not known:
            self._past = [np.zeros((len(ids), config.kv_heads, 0, config.head_width), np.float32)] * len(self._names)
        elif self._past[0].shape[2] > known:
            self._past = [each[:, :, :known] for each in self._past]
        given = {"input_ids": ids, "attention_mask": real, "position_ids": positions, "keep": count}
        feed = {name: np.asarray(value, np.int64) for name, value in given.items() if name in self._inputs}
        feed |= {**self._steered, **dict(zip(self._names, self._past, strict=True))}
        logits, *self._past = self._session.run(None, feed)
        return torch.from_numpy(logits[:, -count:])

    def _pick(self, rows: list[int]) -> None:
        self._past = [each[rows] for each in self._past]
