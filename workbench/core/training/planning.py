"""From a corpus and a budget to tokens and a recipe."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.hub import hub_name, in_background
from workbench.core.model.abilities import Ability
from workbench.core.model.devices import free_bytes
from workbench.core.model.model import Model
from workbench.core.text.catalog import open_tokenizer
from workbench.core.text.corpus import Corpus, Survey, usable_survey
from workbench.core.text.fact_world import FACT_WORLD, invent_facts, told_file
from workbench.core.text.facts import Fact
from workbench.core.text.json_tokenizer import JsonTokenizer
from workbench.core.text.task_sets import TASKS
from workbench.core.text.token_store import Split, encode_corpus
from workbench.core.text.tokenizer import Tokenizer
from workbench.core.text.tokenizer_training import learn_vocabulary, sample_passages
from workbench.core.training.design import Design
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import DEFAULT_SECONDS, Plan, Recipe, TrainOptions
from workbench.core.training.trainer import Trainer, memory_needed, worth_compiling


@dataclass(frozen=True)
class _Size:
    layers: int
    width: int
    context: int
    batch: int


# (size, the steps from which it beats the size before it in the same time)
_LADDER = (
    (_Size(2, 64, 64, 12), 0),
    (_Size(2, 96, 64, 12), 300),
    (_Size(3, 96, 64, 24), 600),
    (_Size(4, 128, 64, 24), 1200),
    (_Size(4, 192, 128, 24), 1200),
    (_Size(6, 256, 256, 32), 1200),
    (_Size(6, 384, 256, 64), 1200),
)
_LARGEST_FOR_CPU_STEPS = 4  # sizes that a bare step count may pick on a CPU
_FACT_SIZE, _FACT_STEPS = _Size(3, 96, 48, 16), 400
_TEXT_RATES = 0.03, 2.0  # the learning rate, and the embeddings' share of it
# Quick embeddings would hold a person's facts themselves, where no edit reaches. With slow ones,
# the facts go into the feed-forward memories, as they do in large models.
_FACT_RATES = 0.012, 0.05
_FACT_DECAY = 0.2  # at a higher rate and without decay, edits of some seeds' models fail
_BPE_SIZE = 2048
GOING_ON_SHARE = 0.2  # of the learning rate, for a model that already knows much
CHECKPOINT_MB = 500
CHECKPOINTS = 12
FINAL_VALIDATION_TOKENS = 2**18


@dataclass(frozen=True)
class Material:
    name: str
    tokenizer: JsonTokenizer
    documents: int
    split: Split
    facts: list[Fact]
    base: Model | None
    began: float  # when its preparation did, which counts against a time budget


def prepare(corpus: Corpus | str | Path, options: TrainOptions, base: Model | None = None) -> Job[Material]:
    if base := base and base.without_head():
        base.network.require("Training", Ability.CAUSAL)
    if options.held_out:
        raise WorkbenchError("A held-out share is a setting of tasks. Of a text, the last tenth is held out.")
    seed, facts, title = options.seed or 0, [], corpus_name(corpus)
    if corpus == FACT_WORLD:
        facts = invent_facts(seed)
        corpus = told_file(facts, seed)
    corpus = Corpus.of(corpus)
    yield from corpus.fetch()
    began = time.perf_counter()
    surveyed = yield from usable_survey(corpus)
    name = options.tokenizer or ("bpe" if facts or (not base and _warrants_bpe(surveyed)) else "char")
    tokenizer: Tokenizer
    if base:
        if options.tokenizer:
            raise WorkbenchError(f"Going on from {base.name} keeps its tokenizer.")
        tokenizer = base.tokenizer
    elif name == "bpe":
        passages = yield from sample_passages(surveyed)
        tokenizer = yield from in_background(
            "Learning a vocabulary", lambda _: learn_vocabulary(passages, "bpe", _BPE_SIZE)
        )
    else:
        name = hub_name(name)  # gpt2 is an encoding's name too, but a model needs the tokenizer.json
        tokenizer = yield from open_tokenizer(name, surveyed.blocks(), end_token=surveyed.documents["kept"] > 1)
    if not isinstance(tokenizer, JsonTokenizer):
        raise WorkbenchError(f"{name} has no tokenizer.json. Train with char, bytes, bpe or a model's.")
    split = yield from encode_corpus(corpus, tokenizer, seed, surveyed)
    return Material(title, tokenizer, surveyed.documents["kept"], split, facts, base, began)


def _warrants_bpe(surveyed: Survey) -> bool:
    """Much text, or a fair amount in an alphabet so large that most characters are rare."""
    size = surveyed.characters["kept"]
    return size > 2_000_000 or (size > 200_000 and len(set().union(*surveyed.blocks())) > 100)


def corpus_name(corpus: Corpus | str | Path) -> str:
    return corpus if isinstance(corpus, str) and corpus in (FACT_WORLD, *TASKS) else Corpus.of(corpus).name


def plan(material: Material, options: TrainOptions, device: torch.device, bf16: bool, timed: bool = False) -> Job[Plan]:
    """With `timed`, the machine's speed is measured even where the step count does not depend on it."""
    budget, tokens = options.seconds or DEFAULT_SECONDS, len(material.split.train)
    sizes: Sequence[tuple[_Size, int]] = _LADDER
    if material.base:
        config = material.base.network.config
        sizes = [(_Size(config.layers, config.width, min(config.context, 128), 16 if device.type == "cuda" else 4), 0)]
    elif material.facts:
        sizes = [(_FACT_SIZE, 0)]
    steps = options.steps or (_FACT_STEPS if material.facts and not options.seconds else None)

    def step_time(recipe: Recipe, compiled: bool = False) -> Job[float]:
        weights = material.base.merged_weights() if material.base else None
        trainer = Trainer(recipe, material.split.train, Ranks(device, join=False), bf16, weights)
        if compiled:
            yield from trainer.compile()
        return (yield from time_step(trainer))

    if steps:  # the clock has no say, so the same command gives the same model
        fitting = [
            size
            for size, least in (sizes if device.type == "cuda" else sizes[:_LARGEST_FOR_CPU_STEPS])
            if steps >= least
        ]
        best = _recipe(material, options, fitting[-1], steps)
        return describe(best, tokens, device, bf16, steps * (yield from step_time(best)) if timed else None)

    def affordable(recipe: Recipe, step_seconds: float) -> int:
        """Steps that leave time for the checkpoints' and the final validation, at a third of a step's cost a token."""
        validated = min(len(material.split.validation), FINAL_VALIDATION_TOKENS) + CHECKPOINTS * validation_sample(
            recipe
        )
        left = max(budget / 3, budget - (time.perf_counter() - material.began))
        return max(1, int(left / step_seconds / 2), int(left / step_seconds - validated / recipe.step_tokens / 3.3))

    best, step_seconds = _recipe(material, options, sizes[0][0], 1), math.inf
    for size, least in sizes:
        trial = _recipe(material, options, size, max(1, least))
        if step_seconds < math.inf:
            too_slow = best.steps * _step_cost(best) / _step_cost(trial) < least
            if too_slow or trial.model.block_parameters > 10 * tokens or memory_needed(trial) > free_bytes(device):
                break
        step_seconds = yield from step_time(trial)
        best = _recipe(material, options, size, affordable(trial, step_seconds))
        if bool(best.dropout) != bool(trial.dropout):  # which slows a step
            step_seconds = yield from step_time(best)
            best = replace(best, steps=affordable(best, step_seconds))
        if size.context * 20 > tokens:
            break
    if not timed and worth_compiling(best, Ranks(device)):  # the run then reuses what is compiled here
        step_seconds = yield from step_time(best, compiled=True)
        best = replace(best, steps=max(best.steps, affordable(best, step_seconds)))
    return describe(best, tokens, device, bf16, best.steps * step_seconds)


