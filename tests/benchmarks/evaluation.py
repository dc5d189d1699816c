import json
import os
import subprocess
import sys

import workbench
from tests.benchmarks.timing import command, timed
from tests.support import shared
from workbench import evaluation

HARNESS = """
import json, sys, time
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
model, pairs = HFLM("openai-community/gpt2", device="cpu", dtype="float32"), json.load(sys.stdin)
model.loglikelihood([Instance("loglikelihood", {}, ("a", " b"), 0)])
times = {}
for size in (4, 16):
    model.batch_size_per_gpu, started = size, time.perf_counter()
    found = model.loglikelihood([Instance("loglikelihood", {}, tuple(pair), 0) for pair in pairs], disable_tqdm=True)
    times[size] = time.perf_counter() - started
print(json.dumps([times, [each[0] for each in found]]))
"""


def lambada(_):
    _, result = command("eval", "gpt2", shared("tasks/lambada_openai.jsonl"))
    yield f"accuracy {result['accuracy']:.4f} (published 0.3256), perplexity {result['perplexity']:.2f} (40.06)"


def against_the_harness(_):
    """LM_EVAL_PYTHON names an interpreter that has lm-eval, if this one has not."""
    model = workbench.load("gpt2", device="cpu")
    evaluation.run_task(model, evaluation.read_task("facts", options := evaluation.TaskOptions(limit=1)), options)
    for name, shots, limit in (("copa", 5, 16), ("copa", 0, 48), ("lambada_openai", 0, 16)):
        options = evaluation.TaskOptions(shots=shots, limit=limit)
        task = evaluation.read_task(shared(f"tasks/{name}.jsonl"), options)
        ours, result = timed(lambda task=task, options=options: evaluation.run_task(model, task, options))
        pairs = [
            (x.prompt, f" {c}")
            for x, each in zip(result.outcomes, task.examples.items, strict=True)
            for c in each.choices
        ]
        peer = [os.environ.get("LM_EVAL_PYTHON", sys.executable), "-c", HARNESS]
        done = subprocess.run(peer, input=json.dumps(pairs), capture_output=True, text=True)
        if done.returncode:
            yield f"skipped: {done.stderr.splitlines()[-1]}"
            return
        times, theirs = json.loads(done.stdout.splitlines()[-1])
        size, mine = min(times, key=times.get), [x for each in result.outcomes for x in each.log_probabilities]
        worst = max(abs(one - other) for one, other in zip(mine, theirs, strict=True))
        yield (
            f"{name}, {shots} shots, {limit} examples: {ours:.2f} s against {times[size]:.2f} s at batch {size}: "
            f"{times[size] / ours:.2f} times; log-likelihoods within {worst:.0e}"
        )


def compression(_):
    model, text = workbench.load("gpt2", device="cpu"), shared("corpora/wikitext2-test.txt").read_text("utf-8")[:2000]
    seconds, result = timed(lambda: evaluation.compress(model, text))
    assert evaluation.decompress(model, result.data) == text
    yield f"{result.sizes} in {seconds:.0f} s"
    yield f"cross-entropy {result.cross_entropy_bytes:.1f} bytes, header {result.header_bytes}"
