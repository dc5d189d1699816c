"""Every CUDA path in one go, with random weights and no Qt, hub or data."""

import random

import numpy as np
import torch

import workbench
from tests.benchmarks.timing import timed
from tests.support import edit_scores, worst_kl
from workbench.core.text.facts import read_facts
from workbench.core.training.design import Design
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Recipe
from workbench.core.training.trainer import Trainer


def training_step(scratch):
    if not torch.cuda.is_available():
        yield "skipped: there is no NVIDIA GPU"
        return
    yield torch.cuda.get_device_name()
    device, rates = torch.device("cuda"), {"learning_rate": 0.03, "embedding_share": 2.0, "weight_decay": 0.2}
    common = {"corpus": "random", "tokenizer": "char", "documents": 1, "seed": 0, "steps": 60, "checkpoint_mb": 1}
    for vocabulary, context, layers, width, batch, dropout in (
        (65, 256, 6, 384, 64, 0.2),
        (50304, 1024, 12, 768, 12, 0),
    ):
        model = Design().config(vocabulary, context, layers, width)
        recipe = Recipe(model=model, context=context, batch=batch, dropout=dropout, optimizer="muon", **common, **rates)
        trainer = Trainer(recipe, np.random.default_rng(0).integers(vocabulary, size=10**6), Ranks(device), bf16=True)
        times = [timed(trainer.step)[0] for _ in range(60)]
        speeds = recipe.step_tokens / times[2], recipe.step_tokens / np.median(times)
        yield f"width {width}: {speeds[0]:,.0f} tokens/s eager, {speeds[1]:,.0f} captured"

    seconds, run = timed(lambda: workbench.train("facts", scratch / "run", device="cuda"))
    yield f"fact world in {seconds:.1f} s, recall {run.recall:.1%}"
    facts, on_cpu = read_facts(run.folder / "facts.json"), workbench.load(run.folder, device="cpu")
    logits = [workbench.inspect(model, facts[0].prompt)["logits"] for model in (on_cpu, run.model)]
    yield f"KL from the CPU {worst_kl(*logits):.1e}"
    yield f"sampling {workbench.sample(run.model, '').tokens_per_second:.0f} tokens a second"
    scores = np.mean([edit_scores(run.model, fact, facts) for fact in random.Random(0).sample(facts, 20)], axis=0)
    yield f"edits (held, reworded, own facts, others' facts, seconds): {scores.round(3)}"