def describe(recipe: Recipe, tokens: int, device: torch.device, bf16: bool, seconds: float | None = None) -> Plan:
    return Plan(recipe, f"{device} · {'bf16' if bf16 else 'fp32'}", tokens, memory_needed(recipe), seconds)


def validation_sample(recipe: Recipe) -> int:
    """Tokens behind each checkpoint's estimate of the validation loss."""
    return min(2**16, 6 * recipe.step_tokens)


def check_going_on(base: Model, options: TrainOptions, context: int) -> None:
    if options.layers or options.width or options.design != Design() or context > base.network.config.context:
        raise WorkbenchError(f"Going on from {base.name} keeps its design, size and longest context.")


def _recipe(material: Material, options: TrainOptions, size: _Size, steps: int) -> Recipe:
    """The recipe for this size and length, wherever the user has not said otherwise."""
    context, base = options.context or size.context, material.base
    if base:
        check_going_on(base, options, context)
    shape = material.tokenizer.vocab_size, context, options.layers or size.layers, options.width or size.width
    model = base.network.config if base else options.design.config(*shape)
    train, validation = len(material.split.train), len(material.split.validation)
    if train <= context or validation < 2:
        raise WorkbenchError(
            f"{material.name} is too short: {train:,} tokens to train on and {validation:,} to validate, "
            f"for a context of {context}. Use more text."
        )
    optimizer, batch = options.optimizer or ("adamw" if base else "muon"), options.batch or size.batch
    rate, embedding_share = _FACT_RATES if material.facts else _TEXT_RATES
    if optimizer == "adamw":
        rate, embedding_share = 0.3 / model.width, 1.0
    epochs = 0 if material.facts else steps * batch * context / train  # the fact world is there to be memorised
    strength = 0.2 if epochs > 10 else 0.1 if epochs > 4 else 0.0
    decay = _FACT_DECAY if material.facts else strength
    return Recipe(
        corpus=material.name,
        tokenizer=options.tokenizer or material.tokenizer.name,
        documents=material.documents,
        base=base.source if base else None,
        line_end=material.tokenizer.encode(".\n")[-1] if material.facts else None,
        staggered=True,
        seed=options.seed or 0,
        steps=steps,
        context=context,
        batch=batch,
        optimizer=optimizer,
        learning_rate=options.learning_rate or rate * (GOING_ON_SHARE if base else 1),
        embedding_share=min(embedding_share, 0.33) if model.tied else embedding_share,  # then it is the head too
        dropout=strength if options.dropout is None else options.dropout,
        weight_decay=decay if options.weight_decay is None else options.weight_decay,
        checkpoint_mb=options.checkpoint_mb or CHECKPOINT_MB,
        model=model,
    )


def _step_cost(recipe: Recipe) -> int:
    return recipe.step_tokens * (recipe.model.block_parameters + recipe.model.vocab_size * recipe.model.width)


def time_step(trainer: Trainer) -> Job[float]:
    """The first steps warm up and, on CUDA, capture. Quick steps are timed more often."""
    warm_up = 4 if trainer.device.type == "cuda" else 1
    times: list[float] = []
    trainer.recipe = replace(trainer.recipe, steps=100)
    while len(times) < warm_up + 2 or (len(times) < warm_up + 7 and sum(times) < 0.4):
        yield Progress("Measuring this machine's speed")
        started = time.perf_counter()
        trainer.step()
        times.append(time.perf_counter() - started)
    return statistics.median(times[warm_up:])
