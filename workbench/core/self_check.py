"""Each main job on a tiny model, on a device and on the CPU, for a bug report."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from workbench import core
from workbench.core.circuits.behavior import behavior
from workbench.core.editing.request import EditOptions
from workbench.core.errors import WorkbenchError, first_line
from workbench.core.evaluation.options import TextOptions
from workbench.core.evaluation.tasks import TaskOptions, read_task
from workbench.core.events import Fallback, Job, Progress, drain
from workbench.core.model.devices import accelerators, choose_device, device_fault
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit
from workbench.core.sampling.options import SampleOptions
from workbench.core.storage import write_json, write_text
from workbench.core.text.fact_files import read_fact_file
from workbench.core.training.recipe import TrainOptions
from workbench.core.tuning.options import TuneOptions

_WORDS = ("the", "cat", "sat", "on", "a", "mat", "and", "ran")
_PROMPT = "the cat sat on a"
_SMALL = TrainOptions(steps=12, layers=2, width=32, context=48, batch=4, dropout=0.0)
# How far a result may lie from the CPU's, as a share of its largest value. Searches and training compound rounding.
_EXACT, _ITERATED = 2e-3, 0.1


@dataclass(frozen=True)
class Checked:
    job: str
    verdict: str  # ok, differs or fails; or runs, where the device is the CPU and there is nothing to compare with
    difference: float | None
    seconds: float
    note: str = ""


@dataclass(frozen=True)
class _Bench:
    model: Model
    files: Path
    out: Path  # a new folder

    @property
    def device(self) -> str:
        return str(self.model.network.device)

    def train(self, dtype: str) -> Job[float]:
        return (
            yield from core.train(self.files / "text.txt", self.out, _SMALL, device=self.device, dtype=dtype)
        ).val_loss

    def tune(self, dtype: str, method: str) -> Job[float]:
        options = TuneOptions(method=method, part="lora", steps=3, batch=4, keep="last")
        return (yield from core.tune(self.model, self.files / "records.json", self.out, options, dtype=dtype)).val_loss

    def compress(self) -> Job[float]:
        packed = yield from core.compress(self.model, _PROMPT)
        if (yield from core.decompress(self.model, packed.data)) != _PROMPT:
            raise WorkbenchError("the text came back changed")
        return packed.cross_entropy_bytes

    def sample(self, **options: Any) -> Job[list[int]]:
        return (yield from core.sample(self.model, _PROMPT, SampleOptions(max_tokens=12, seed=0, **options))).ids

    def task(self) -> Job[float]:
        options = TaskOptions(shots=1, limit=4)
        return (
            yield from core.run_task(self.model, read_task(self.files / "records.json", options), options)
        ).log_probability

    def export(self) -> Job[Any]:
        exported = yield from core.open_model((yield from core.export_transformers(self.model, self.out)), "cpu")
        return exported.logits([exported.encode(_PROMPT)]).numpy()


def _part(job: Job[Any], pick: Callable[[Any], Any]) -> Job[Any]:
    return pick((yield from job))


_CONTRASTED = behavior(_PROMPT, _PROMPT.replace("cat", "mat"))
# job: (what it gives, the tolerance)
_CHECKS: dict[str, tuple[Callable[[_Bench], Job[Any]], float]] = {
    "predict": (lambda b: _part(core.inspect(b.model, _PROMPT), lambda x: x["logits"].numpy()), _EXACT),
    "attention": (lambda b: _part(core.attention(b.model, _PROMPT, Unit("head", 1, 0)), lambda x: x.pattern), _EXACT),
    "memories": (lambda b: _part(core.memories(b.model, _PROMPT), lambda x: x.strongest), _EXACT),
    "triggers": (lambda b: _part(core.index_triggers(b.model), lambda x: x.values[..., 0].cpu().numpy()), _EXACT),
    "lens": (lambda b: _part(core.lens(b.model, _PROMPT), lambda x: x.top_probability), _EXACT),
    "contributions": (lambda b: _part(core.contributions(b.model, _PROMPT), lambda x: x.feed_forward), _EXACT),
    "patching": (lambda b: _part(core.patch_effects(b.model, _CONTRASTED), lambda x: x.exact), _EXACT),
    "graph": (lambda b: _part(core.circuit_graph(b.model, _CONTRASTED), lambda x: x.ranked[0].estimate), _EXACT),
    "trace": (lambda b: _part(core.trace(b.model, _PROMPT, "cat"), lambda x: x.maps["residual"]), _EXACT),
    "edit": (
        lambda b: _part(core.edit(b.model, _PROMPT, "cat", "mat", EditOptions(steps=5)), lambda x: x.perplexity_after),
        _ITERATED,
    ),
    "edit many": (
        lambda b: _part(
            core.keep_facts(b.model, read_fact_file(b.files / "facts.csv"), EditOptions(steps=5)),
            lambda x: x.perplexity_after,
        ),
        _ITERATED,
    ),
    "sample": (lambda b: b.sample(), 0),
    "sample a batch": (lambda b: b.sample(samples=3), 0),
    "beam search": (lambda b: b.sample(beams=3), 0),
    "perplexity": (
        lambda b: _part(core.text_score(b.model, b.files / "text.txt", TextOptions()), lambda x: x.nats),
        _EXACT,
    ),
    "task": (_Bench.task, _EXACT),
    "compress": (_Bench.compress, _EXACT),
    "train in fp32": (lambda b: b.train("fp32"), _ITERATED),
    "train in bf16": (lambda b: b.train("bf16"), _ITERATED),
    "tune in fp32": (lambda b: b.tune("fp32", "sft"), _ITERATED),
    "tune in bf16": (lambda b: b.tune("bf16", "sft"), _ITERATED),
    "tune on preferences": (lambda b: b.tune("auto", "dpo"), _ITERATED),
    "export": (_Bench.export, _EXACT),
}


def _write_files(folder: Path) -> None:
    rng = random.Random(0)
    write_text(folder / "text.txt", "".join(" ".join(rng.choices(_WORDS, k=6)) + "\n" for _ in range(150)))
    write_text(folder / "facts.csv", "prompt,subject,target\nthe cat sat on a,cat,mat\nthe mat ran on a,mat,cat\n")
    answers = {"response": "a mat", "chosen": "a mat", "rejected": "the cat"}
    write_json(folder / "records.json", [{"prompt": f"{word} sat on", **answers} for word in _WORDS])


def _checked(name: str, tried: _Bench, reference: _Bench) -> Checked:
    (work, tolerance), events, started = _CHECKS[name], list[object](), time.perf_counter()
    try:
        got = np.asarray(drain(work(tried), events.append), float)
        seconds, note = time.perf_counter() - started, " ".join(x.text for x in events if isinstance(x, Fallback))
        if tried.device == "cpu":
            return Checked(name, "runs" if np.isfinite(got).all() else "fails", None, seconds, note)
        wanted = np.asarray(drain(work(reference)), float)
    except Exception as error:  # whatever it is, it belongs in the report
        reason = f"{type(error).__name__}: {first_line(error)[:200]}"
        return Checked(name, "fails", None, time.perf_counter() - started, reason)
    difference = float(np.abs(got - wanted).max() / np.abs(wanted).max()) if got.shape == wanted.shape else 1.0
    return Checked(name, "ok" if difference <= tolerance else "differs", difference, seconds, note)


def check_device(device: str = "auto") -> Job[tuple[str, list[Checked]]]:
    """The device that was tried, and how each job did there. A GPU that fails its first check gets no other."""
    faults = {name: device_fault(name) for name in accelerators() if device == "auto" or name.startswith(device)}
    rows = [Checked(f"first check of {name}", "fails", None, 0.0, fault) for name, fault in faults.items() if fault]
    if device != "auto" and rows and len(rows) == len(faults):
        return device, rows
    where = str(choose_device(device))
    with TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        _write_files(folder)
        yield Progress("Training a tiny model")
        drain(core.train(folder / "text.txt", folder / "run", replace(_SMALL, steps=40), device="cpu"))
        # As snapshots, they leave nothing in the cache.
        models = [replace(drain(core.open_model(folder / "run", each)), in_training=True) for each in (where, "cpu")]
        for done, job in enumerate(_CHECKS):
            yield Progress(f"Checking {where}", done, len(_CHECKS))
            rows.append(_checked(job, *(_Bench(x, folder, folder / f"{done}-{n}") for n, x in enumerate(models))))
    return where, rows
