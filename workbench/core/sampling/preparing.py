"""The child process that makes an engine's files, so that no sample and no window waits on it."""

import json
import os
import subprocess
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil
from filelock import FileLock

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Waiting, drain
from workbench.core.model.config import ModelConfig
from workbench.core.model.folder import open_model
from workbench.core.model.measured import cache_path, is_cached
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import write_tensors
from workbench.core.sampling.onnx_graph import engine_key, graph_path
from workbench.core.sampling.quantizing import quantize
from workbench.core.storage import own_command

COMMAND = "prepare-engine"


def int8_path(model: Model) -> Path:
    return cache_path(model, f"int8-{engine_key()[:8]}")


def start_child(
    config: ModelConfig, steerable: bool = True, source: str = "", idle: bool = False
) -> subprocess.Popen[bytes]:
    """With a `source`, it also quantizes that model. An `idle` child yields to all other work, and may outlive us."""
    order = json.dumps({"design": asdict(config), "steerable": steerable, "source": source, "idle": idle})
    child = subprocess.Popen(
        [*own_command(), COMMAND, order],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL if idle else subprocess.PIPE,
        env={**os.environ, "OMP_NUM_THREADS": "1"} if idle else None,
    )
    if idle:
        with suppress(psutil.Error):
            psutil.Process(child.pid).nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 19))
    return child


def prepare(order: str) -> None:
    """What the child does."""
    from workbench.core.sampling.onnx_binding import write_graphs

    asked = json.loads(order)
    config = ModelConfig.from_dict(asked["design"])
    path = graph_path(config, asked["steerable"])
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".idle-lock" if asked["idle"] else ".lock")):
        if not is_cached(path):
            write_graphs(config, asked["steerable"])
        if asked["source"] and not is_cached(int8_path(model := drain(open_model(asked["source"], "cpu", "fp32")))):
            write_tensors(int8_path(model), drain(quantize(model)))


def wait_for_graph(config: ModelConfig, steerable: bool = True) -> Job[Path]:
    path = graph_path(config, steerable)
    if not is_cached(path):
        with start_child(config, steerable) as child:
            try:
                while child.poll() is None:
                    yield Waiting("Exporting the graph (once a design)")
            finally:
                child.kill()
            complaint = child.communicate()[1].decode(errors="replace").strip().splitlines()[-1:]
        if not is_cached(path):
            raise WorkbenchError(f"This model could not be exported to ONNX. {' '.join(complaint)}")
    return path
