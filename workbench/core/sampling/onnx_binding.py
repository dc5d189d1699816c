"""Making a traced graph ready to run. This is left to the child: importing onnx stalls all threads for a second."""

import json
from collections.abc import Mapping

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from workbench.core.model.config import ModelConfig
from workbench.core.model.networks import blank_network
from workbench.core.model.tensor_files import write_tensors
from workbench.core.sampling.onnx_graph import HEAD, MATRIX, WEIGHTS_FILE, graph_path, graph_weights, trace_graph
from workbench.core.sampling.quantizing import BLOCK, blank_parts

_TYPES = {torch.float32: TensorProto.FLOAT, torch.uint8: TensorProto.UINT8}


def _use_int8_products(graph: onnx.ModelProto, weights: Mapping[str, Tensor]) -> None:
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


def _declare(graph: onnx.ModelProto, weights: Mapping[str, Tensor]) -> list[str]:
    """Declare the weights that the graph reads as lying one after another in a file, and name them in that order."""
    used = {name for node in graph.graph.node for name in node.input}
    inputs = [each for each in graph.graph.input if each.name in used and each.name not in weights]
    graph.graph.ClearField("input")
    graph.graph.input.extend(inputs)
    names, offset = [name for name in weights if name in used], 0
    for name in names:
        weight = weights[name]
        declared = graph.graph.initializer.add(
            name=name, dims=weight.shape, data_type=_TYPES[weight.dtype], data_location=TensorProto.EXTERNAL
        )
        for key, value in {"location": WEIGHTS_FILE, "offset": offset, "length": weight.nbytes}.items():
            declared.external_data.add(key=key, value=str(value))
        offset += weight.nbytes
    return names


def write_graphs(config: ModelConfig, steerable: bool) -> None:
    """What `read_graph` reads."""
    traced, blank = trace_graph(config, steerable), blank_network(config)
    weights, graphs, names = graph_weights(blank, blank.state_dict()), {}, {}
    for precision in ("fp32", "int8")[: 1 + steerable]:
        graph = onnx.load_from_string(traced)
        if precision == "int8":
            weights |= blank_parts(weights)
            _use_int8_products(graph, weights)
        names[precision] = json.dumps(_declare(graph, weights))
        graphs[precision] = torch.frombuffer(bytearray(graph.SerializeToString()), dtype=torch.uint8)
    write_tensors(graph_path(config, steerable), graphs, names)
