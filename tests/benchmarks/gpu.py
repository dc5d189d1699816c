"""Every job on a real GPU beside the CPU. It needs no Qt, hub or data, and goes on after a failure."""

import os
import random
from dataclasses import fields, is_dataclass
from unittest import SkipTest

import numpy as np
import torch

import workbench
from tests.benchmarks.gpu_jobs import PROMPT, every_job
from tests.benchmarks.timing import timed
from tests.support import edit_scores, save_tiny
from workbench import core, training
from workbench.core.events import Fallback, drain
from workbench.core.model.cuda_graphs import CapturedStep
from workbench.core.text.fact_files import read_facts
from workbench.core.training.recipe import Metrics

CASES = [(family, dtype) for dtype in ("fp32", "bf16") for family in ("gpt2", "pythia", "qwen3")]
DESIGNS = [{"preset": each} for each in ("modern", "gpt-1", "gpt-2", "gpt-3", "llama")]
DESIGNS += [{"positions": each} for each in ("alibi", "relative", "sinusoidal")] + [{"experts": 4}, {"kv_heads": 1}]
CLOSE = {"fp32": 2e-3, "bf16": 0.1}


def card():
    if not torch.cuda.is_available():
        raise SkipTest("there is no NVIDIA GPU")
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"


def write_corpus(folder):
    words = random.Random(0).choices(["the", "cat", "sat", "on", "a", "mat", "and", "ran.\n"], k=3000)
    (folder / "corpus.txt").write_text(" ".join(words))
    return folder / "corpus.txt"


def numbers(result, path=""):
    """Every real number in a result but its times, by the field that holds it. A model stands for its logits."""
    if isinstance(result, core.Model):
        yield from numbers((result.logits([result.encode(PROMPT)]), result.dictionaries), path)
    elif isinstance(result, torch.Tensor) and result.is_floating_point():
        yield path, result.detach().float().cpu().numpy().ravel()
    elif isinstance(result, float | np.floating | np.ndarray) and np.asarray(result).dtype.kind == "f":
        yield path, np.ravel(result)
    elif is_dataclass(result):
        for name in (each.name for each in fields(result) if "second" not in each.name and each.name != "inputs"):
            yield from numbers(getattr(result, name), f"{path}.{name}")
    elif isinstance(result, dict | list | tuple):
        for each in result.values() if isinstance(result, dict) else result:
            yield from numbers(each, path)


def difference(got, wanted):
    """The worst field's distance as a share of its norm, and its name. Sorting lets near ties change places."""
    sides = {}
    for side, result in enumerate((got, wanted)):
        for path, values in numbers(result):
            sides.setdefault(path, ([np.zeros(0)], [np.zeros(0)]))[side].append(values[np.isfinite(values)])
    distances = [(0.0, "")]
    for path, both in sides.items():
        x, y = (np.sort(np.concatenate(each)) for each in both)
        distances.append((np.linalg.norm(x - y) / (np.linalg.norm(y) + 0.01) if len(x) == len(y) else np.inf, path))
    return max(distances)


def outcomes(scratch, family, dtype, device):
    (folder := scratch / f"{family}-{dtype}-{device}").mkdir()
    os.environ["WORKBENCH_HOME"] = str(folder / "home")  # or one device would read what the other measured
    save_tiny(family, folder / "model")
    model = workbench.load(folder / "model", device=device, dtype=dtype)
    for name, job in every_job(model, write_corpus(folder), folder).items():
        try:
            yield name, job()
        except Exception as error:
            yield name, error


def jobs_beside_the_cpu(scratch, family, dtype):
    on_gpu, on_cpu = (dict(outcomes(scratch, family, dtype, device)) for device in ("cuda", "cpu"))
    close = []
    for name, result in on_gpu.items():
        if failed := [x for x in (result, on_cpu[name]) if isinstance(x, Exception) or not x]:
            yield f"{family}, {dtype}: {name} FAILS: {failed}"
        elif (found := difference(result, on_cpu[name]))[0] > CLOSE[dtype]:
            yield f"{family}, {dtype}: {name} differs by {found[0]:.1e} in {found[1]}"
        else:
            close.append(found[0])
    yield f"{family}, {dtype}: {len(close)} of {len(on_gpu)} jobs are within {max(close):.1e} of the CPU"


