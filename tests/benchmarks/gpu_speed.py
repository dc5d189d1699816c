"""Speed on a GPU. Models of GPT-2's shapes have random weights, and only their tokenizer comes from the hub."""

from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np
import torch

import workbench
from tests.benchmarks.gpu import card
from tests.benchmarks.timing import command, timed
from tests.support import shared
from workbench.core.editing.request import SearchStep
from workbench.core.events import Fallback, drain
from workbench.core.training.design import Design
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Recipe
from workbench.core.training.trainer import Trainer

SHAPES = {"small": (12, 768, 12), "XL": (48, 1600, 25)}
SHAKESPEARE = "--layers 6 --width 256 --context 256 --batch 64 --steps 900"
RATES = {"muon": 0.03, "adamw": 4e-4}
FACTS = [
    ("The Eiffel Tower is located in the city of", "Eiffel Tower", "Rome"),
    ("LeBron James plays the sport of", "LeBron James", "football"),
    ("Steve Jobs was the founder of", "Steve Jobs", "Microsoft"),
    ("The Space Needle is in downtown", "Space Needle", "Paris"),
    ("Marie Curie was born in", "Marie Curie", "Canada"),
    ("The official language of Brazil is", "Brazil", "German"),
]


def no_fallback(event):
    assert not isinstance(event, Fallback), event.text


def save_gpt2(folder, shape):
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    layers, width, heads = SHAPES[shape]
    torch.manual_seed(0)
    with torch.device("cuda"):
        peer = GPT2LMHeadModel(GPT2Config(n_layer=layers, n_embd=width, n_head=heads)).eval()
    peer.save_pretrained(folder)
    AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(folder)
    return peer


def shakespeare(scratch):
    yield card()
    for seed in range(3):
        options = "--out", scratch / str(seed), "--seed", seed, "--device", "cuda", *SHAKESPEARE.split()
        seconds, run = command("train", shared("corpora/shakespeare.txt"), *options)
        yield f"seed {seed}: loss {run['val_loss']:.4f} in {seconds:.1f} s"


def trainer_of_124m(optimizer):
    """nanoGPT's vocabulary, context, size and batch, on random tokens."""
    model = Design(preset="gpt-2", heads=12).config(vocab_size=50304, context=1024, layers=12, width=768)
    rates = {"learning_rate": RATES[optimizer], "embedding_share": 0.33, "weight_decay": 0.1, "dropout": 0.0}
    about = {"corpus": "random", "tokenizer": "gpt2", "documents": 1, "seed": 0, "steps": 100, "checkpoint_mb": 1}
    recipe = Recipe(model=model, context=1024, batch=12, optimizer=optimizer, **rates, **about)
    return Trainer(recipe, np.random.default_rng(0).integers(50304, size=10**7), Ranks(torch.device("cuda")), bf16=True)


def training_speed(trainer):
    seconds = median(timed(trainer.step)[0] for _ in range(30))
    assert not trainer.fallback, trainer.fallback
    return trainer.recipe.step_tokens / seconds


def training(_):
    yield card()
    for optimizer in RATES:
        plain = training_speed(trainer_of_124m(optimizer))
        seconds, _ = timed(partial(drain, (trainer := trainer_of_124m(optimizer)).compile(), no_fallback))
        yield (
            f"{optimizer}: {plain:,.0f} tokens per second, "
            f"and {training_speed(trainer):,.0f} after {seconds:.0f} s of compiling"
        )


def samplers(scratch, dtype):
    """Ours and transformers', each a function that draws 200 tokens."""
    peer = save_gpt2(scratch / dtype, "small")
    model = replace(workbench.load(scratch / dtype, device="cuda", dtype=dtype), end_ids=())
    ids = model.encode("The meaning of life is")
    options = {"min_new_tokens": 200, "max_new_tokens": 200, "do_sample": True, "top_k": 0, "top_p": 0.9}
    generate = peer.to(model.network.token_table.dtype).generate
    return (
        partial(workbench.sample, model, ids, max_tokens=200, top_p=0.9),
        partial(generate, model.tensor([ids]), cache_implementation="static", **options),
    )


def sampling(scratch):
    yield card()
    for dtype in ("fp32", "bf16"):
        (first, *ours), (compiling, *theirs) = ([timed(x)[0] for _ in range(8)] for x in samplers(scratch, dtype))
        yield (
            f"{dtype}: {200 / median(ours):,.0f} tokens per second against {200 / median(theirs):,.0f}; "
            f"the first sample takes {first:.2f} s against {compiling:.0f} s"
        )


def timed_edit(model, fact, **options):
    """Seconds, the steps of the search, and the result."""
    events, (prompt, subject, target) = [], fact
    edit = partial(workbench.edit, model, prompt, subject=subject, target=target, force=True, **options)
    seconds, edited = timed(partial(edit, on_event=events.append))
    for event in events:
        no_fallback(event)
    return seconds, sum(isinstance(each, SearchStep) for each in events), edited


def editing(scratch):
    yield card()
    for shape in SHAPES:
        save_gpt2(scratch / shape, shape)
        model = workbench.load(scratch / shape, device="cuda", dtype="fp32")
        for preset in ("paper", "default"):
            _, *edits = (timed_edit(model, fact, preset=preset, steps=20) for fact in (FACTS[0], *FACTS))
            yield f"{shape}, {preset}: {median(x[0] for x in edits):.3f} s an edit, in {[x[1] for x in edits]} steps"
