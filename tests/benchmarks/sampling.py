"""Batch 1, 200 tokens, top-p 0.9. Engines are made beforehand, and loading is left out on both sides."""

from statistics import median

import workbench
from tests.benchmarks.timing import command, python
from tests.support import shared

PROMPT, SETTINGS = "The meaning of life is", ("--max-tokens", 200, "--top-p", 0.9, "--device", "cpu")
TRANSFORMERS = f"""
import sys, time, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
ids = AutoTokenizer.from_pretrained(sys.argv[1])({PROMPT!r}, return_tensors="pt").input_ids
for count in (5, 200):
    started = time.perf_counter()
    model.generate(ids, min_new_tokens=count, max_new_tokens=count, do_sample=True, top_p=0.9, top_k=0)
print(200 / (time.perf_counter() - started))
"""


def speed(model, *options):
    runs = [command("sample", model, PROMPT, *SETTINGS, "--seed", seed, *options)[1] for seed in (1, 2)]
    return median(each["tokens_per_second"] for each in runs), runs[-1]["engine"]


def against_transformers(scratch):
    own = workbench.export(
        workbench.train(shared("corpora/shakespeare.txt"), scratch / "run", steps=20, context=256).model,
        scratch / "own",
    )
    for model in ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", own):
        command("sample", model, PROMPT, "--max-tokens", 1, "--int8")
        peer = float(python("-c", TRANSFORMERS, model)[1])
        for ours, engine in (speed(model), speed(model, "--int8")):
            yield f"{model}, {engine}: {ours:.1f} tokens per second against {peer:.1f}: {ours / peer:.2f} times"
