"""Planning, starting and resuming a dictionary's training."""

import math
import time
from collections import deque
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.features.activations import FIRST_READS, Activations, read_sites
from workbench.core.features.learner import BATCH, QUICK_SHARE, FeatureLearner
from workbench.core.features.opening import open_dictionary
from workbench.core.features.options import (
    DEFAULT_SECONDS,
    SMALL_SECONDS,
    FeatureOptions,
    StoredRun,
    features_folder,
    parsed_site,
)
from workbench.core.features.step import Weights, gradients
from workbench.core.features.texts import Text, open_text, read_at
from workbench.core.inspection.passages import default_corpus
from workbench.core.model.abilities import Ability
from workbench.core.model.devices import free_bytes
from workbench.core.model.model import Model
from workbench.core.model.packing import HAS_FAST_BF16
from workbench.core.model.sites import site_width
from workbench.core.storage import atomic_folder, require_unused
from workbench.core.text.corpus import Corpus
from workbench.core.text.token_store import SPLIT_FILES, encode_corpus
from workbench.core.training.loop import MOST_STEPS_BETWEEN, Loop
from workbench.core.training.recipe import Controls, Metrics, Plan, Recipe
from workbench.core.training.run_folder import RunFolder
from workbench.core.training.task_rows import Rows
from workbench.core.training.trainer import uses_bf16

_CONTEXT, _READ_TOKENS, _MOST_TOKENS = 64, 512, 100_000_000
_READING_SHARE = 0.33  # of the time
_FEATURES_A_CHANNEL, _MOST_ACTIVE = 5, 32
_BYTES_A_WEIGHT = 32  # with its gradient, Adam's state and copies
_AIMS = 0.1, 0.3, 0.5, 0.65, 0.8  # the shares of a run after which its length is set anew, by the pace so far


def _dtype(model: Model) -> torch.dtype:
    device = model.network.device
    fast = HAS_FAST_BF16 if device.type == "cpu" else uses_bf16("auto", device)
    return torch.bfloat16 if fast else torch.float32


def _sites(model: Model, site: str, kind: str) -> dict[str, str]:
    config, site = model.network.config, parsed_site(site)
    site_width(site, config)
    if ".mlp." in site or kind == "transcoder":
        model.network.require("A dictionary for a feed-forward layer", Ability.NEURONS)
    if kind == "autoencoder":
        return {"reads": site, "writes": site, "scaling": "none"}
    if ".mlp." not in site:
        raise WorkbenchError(f"A transcoder stands for a feed-forward layer. Name its mlp.out, not {site}.")
    layer = int(site.split(".")[1])
    scaling = f"{config.norm}-normed" if config.layer_designs[layer].norms == "before" else "none"
    return {"reads": f"blocks.{layer}.mlp.in", "writes": f"blocks.{layer}.mlp.out", "scaling": scaling}


def _paces(model: Model, text: Text, recipe: Recipe, sites: dict[str, str], size: int, k: int) -> Job[list[float]]:
    """The seconds of a read and of a step."""
    reads, steps = [], []
    for _ in range(3):
        yield Progress("Timing this machine")
        began = time.perf_counter()
        found = read_sites(model.rough, read_at(text, recipe, 0)[0], *sites.values())
        x, y = found[0].to(_dtype(model)), found[-1]
        keys, values = (each[torch.arange(size, device=x.device) % len(x)].float() for each in (x, y))
        reads.append((read := time.perf_counter()) - began)
        float(gradients(Weights(keys, keys[:, 0].clone(), values, values[0]), x[:BATCH], y[:BATCH], k)[0].sum())
        steps.append(time.perf_counter() - read)
    return [min(reads), 1.5 * min(steps)]


