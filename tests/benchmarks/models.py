import os
import random
from statistics import median

import numpy as np

import workbench
from tests.benchmarks.corpus import write_corpus
from tests.benchmarks.timing import command, python
from tests.support import edit_scores, shared
from workbench import training
from workbench.core.text.fact_files import read_facts
from workbench.core.training.run_folder import RunFolder

PROMPT = "The Eiffel Tower is located in the city of"
TRANSFORMERS = f"""
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
name = "openai-community/gpt2"
ids = AutoTokenizer.from_pretrained(name, local_files_only=True)({PROMPT!r}, return_tensors="pt")
with torch.inference_mode():
    print(int(AutoModelForCausalLM.from_pretrained(name, local_files_only=True)(**ids).logits[0, -1].argmax()))
"""


def dial(corpus, out, budget, *options, unit="seconds"):
    took, run = command("train", corpus, "--out", out, f"--{unit}", budget, "--device", "cpu", *options)
    recipe, trigram = RunFolder(out).recipe(), training.baselines(out).trigram
    shape = f"{recipe.tokenizer}, {recipe.model.layers}×{recipe.model.width}, {run['steps']} steps"
    return (
        f"{corpus.name}, {budget} {unit} ({shape}): loss {run['val_loss']:.3f} (trigram {trigram:.3f}) in {took:.1f} s"
    )


def shakespeare(scratch):
    for seed in range(3):
        yield dial(shared("corpora/shakespeare.txt"), scratch / str(seed), 360, "--seed", seed, unit="steps")


def shakespeare_long(scratch):
    yield dial(
        shared("corpora/shakespeare.txt"), scratch / "run", int(os.environ.get("NANOGPT_SECONDS", 60)), "--seed", 3
    )


def other_corpora(scratch):
    yield dial(shared("corpora/wikitext2-test.txt"), scratch / "wiki", 60)
    (scratch / "20kB.txt").write_text(shared("corpora/shakespeare.txt").read_text()[:20_000])
    yield dial(scratch / "20kB.txt", scratch / "small", 30)
    yield dial(write_corpus(scratch / "100MB.txt", 10**8), scratch / "large", 60)


def facts(scratch):
    seconds, run = command("train", "facts", "--out", scratch / "run", "--device", "cpu")
    yield f"trained in {seconds:.1f} s, recall {run['recall']:.1%}"
    model, everything = workbench.load(scratch / "run"), read_facts(scratch / "run" / "facts.json")
    scores = [edit_scores(model, fact, everything) for fact in random.Random(2).sample(everything, 100)]
    held, reworded, own, others, seconds = np.mean(scores, axis=0)
    yield f"100 edits: {held:.1%} hold, {reworded:.1%} in other phrasings, {seconds:.2f} s each"
    yield f"facts that stay: {own:.1%} of the subject's, {others:.1%} of other people's"


def first_prediction(_):
    workbench.load("gpt2")
    ours, theirs = [], []
    for _ in range(5):
        ours.append(command("sample", "gpt2", PROMPT, "--max-tokens", 1, "--temperature", 0, "--device", "cpu"))
        theirs.append(python("-c", TRANSFORMERS))
    assert ours[0][1]["ids"] == [int(theirs[0][1])]
    mine, peer = (median(seconds for seconds, _ in runs) for runs in (ours, theirs))
    yield f"{mine:.2f} s against transformers' {peer:.2f} s: {peer / mine:.1f} times as fast"
