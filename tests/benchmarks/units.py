"""Neurons, features and directions."""

import json
from importlib.util import find_spec
from statistics import median

import numpy as np
import torch

import workbench
from tests.benchmarks.timing import command, timed
from tests.support import shared
from workbench import core, features, inspection
from workbench.core.events import drain
from workbench.core.features.step import Weights, adam, gradients
from workbench.core.inspection.views import Indexed
from workbench.core.sampling.decoding import texts_after
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.fact_files import read_facts

PROMPTS = (
    "I watched it last night, and", "The new restaurant in town is", "My neighbour's dog is", "This laptop is",
    "Our trip to the coast was", "I think the book is", "The meeting this morning was", "Her latest album is",
)  # fmt: skip


def wikitext():
    return [shared(f"corpora/wikitext2-{each}.txt") for each in ("test", "valid")]


def index(_):
    model, corpus = workbench.load("gpt2", device="cpu"), shared("corpora/wikitext2-test.txt")
    for name, source, until in (("WikiText", corpus, None), ("samples", None, 8000)):
        job, seconds = core.index_triggers(model, source, 256_000), 0.0
        while True:
            taken, event = timed(lambda job=job: next((x for x in job if isinstance(x, Indexed)), None))
            seconds += taken
            if event is None or event.tokens < 15_000:
                yield f"{name}: {event.tokens if event else 252_000:,} tokens after {seconds:.1f} s"
            if event is None or event.tokens > (until or np.inf):
                break
        job.close()


def dictionary(scratch):
    for kind, site in (("autoencoder", "blocks.6.resid_pre"), ("transcoder", "blocks.6.mlp.out")):
        seconds, found = command(
            "train-features", "gpt2", *wikitext(), "--site", site, "--kind", kind, "--out", scratch / kind
        )
        yield f"{kind}, {seconds:.0f} s for the whole process: {json.dumps(found)}"


def fact_features(scratch):
    model = workbench.train("facts", scratch / "run", device="cpu").model
    seconds, model = timed(lambda: features.train(model, None, scratch / "d", "blocks.2.resid_pre"))
    yield f"{seconds:.1f} s. {model.dictionary(2).quality.summary}"
    births, shares = [x for x in read_facts(scratch / "run" / "facts.json") if "born" in x.prompt], {}
    for city in sorted({each.answer for each in births}):
        ours, others = ([x.prompt for x in births if (x.answer == city) == side] for side in (True, False))
        steered = inspection.intervene(model, f"{inspection.search(model, ours, others, 'feature')[0].unit}+3")
        shares[city] = np.mean(
            [workbench.sample(steered, x, max_tokens=1, temperature=0).text == f" {city}" for x in others]
        )
    yield "other people whom each city's feature moves there: " + ", ".join(f"{x} {y:.0%}" for x, y in shares.items())


def against_sae_lens(scratch):
    if not find_spec("sae_lens"):
        yield "skipped: needs sae-lens, which wants an older transformers and so an environment of its own"
        return
    import sae_lens
    from sae_lens.saes.sae import TrainStepInput

    x = torch.randn(1024, 768)
    peer = sae_lens.TopKTrainingSAE(sae_lens.TopKTrainingSAEConfig(d_in=768, d_sae=4096, k=32))
    optimizer = torch.optim.Adam(peer.parameters())
    weights = Weights(
        peer.W_enc.detach().T.contiguous(), torch.zeros(4096), peer.W_dec.detach().clone(), torch.zeros(768)
    )
    means, squares = (Weights(*map(torch.zeros_like, weights)) for _ in range(2))

    def theirs():
        peer.training_forward_pass(TrainStepInput(x, {}, None, 0, False)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def ours(rows):
        adam(weights, gradients(weights, rows, rows, 32)[1], means, squares, 1, 1e-3)

    def seconds(step, *arguments):
        return median(timed(lambda: step(*arguments))[0] for _ in range(7))

    rounds = [(seconds(theirs), seconds(ours, x.bfloat16()), seconds(ours, x)) for _ in range(5)]
    other, mixed, exact = map(median, zip(*rounds, strict=True))
    yield f"a step of 1,024 tokens: {mixed * 1000:.0f} ms, or {exact * 1000:.0f} in fp32, against {other * 1000:.0f}"
    yield f"{other / mixed:.1f}× and {other / exact:.1f}×"

    model, sites = (
        workbench.load("distilgpt2", device="cpu"),
        {"autoencoder": "blocks.3.resid_pre", "transcoder": "blocks.3.mlp.out"},
    )
    for kind, site in sites.items():
        own = features.train(model, wikitext()[0], scratch / kind, site, kind=kind, steps=30).dictionary(3)
        rows = inspection.activation(model, PROMPTS[0], own.reads)[0, 1:]
        given = torch.nn.functional.layer_norm(rows, [768]) if kind == "transcoder" else rows
        loaded = sae_lens.SAE.load_from_disk(scratch / kind)
        worst = max(
            (loaded.encode(given) - own.encode(rows)).abs().max(), (loaded(given) - own.reconstruct(rows)).abs().max()
        )
        yield f"SAELens opens our {kind}: within {worst:.0e}"
    peer.cfg.metadata.hook_name = "blocks.3.hook_resid_pre"
    peer.save_inference_model(scratch / "theirs")
    read = features.read(scratch / "theirs")
    yield f"we open its top-k autoencoder: within {(read.reconstruct(x) - peer(x)).abs().max():.0e}"


def sentiment(_):
    from transformers import pipeline

    model, sets = workbench.load("gpt2", device="cpu"), inspection.read_text_sets(shared("tasks/sst2_train.tsv"))
    seconds, found = timed(lambda: inspection.directions(model, sets.having, sets.lacking))
    yield f"{seconds:.0f} s; probes {found.accuracy.round(2)}, shuffled {found.control.round(2)}"
    judge = pipeline("sentiment-analysis", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    options = SampleOptions(max_tokens=24, top_p=0.9, seed=0)
    for amount in (-3, -1.5, 0, 1.5, 3):
        steered = inspection.steer(model, found.pick(), amount)
        texts = drain(texts_after(steered, [model.encode(each) for each in PROMPTS * 8], options))
        positive = np.mean([each["label"] == "POSITIVE" for each in judge(texts)])
        before, after = inspection.steering_cost(steered)
        yield f"{amount:+}: {positive:.0%} positive; perplexity {after / before - 1:+.0%}; {texts[1]!r}"