def designs_beside_the_cpu(scratch):
    corpus, size = write_corpus(scratch), {"steps": 24, "layers": 2, "width": 64, "context": 32, "batch": 8}
    for n, design in enumerate(DESIGNS):
        events, options = [], {"design": training.Design(**design), "dropout": 0.0, **size}
        runs = [
            workbench.train(corpus, scratch / f"{n}{x}{y}", device=x, dtype=y, on_event=events.append, **options)
            for x, y in (("cpu", "fp32"), ("cuda", "fp32"), ("cuda", "bf16"))
        ]
        texts = [workbench.sample(runs[1].model, "the", max_tokens=60, seed=0, engine=x).ids for x in ("torch", "auto")]
        losses, told = [round(x.val_loss, 4) for x in runs], [x.text for x in events if isinstance(x, Fallback)]
        yield f"{design}: loss on the CPU, in fp32 and in bf16 {losses}; engines agree: {texts[0] == texts[1]} {told}"


def undisturbed(scratch):
    """A run alone, against one that is paused, stopped and resumed while other graphs are captured and freed."""
    corpus, size = write_corpus(scratch), {"steps": 120, "layers": 2, "width": 128, "context": 64, "dropout": 0.1}
    alone, controls = workbench.train(corpus, scratch / "alone", device="cuda", **size), training.Controls()
    job, texts = core.train(corpus, scratch / "busy", training.TrainOptions(**size), controls=controls), set()
    for event in job:
        controls.paused = isinstance(event, Metrics) and event.step % 7 == 0
        if controls.paused or (isinstance(event, Metrics) and event.step < 7):
            drawn = workbench.sample(workbench.load(alone.folder), "the", max_tokens=20, seed=0)
            texts.add((drawn.engine, drawn.text))
            torch.cuda.empty_cache()
        if isinstance(event, Metrics) and event.step == 65:
            job.close()
    busy = workbench.train(None, scratch / "busy", resume=True)
    same = alone.model.fingerprint() == busy.model.fingerprint()
    yield f"loss {alone.val_loss:.5f} alone, {busy.val_loss:.5f} disturbed; same weights: {same}; samples: {texts}"


def failed_capture(scratch):
    """A step that waits for the GPU cannot be captured. Runs after it, which draw random numbers, must still work."""
    total = torch.zeros(1, device="cuda")
    captured = CapturedStep([total], eager_steps=1)
    for _ in range(3):
        captured.run(lambda: total.add_(1).item())
    torch.cuda.empty_cache()
    events, options = [], {"steps": 8, "dropout": 0.1, "device": "cuda"}
    run = workbench.train(write_corpus(scratch), scratch / "after", on_event=events.append, **options)
    told = [x.text for x in events if isinstance(x, Fallback)]
    yield f"a graph {captured.failure}; {total.item():.0f} of 3 steps ran"
    yield f"the next run reaches {run.val_loss:.3f} {told}"


def fact_world(scratch):
    seconds, run = timed(lambda: workbench.train("facts", scratch / "facts", device="cuda"))
    yield f"fact world in {seconds:.1f} s, recall {run.recall:.1%}"
    facts = read_facts(run.folder / "facts.json")
    scores = np.mean([edit_scores(run.model, fact, facts) for fact in random.Random(0).sample(facts, 20)], axis=0)
    yield f"edits (held, reworded, own facts, others' facts, seconds): {scores.round(3)}"


def doctor(_):
    rows = drain(core.check_device("cuda"))[1]
    yield from (f"doctor: {x.job} {x.verdict} {x.difference} {x.note}" for x in rows if x.verdict != "ok" or x.note)
    yield f"doctor: {sum(x.verdict == 'ok' for x in rows)} of {len(rows)} jobs are ok"


def beside_the_cpu(scratch):
    yield card()
    for check in (doctor, designs_beside_the_cpu, undisturbed, failed_capture, fact_world):
        yield from check(scratch)
    for family, dtype in CASES:
        yield from jobs_beside_the_cpu(scratch, family, dtype)
