"""A folder that plain onnxruntime runs."""

from pathlib import Path

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.hub import in_background
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.model.networks import network_with
from workbench.core.sampling.onnx_engine import OnnxEngine, read_graph, start_session
from workbench.core.sampling.onnx_graph import WEIGHTS_FILE, graph_weights
from workbench.core.sampling.preparing import wait_for_graph
from workbench.core.storage import atomic_folder, require_unused

GRAPH = "model.onnx"
_CHECK_TOKENS, _WORST_KL = 8, 1e-4


def export_onnx(model: Model, folder: str | Path) -> Job[Path]:
    """In fp32, with the edits folded in. The folder appears only once the written files agree with torch."""
    folder, config = Path(folder), model.network.config
    model.network.require("ONNX export", Ability.CAUSAL)
    require_unused(folder)
    path = yield from wait_for_graph(config, steerable=False)
    yield Progress(f"Exporting {model.name}")
    weights = {name: tensor.float() for name, tensor in model.merged_weights().items()}
    with atomic_folder(folder) as scratch:
        graph, arrays = read_graph(path, graph_weights(model.network, weights), "fp32")
        with (scratch / WEIGHTS_FILE).open("wb") as file:
            file.writelines(arrays.pop(name).data for name in list(arrays))
        (scratch / GRAPH).write_bytes(graph)
        model.tokenizer.save(scratch)
        session = yield from in_background("Checking the export", lambda _: start_session(scratch / GRAPH, {}))
        engine = OnnxEngine(session, config, {}, "")
        ids = np.random.default_rng(0).integers(
            model.tokenizer.vocab_size, size=(2, min(_CHECK_TOKENS, config.context))
        )
        engine.logits(ids[:, : max(1, ids.shape[1] - 1)])  # the last token then goes through the cache
        found = engine.logits(ids).log_softmax(-1)
        del engine, session  # Windows cannot move files that are open
        expected = network_with(config, weights)(model.tensor(ids).cpu())[:, -1:].log_softmax(-1)
        distance = float((expected.exp() * (expected - found)).sum(-1).max())
        if not distance < _WORST_KL:
            raise WorkbenchError(f"The exported model differs from torch (KL {distance:.1g}), so it was not kept.")
    return folder.resolve()
