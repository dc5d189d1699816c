"""Every CUDA path in one go, with random weights and no Qt, hub or data."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import workbench
from tests.benchmarks.timing import timed
from tests.support import edit_scores, worst_kl
from workbench import circuits, core
from workbench.core.events import drain
from workbench.core.text.fact_files import read_facts
from workbench.core.text.json_tokenizer import byte_tokenizer
from workbench.core.training.design import Design
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Recipe
from workbench.core.training.trainer import Trainer


def gpt2_shapes(scratch):
    from transformers import GPT2Config, GPT2LMHeadModel

    for name, (layers, width, heads) in {"small": (12, 768, 12), "XL": (48, 1600, 25)}.items():
        peer = GPT2LMHeadModel(GPT2Config(n_layer=layers, n_embd=width, n_head=heads)).eval()
        peer.save_pretrained(scratch / name)
        byte_tokenizer(end_token=True).save(scratch / name)
        model = replace(workbench.load(scratch / name, device="cuda", dtype="fp32"), end_ids=())
        edits = [workbench.edit(model, "Oz is in", subject="Oz", target="R", steps=20, force=True) for _ in range(2)]
        yield f"{name}: an edit of up to 20 steps takes {edits[1].seconds:.2f} s"
        asked = circuits.behavior("Oz sat on a mat", "Oz sat on a hat")
        patched, graphs = ([job(model, asked) for _ in range(2)] for job in (circuits.patch, circuits.graph))
        yield f"{name}: patching every head takes {patched[1].seconds:.2f} s, and a graph {graphs[1].seconds:.2f} s"
        if name == "small":
            ours = [workbench.sample(model, "Oz", max_tokens=200, top_p=0.9).tokens_per_second for _ in range(2)]
            options = {"min_new_tokens": 200, "max_new_tokens": 200, "do_sample": True, "top_p": 0.9, "top_k": 0}
            generate = partial(
                peer.cuda().generate, model.tensor([[79, 122]]), cache_implementation="static", **options
            )
            theirs = [200 / timed(generate)[0] for _ in range(3)]
            yield f"{ours[-1]:.0f} tokens per second against {theirs[-1]:.0f} with transformers' compiled static cache"


def training_step(scratch):
    if not torch.cuda.is_available():
        yield "skipped: there is no NVIDIA GPU"
        return
    yield torch.cuda.get_device_name()
    yield from (f"{x.job}: {x.verdict} {x.difference} {x.note}" for x in drain(core.check_device("cuda"))[1])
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
        yield f"width {width}: {speeds[0]:,.0f} tokens/s eager, {speeds[1]:,.0f} captured; {trainer.fallback}"

    seconds, run = timed(lambda: workbench.train("facts", scratch / "run", device="cuda"))
    yield f"fact world in {seconds:.1f} s, recall {run.recall:.1%}"
    facts, on_cpu = read_facts(run.folder / "facts.json"), workbench.load(run.folder, device="cpu")
    logits = [workbench.inspect(model, facts[0].prompt)["logits"] for model in (on_cpu, run.model)]
    yield f"KL from the CPU {worst_kl(*logits):.1e}"
    drawn = [workbench.sample(run.model, "", max_tokens=200, seed=0, engine=engine) for engine in ("torch", "auto")]
    speeds = [(each.engine, round(each.tokens_per_second)) for each in drawn]
    yield f"sampling: {speeds}; same text: {drawn[0].ids == drawn[1].ids}"
    yield from gpt2_shapes(scratch)
    scores = np.mean([edit_scores(run.model, fact, facts) for fact in random.Random(0).sample(facts, 20)], axis=0)
    yield f"edits (held, reworded, own facts, others' facts, seconds): {scores.round(3)}"
