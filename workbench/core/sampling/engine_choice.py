"""Which engine reads for a model, and getting it ready."""

import subprocess
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Fallback, Job, Notice, Progress
from workbench.core.hub import in_background
from workbench.core.model.abilities import Ability
from workbench.core.model.devices import free_bytes
from workbench.core.model.measured import is_cached, read_cached
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import write_tensors
from workbench.core.sampling.captured_engine import CapturedEngine
from workbench.core.sampling.decoding import Engines
from workbench.core.sampling.engines import Engine, TorchEngine
from workbench.core.sampling.onnx_graph import graph_path, graph_supports, graph_weights
from workbench.core.sampling.options import SampleOptions
from workbench.core.sampling.preparing import int8_path, start_child, wait_for_graph
from workbench.core.sampling.quantizing import TRIAL_TEXT, quantize

_WORTH_LOADING = 100  # tokens asked of one set of weights
_WORTH_A_DRAFT = 30_000_000  # parameters: from here on, reading the weights is most of a step
_MEMORY_COPIES = 3


@dataclass
class Prepared:
    """What exists for one set of base weights. Every edited version of the model shares it."""

    sessions: dict[str, Any] = field(default_factory=dict)  # by kind: onnx, onnx-cuda or int8
    children: dict[str, subprocess.Popen[bytes]] = field(default_factory=dict)
    trial_text: Tensor | None = None
    int8_distance: tuple[float, float] | None = None
    tokens_asked: int = 0
    failed: bool = False


_PREPARED = Shelf[Prepared]()


def prepared(model: Model) -> Prepared:
    return model.memo.once(_PREPARED, Prepared)


def _weights(model: Model) -> dict[str, Tensor]:
    return graph_weights(model.network, {name: each.float() for name, each in model.network.state_dict().items()})


def _session(model: Model, kind: str) -> Job[Any]:
    if kind in (sessions := prepared(model).sessions):
        return sessions[kind]
    from workbench.core.sampling import onnx_engine

    path, weights = (yield from wait_for_graph(model.network.config)), _weights(model)
    if kind == "int8":
        stored = None if model.in_training else int8_path(model)
        if not (parts := read_cached(stored, mapped=True)):
            parts = yield from quantize(model)
            if stored:
                write_tensors(stored, parts)
        weights |= parts
        prepared(model).trial_text = parts[TRIAL_TEXT].clone()
    precision = "int8" if kind == "int8" else "fp32"
    provider = onnx_engine.CUDA if kind == "onnx-cuda" else onnx_engine.CPU
    sessions[kind] = yield from in_background(
        "Loading ONNX Runtime",
        lambda _: onnx_engine.start_session(*onnx_engine.read_graph(path, weights, precision), provider),
    )
    return sessions[kind]


def _onnx_engine(model: Model, kind: str, label: str) -> Job[Engine]:
    from workbench.core.sampling.onnx_engine import OnnxEngine, steering

    return OnnxEngine((yield from _session(model, kind)), model.network.config, steering(model), label)


def int8_distance(model: Model) -> Job[tuple[float, float]]:
    """The mean KL of the int8 model from the exact one, and how often their top tokens agree."""
    if (known := prepared(model)).int8_distance is None:
        engine = yield from _onnx_engine(model.base, "int8", "")
        yield Progress("Measuring the int8 model")
        text = known.trial_text
        assert text is not None
        rough, exact = engine.logits(text.numpy(), text.shape[1]), model.base.packed.logits(text).cpu()
        rough, exact = rough.log_softmax(-1), exact.log_softmax(-1)
        agreement = (rough.argmax(-1) == exact.argmax(-1)).float().mean()
        known.int8_distance = float((exact.exp() * (exact - rough)).sum(-1).mean()), float(agreement)
    return known.int8_distance


class EngineChoice:
    """Starts on torch unless something faster is loaded or asked for. `improve` moves on when it can."""

    def __init__(self, model: Model, options: SampleOptions, capacity: int) -> None:
        self._model, self._choice, network = model, options.engine, model.network
        self._single = options.samples * options.beams == 1
        captured = network.device.type == "cuda" and self._choice == "auto" and self._single
        engine = CapturedEngine.lent if captured and CapturedEngine.supports(model) else TorchEngine
        self.engines = Engines(engine(model if self._single else model.packed, capacity))
        self._wanted: list[str] = []
        known = prepared(model)
        known.tokens_asked += options.max_tokens
        if self._choice not in ("auto", "torch"):
            self._wanted = ["onnx", "draft"] if self._choice == "draft" else [self._choice]
        elif self._choice == "auto" and (
            "onnx" in known.sessions or (known.tokens_asked >= _WORTH_LOADING and self._suits())
        ):
            self._wanted = ["onnx", *["draft"] * (network.config.parameters >= _WORTH_A_DRAFT)]
        if not (self._single and network.can(Ability.CUTTABLE_CACHE)) and "draft" in self._wanted:
            self._wanted.remove("draft")  # a batch already shares each reading of the weights

    def _suits(self) -> bool:
        model, table = self._model, self._model.network.token_table
        fits = _MEMORY_COPIES * 4 * model.network.config.parameters < free_bytes(table.device)
        return table.is_cpu and table.element_size() == 4 and fits and not model.in_training

    @property
    def label(self) -> str:
        return self.engines.main.label + " with an int8 draft" * bool(self.engines.draft)

    def _is_ready(self, kind: str, may_load: bool) -> bool:
        model, known = self._model, prepared(self._model)
        if self._choice != "auto" or ("int8" if kind == "draft" else kind) in known.sessions:
            return True
        if not may_load or known.failed:
            return False
        if is_cached(int8_path(model) if kind == "draft" else graph_path(model.network.config, True)):
            return True
        if (last := self._wanted[-1]) not in known.children:
            source = model.source if last == "draft" and not model.own_cache else ""  # a child fills the shared cache
            known.children[last] = start_child(model.network.config, source=source, idle=True)
        known.children[last].poll()
        return False

    def improve(self, may_load: bool) -> Job[bool]:
        """Whether the engines changed. Without `may_load`, auto takes only what is in memory."""
        model, before = self._model, len(self._wanted)
        if self._wanted and not all(map(graph_supports, model.interventions)):
            self._wanted = []
            if self._choice != "auto":
                yield Notice("Only torch can do more than scale a neuron or head, so it serves this sample.")
            return False
        while self._wanted and self._is_ready(self._wanted[0], may_load):
            try:
                yield from self._take(self._wanted.pop(0))
            except Exception as error:  # ONNX Runtime's errors have no common base
                if self._choice == "auto":
                    self._wanted, prepared(model).failed = [], True
                    yield Fallback(f"A faster engine did not load, so {self.label} goes on: {error}")
                elif type(error).__module__.startswith("onnxruntime") or self._choice == "onnx-cuda":
                    raise WorkbenchError(f"The engine {self._choice} does not load here: {error}") from error
                else:
                    raise
        return len(self._wanted) < before

    def _take(self, kind: str) -> Job[None]:
        if kind == "draft":
            self.engines.draft = yield from _onnx_engine(self._model, "int8", "")
            return
        label = "ONNX Runtime" + " on CUDA" * (kind == "onnx-cuda")
        if kind == "int8":
            distance, agreement = yield from int8_distance(self._model)
            label = f"int8 (mean KL {distance:.1g} from exact, same top token {agreement:.0%})"
        self.engines.main = yield from _onnx_engine(self._model, kind, label)
