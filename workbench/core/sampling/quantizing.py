"""Eight-bit weights that stay close to the model.

A few channels going into the head are huge and nearly constant, and plain rounding loses the rest beside them.
So the head reads ((x - mean) * gain) and adds an offset. The other matrices do best rounded as they are.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.events import Job, Progress
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.onnx_graph import HEAD, MATRIX, graph_weights
from workbench.core.sampling.options import SampleOptions

BLOCK = 32
TRIAL_TEXT = "trial-text"  # stored with the weights: text that played no part in making them
_ROWS, _TOKENS = 16, 32


def _matrices(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those to quantize, each [inputs, outputs]. A router's near ties must not flip."""
    return {
        name.removesuffix(MATRIX): matrix
        for name, matrix in weights.items()
        if name.endswith(MATRIX) and ".router" not in name and "task_head" not in name
    }


def blank_parts(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What `quantize` gives, in shape only."""
    width, vocabulary = weights[HEAD + MATRIX].shape
    with torch.device("meta"):
        parts = {f"{HEAD}.{part}": torch.empty(width) for part in ("mean", "gain")}
        parts[f"{HEAD}.offset"] = torch.empty(vocabulary)
        for name, matrix in _matrices(weights).items():
            blocks = matrix.shape[1], -(-len(matrix) // BLOCK)
            parts[f"{name}.scales"] = torch.empty(blocks)
            parts[f"{name}.codes"] = torch.empty(*blocks, BLOCK, dtype=torch.uint8)
    return parts


def quantize(model: Model) -> Job[dict[str, Tensor]]:
    """The codes and scales of each matrix of the base weights, by the graph's names."""
    model, prompts = model.base, [model.encode("")] * _ROWS
    length = min(_TOKENS, model.network.config.context - len(prompts[0]))
    columns = [model.tensor(prompts)]
    for drawn, _ in decode(model.packed, prompts, SampleOptions(max_tokens=length, seed=0)):
        yield Progress("Sampling text to quantize on (once per model)", len(columns), length)
        columns.append(drawn[:, None])
    calibration, trial = torch.cat(columns, 1).chunk(2)
    network, parts = model.packed.network, {TRIAL_TEXT: trial.cpu()}
    final = network.run(network.embed(calibration, model.call()), model.call())
    usual = network.final_norm(final)[:, 1:].flatten(0, 1).float().cpu()  # a first position is like no other
    matrices = _matrices(graph_weights(network, network.state_dict()))
    for done, (name, matrix) in enumerate(matrices.items()):
        yield Progress("Quantizing (once per model)", done, len(matrices))
        weight = matrix.T.float().cpu()
        if name == HEAD:
            weight = weight - weight.mean(0)  # raising all logits alike changes no probability
            gain = (_floored(weight.square().mean(0).sqrt()) / _floored(usual.std(0))).sqrt()
            parts |= {f"{name}.mean": usual.mean(0), f"{name}.gain": gain, f"{name}.offset": weight @ usual.mean(0)}
            weight /= gain
        blocks = functional.pad(weight, (0, -weight.shape[1] % BLOCK)).unflatten(1, (-1, BLOCK))
        scales = parts[f"{name}.scales"] = (blocks.abs().amax(-1).clamp(min=1e-20) / 127).contiguous()
        parts[f"{name}.codes"] = (blocks / scales[..., None]).round_().add_(128).to(torch.uint8).contiguous()
    return parts


def _floored(sizes: Tensor) -> Tensor:
    return sizes + 0.1 * sizes.mean() + 1e-12
