"""Every CUDA path in one go, with random weights and no Qt, hub or data."""

import random

import numpy as np
import torch

import workbench
from tests.benchmarks.timing import timed
from tests.support import edit_scores, worst_kl
from workbench.core.text.facts import read_facts
from workbench.core.training.recipe import Recipe
from workbench.core.training.trainer import Trainer


def training_step(scratch):
    if not torch.cuda.is_available():
        yield "skipped: there is no NVIDIA GPU"
        return
    shape = {"layers": 6, "width": 384, "context": 256, "batch": 64, "vocab_size": 65, "steps": 200}
    rates = {"learning_rate": 0.03, "embedding_share": 2.0, "dropout": 0.2, "weight_decay": 0.2}
    recipe = Recipe(corpus="random", tokenizer="char", documents=1, seed=0, **shape, **rates)
    trainer = Trainer(recipe, np.random.default_rng(0).integers(65, size=10**6), torch.device("cuda"), bf16=True)
    times = [1000 * timed(trainer.step)[0] for _ in range(200)]
    yield f"{torch.cuda.get_device_name()}: eager step {times[2]:.1f} ms, captured {np.median(times):.1f} ms"

    seconds, run = timed(lambda: workbench.train("facts", scratch / "run", device="cuda"))
    yield f"fact world in {seconds:.1f} s, recall {run.recall:.1%}"
    facts, on_cpu = read_facts(run.folder / "facts.json"), workbench.load(run.folder, device="cpu")
    logits = [workbench.inspect(model, facts[0].prompt)["logits"] for model in (on_cpu, run.model)]
    yield f"KL from the CPU {worst_kl(*logits):.1e}"
    yield f"sampling {workbench.sample(run.model, '').tokens_per_second:.0f} tokens a second"
    scores = np.mean([edit_scores(run.model, fact, facts) for fact in random.Random(0).sample(facts, 20)], axis=0)
    yield f"edits (held, reworded, own facts, others' facts, seconds): {scores.round(3)}"
