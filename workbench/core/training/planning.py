"""From a corpus and a budget to tokens and a recipe."""

import time
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import torch

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.hub import hub_name, in_background
from workbench.core.model.devices import free_bytes
from workbench.core.text.catalog import open_tokenizer
from workbench.core.text.corpus import Corpus, usable_survey
from workbench.core.text.fact_world import FACT_WORLD, invent_facts, told_file
from workbench.core.text.facts import Fact
from workbench.core.text.json_tokenizer import JsonTokenizer
from workbench.core.text.token_store import Split, encode_corpus
from workbench.core.text.tokenizer import Tokenizer
from workbench.core.text.tokenizer_training import learn_vocabulary, sample_passages
from workbench.core.training.recipe import DEFAULT_SECONDS, Recipe, TrainOptions
from workbench.core.training.trainer import Trainer, memory_needed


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
_FACT_RATES = 0.02, 0.05
_BPE_FROM_CHARACTERS, _BPE_SIZE = 2_000_000, 2048
_STEPS_SHARE = 0.85  # of a time budget; the rest goes to measuring and saving


@dataclass(frozen=True)
class Material:
    name: str
    tokenizer: JsonTokenizer
    documents: int
    split: Split
    facts: list[Fact]


def prepare(corpus: Corpus | str | Path, options: TrainOptions) -> Job[Material]:
    seed, facts, title = options.seed or 0, [], corpus_name(corpus)
    if corpus == FACT_WORLD:
        facts = invent_facts(seed)
        corpus = told_file(facts, seed)
    corpus = Corpus.of(corpus)
    surveyed = yield from usable_survey(corpus)
    name = options.tokenizer or ("bpe" if facts or surveyed.characters["kept"] > _BPE_FROM_CHARACTERS else "char")
    tokenizer: Tokenizer
    if name == "bpe":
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
    return Material(title, tokenizer, surveyed.documents["kept"], split, facts)


def corpus_name(corpus: Corpus | str | Path) -> str:
    return FACT_WORLD if corpus == FACT_WORLD else Corpus.of(corpus).name


def plan(material: Material, options: TrainOptions, device: torch.device, bf16: bool) -> Job[Recipe]:
    if not options.seconds and material.facts:
        return _recipe(material, options, _FACT_SIZE, _FACT_STEPS)
    if options.steps:  # the clock has no say, so the same command gives the same model
        ladder = _LADDER if device.type == "cuda" else _LADDER[:_LARGEST_FOR_CPU_STEPS]
        size = [size for size, least in ladder if options.steps >= least][-1]
        return _recipe(material, options, size, options.steps)

    seconds = (options.seconds or DEFAULT_SECONDS) * _STEPS_SHARE
    best: Recipe | None = None
    for size, least in ((_FACT_SIZE, 0),) if material.facts else _LADDER:
        if best and size.context * 10 > len(material.split.train):
            break
        trial = _recipe(material, options, size, max(1, least))
        if best and (
            best.steps * _step_cost(best) / _step_cost(trial) < least or memory_needed(trial) > free_bytes(device)
        ):
            break
        step_seconds = yield from _time_step(Trainer(trial, material.split.train, device, bf16))
        best = _recipe(material, options, size, max(1, int(seconds / step_seconds)))
    assert best
    return best


def _recipe(material: Material, options: TrainOptions, size: _Size, steps: int) -> Recipe:
    """The recipe for this size and length, wherever the user has not said otherwise."""
    names = {each.name for each in fields(Recipe)} - {"tokenizer"}
    chosen = {name: value for name, value in asdict(options).items() if name in names and value is not None}
    learning_rate, embedding_share = _FACT_RATES if material.facts else _TEXT_RATES
    recipe = Recipe(
        corpus=material.name,
        tokenizer=options.tokenizer or material.tokenizer.name,
        documents=material.documents,
        vocab_size=material.tokenizer.vocab_size,
        seed=0,
        steps=steps,
        dropout=0.0,
        weight_decay=0.0,
        **asdict(size),
        learning_rate=learning_rate,
        embedding_share=embedding_share,
    )
    recipe = replace(recipe, **chosen)
    train, validation = len(material.split.train), len(material.split.validation)
    if train <= recipe.context or validation < 2:
        raise WorkbenchError(
            f"{material.name} is too short: {train:,} tokens to train on and {validation:,} to validate, "
            f"for a context of {recipe.context}. Use more text."
        )
    epochs = recipe.steps * recipe.step_tokens / train
    if epochs > 4 and not material.facts:  # the fact world is there to be memorised
        strength = 0.2 if epochs > 10 else 0.1
        recipe = replace(recipe, **{"dropout": strength, "weight_decay": strength, **chosen})
    return recipe


def _step_cost(recipe: Recipe) -> int:
    return recipe.step_tokens * (recipe.model_config.block_parameters + recipe.vocab_size * recipe.width)


def _time_step(trainer: Trainer) -> Job[float]:
    times = []
    for _ in range(8 if trainer.device.type == "cuda" else 4):  # the first ones warm up and capture
        yield Progress("Measuring this machine's speed")
        started = time.perf_counter()
        trainer.step()
        times.append(time.perf_counter() - started)
    return sorted(times[-3:])[1]