def _planned(model: Model, name: str, text: Text, site: str, options: FeatureOptions, seconds: float) -> Job[Recipe]:
    config, sites = model.network.config, _sites(model, site, options.kind)
    widths = [site_width(each, config) for each in dict.fromkeys((sites["reads"], sites["writes"]))]
    size = options.size or 2 ** math.ceil(math.log2(_FEATURES_A_CHANNEL * min(config.width, *widths)))
    k = options.k or min(_MOST_ACTIVE, size, max(2, widths[0] // 8))
    if isinstance(text, Rows):
        context = int(text.spans[:, 1].max()) - 1
        trained_on, held_out = (int(each.sum()) for each in np.split(text.spans[:, 1], [text.trained_on]))
    else:
        context, trained_on, held_out = min(_CONTEXT, config.context), len(text.train), len(text.validation)
    if k > size:
        raise WorkbenchError(f"{k:,} features cannot be active in a dictionary of {size:,}.")
    if min(trained_on // 8, held_out) <= context:
        raise WorkbenchError(f"{name} has too little text for a dictionary: it needs over {10 * context:,} tokens.")
    if (needed := 2 * _BYTES_A_WEIGHT * size * widths[0]) > (free := free_bytes(model.network.device)):
        raise WorkbenchError(f"{size:,} features need about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free.")
    recipe = Recipe(
        corpus=name,
        tokenizer=model.tokenizer.name,
        documents=1,
        staggered=True,
        model=config,
        optimizer="adamw",
        embedding_share=1.0,
        dropout=0.0,
        weight_decay=0.0,
        checkpoint_mb=1,
        seed=options.seed,
        steps=options.steps or 1,
        context=context,
        batch=max(1, _READ_TOKENS // context),
        learning_rate=options.learning_rate or 0.14 / math.sqrt(widths[0]),
    )
    in_corpus = max(1, min(trained_on, _MOST_TOKENS) // recipe.step_tokens)
    fitting = min(options.buffer_mb * 10**6, free // 3) // (recipe.step_tokens * sum(widths) * _dtype(model).itemsize)
    reads, refresh = max(1, min(in_corpus, fitting, FIRST_READS + (options.steps or math.inf))), 8
    if not options.steps:
        read, step = yield from _paces(model, text, recipe, sites, size, k)
        reads = min(reads, max(FIRST_READS, _READING_SHARE * seconds // read))
        refresh = math.ceil(read / step / _READING_SHARE)
        recipe = replace(recipe, steps=max(10, int((seconds - reads * read) / step)))
    about = {"model_name": model.source, "fingerprint": model.fingerprint(), "precision": model.precision}
    stream = {"buffer_reads": int(reads), "refresh": refresh * (reads < in_corpus)}
    return replace(recipe, features={**sites, "size": size, "k": k, **stream, **about})


def _created(
    model: Model, corpus: Corpus | str | Path | None, run: RunFolder, site: str, options: FeatureOptions, seconds: float
) -> Job[None]:
    require_unused(run.path)
    _sites(model, site, options.kind)
    text: Text
    if corpus := corpus or (None if model.run_folder else default_corpus()):
        name, text = Corpus.of(corpus).name, (yield from encode_corpus(Corpus.of(corpus), model.tokenizer))
    elif model.run_folder:
        name, text = model.run_folder.name, open_text(model.run_folder)
    else:
        raise WorkbenchError("Give a corpus for the dictionary to learn from.")
    recipe = yield from _planned(model, name, text, site, options, seconds)
    with atomic_folder(run.path) as scratch:
        RunFolder(scratch).write_recipe(recipe)
        if isinstance(text, Rows):
            text.save(scratch)
        else:
            for file, ids in zip(SPLIT_FILES, (text.train, text.validation), strict=True):
                np.save(scratch / file, ids[:_MOST_TOKENS])


def _aimed(job: Job[None], learner: FeatureLearner, stream: Activations, controls: Controls, left: float) -> Job[None]:
    """A shared machine's pace wanders, so the run's length is set anew a few times, to end after `left` seconds."""
    aims = deque(_AIMS)
    with closing(job):
        for event in job:
            if isinstance(event, Metrics) and aims and event.seconds > aims[0] * left:
                aims.popleft()
                read, to_fill = mean(stream.seconds), max(0, stream.capacity - stream.reads)
                check = median(learner.check_seconds or [read])
                between = min(MOST_STEPS_BETWEEN, learner.recipe.last_step / learner.checkpoints)
                pace = (
                    mean(learner.step_seconds) + (read / stream.refresh if stream.refresh else 0) + 2 * check / between
                )
                spare = left - event.seconds - to_fill * read - 3 * QUICK_SHARE * check
                controls.steps = event.step + max(2, int(spare / pace))
            yield event


def train_features(
    model: Model,
    corpus: Corpus | str | Path | None,
    out: str | Path,
    site: str = "",
    options: FeatureOptions = FeatureOptions(),  # noqa: B008
    *,
    resume: bool = False,
    controls: Controls | None = None,
) -> Job[Model]:
    """Train a dictionary on the base weights, and return the model with it. `out` gets SAELens's files.

    Yields the Plan, and Metrics for each step. Cancelling saves a checkpoint, from which `resume` goes on.
    """
    model.network.require("A dictionary", Ability.CAUSAL)
    run, base, began = RunFolder(out), replace(model.base, dictionaries=()), time.perf_counter()
    seconds = options.seconds or (SMALL_SECONDS if model.network.config.is_small else DEFAULT_SECONDS)
    controls = controls or Controls()
    if not resume:
        yield from _created(base, corpus, run, site, options, seconds)
    elif replace(options, steps=None, learning_rate=None) != FeatureOptions():
        raise WorkbenchError("A resume can change only the steps and the learning rate.")
    recipe = run.recipe()
    if not recipe.features or recipe.features.get("fingerprint") != model.fingerprint():
        raise WorkbenchError(f"{run.path} is not the training of a dictionary for these weights.")
    if site and _sites(model, site, "autoencoder")["reads"] not in recipe.features.values() and resume:
        raise WorkbenchError(f"This run is at {recipe.features['writes']}, and a resume cannot change that.")
    stream = Activations(base.rough, open_text(run.path), recipe, _dtype(model))
    yield from stream.fill(max(run.checkpoints(), default=0))
    learner, plan = FeatureLearner(run, base, stream), Plan(recipe, model.placement, len(run.split().train), 0, None)
    job = Loop(run, learner, controls, learner).run(plan, options.learning_rate, options.steps)
    left = max(seconds / 2, seconds - (time.perf_counter() - began))  # a download is not held against the budget
    yield from job if resume or options.steps else _aimed(job, learner, stream, controls, left)
    return (yield from open_dictionary(model, run.path))


def stored_dictionaries(model: Model) -> list[StoredRun]:
    """Those that the window has trained for these weights."""
    found = []
    for run in map(RunFolder, sorted(features_folder().glob("[!.]*/"))):
        with suppress(WorkbenchError, KeyError):
            about, done = (recipe := run.recipe()).features or {}, max(run.checkpoints(), default=0)
            if about["model_name"] == model.source and about["fingerprint"] == model.fingerprint():
                found.append(StoredRun(run.path, f"{about['size']:,} at {about['writes']}", done, recipe.last_step))
    return found
