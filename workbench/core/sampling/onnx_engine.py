"""Running the graph in ONNX Runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.model.model import Model
from workbench.core.sampling.onnx_graph import HEAD, MATRIX, cache_names
from workbench.core.sampling.quantizing import BLOCK
from workbench.core.sampling.readers import Reader

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_SMALL_BYTES = 2**22  # of weights: below this, a second thread costs more than it gives


def with_int8_products(graph: onnx.ModelProto, weights: Mapping[str, Tensor]) -> None:
    """Replace each product whose matrix was quantized."""
    nodes = []
    for node in graph.graph.node:
        name = node.input[1].removesuffix(MATRIX) if node.op_type == "MatMul" else ""
        if f"{name}.codes" not in weights:
            nodes.append(node)
            continue
        inputs = [node.input[0], f"{name}.codes", f"{name}.scales"]
        if name == HEAD:
            nodes.append(helper.make_node("Sub", [inputs[0], f"{name}.mean"], [f"{name}.centred"]))
            nodes.append(helper.make_node("Mul", [f"{name}.centred", f"{name}.gain"], [f"{name}.even"]))
            inputs = [f"{name}.even", *inputs[1:], "", "", f"{name}.offset"]
        layout = dict(zip("KN", weights[name + MATRIX].shape, strict=True), block_size=BLOCK, bits=8, accuracy_level=4)
        nodes.append(helper.make_node("MatMulNBits", inputs, node.output, domain="com.microsoft", **layout))
    graph.graph.ClearField("node")
    graph.graph.node.extend(nodes)
    graph.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def attach(graph: onnx.ModelProto, weights: Mapping[str, Tensor], file: str) -> dict[str, np.ndarray]:
    """Declare the weights that the graph reads as lying one after another in `file`, and return them."""
    used = {name for node in graph.graph.node for name in node.input}
    inputs = [each for each in graph.graph.input if each.name in used and each.name not in weights]
    graph.graph.ClearField("input")
    graph.graph.input.extend(inputs)
    arrays = {name: tensor.cpu().contiguous().numpy() for name, tensor in weights.items() if name in used}
    offset = 0
    for name, array in arrays.items():
        declared = graph.graph.initializer.add(name=name, dims=array.shape, data_location=TensorProto.EXTERNAL)
        declared.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        for key, value in {"location": file, "offset": offset, "length": array.nbytes}.items():
            declared.external_data.add(key=key, value=str(value))
        offset += array.nbytes
    return arrays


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


def load_session(path: Path, weights: Mapping[str, Tensor], provider: str = CPU) -> Any:
    graph = onnx.load(path)
    if any(name.endswith(".codes") for name in weights):
        with_int8_products(graph, weights)
    arrays = attach(graph, weights, "memory")
    return start_session(graph.SerializeToString(), arrays, provider)


def steering(model: Model) -> dict[str, np.ndarray]:
    """The model's edits and gains, as the graph's inputs."""
    config = model.network.config
    feed: dict[str, np.ndarray] = {}
    for layer in range(config.layers):
        own = [update for update in model.updates if update.layer == layer]
        keys = torch.cat([torch.zeros(0, config.mlp_width), *(update.keys.cpu() for update in own)])
        values = torch.cat([torch.zeros(0, config.width), *(update.values.cpu() for update in own)])
        feed |= {
            f"edit_keys.{layer}": keys.T.contiguous().numpy(),
            f"edit_values.{layer}": values.numpy(),
            f"neuron_gains.{layer}": np.ones(config.mlp_width, np.float32),
            f"head_gains.{layer}": np.ones((config.heads, 1, 1), np.float32),
        }
    for each in model.interventions:
        feed[f"{each.unit.kind}_gains.{each.unit.layer}"][each.unit.index] = each.level
    return feed


class OnnxReader(Reader):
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
