"""Starting, resuming, repeating and branching runs, and opening their checkpoints."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.loss import mean_loss
from workbench.core.evaluation.recall import check_answers
from workbench.core.events import Job, relabel
from workbench.core.model.devices import choose_device
from workbench.core.model.folder import open_model
from workbench.core.model.model import Model
from workbench.core.model.networks import network_with
from workbench.core.model.tensor_files import read_tensors, write_tensors
from workbench.core.storage import RECIPE, atomic_folder, require_unused
from workbench.core.text.corpus import Corpus
from workbench.core.text.fact_files import FACTS_FILE, write_facts
from workbench.core.text.task_sets import TASKS
from workbench.core.text.token_store import SPLIT_FILES
from workbench.core.training.design import Design
from workbench.core.training.loop import Loop, ModelKeeper, model_of
from workbench.core.training.planning import FINAL_VALIDATION_TOKENS, corpus_name, describe, plan, prepare
from workbench.core.training.pretraining import Pretraining
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Controls, Plan, Recipe, Trained, TrainOptions
from workbench.core.training.run_folder import START, RunFolder, read_recipe
from workbench.core.training.task_planning import plan_task, prepare_task
from workbench.core.training.task_runs import create_task_run, learn_task
from workbench.core.training.trainer import Trainer, uses_bf16, worth_compiling

AnyCorpus = Corpus | str | Path


def is_task(corpus: AnyCorpus, options: TrainOptions) -> bool:
    return options.task or (isinstance(corpus, str) and corpus in TASKS and not Path(corpus).exists())


def plan_run(
    corpus: AnyCorpus, options: TrainOptions, base: Model | None = None, device: str = "auto", dtype: str = "auto"
) -> Job[Plan]:
    """What `train` would do, without doing it."""
    where = choose_device(device)
    if is_task(corpus, options):
        material = yield from prepare_task(corpus, options, base)
        return (yield from plan_task(material, options, where, uses_bf16(dtype, where), timed=True))
    return (yield from plan((yield from prepare(corpus, options, base)), options, where, uses_bf16(dtype, where), True))


def pretrain(
    run: RunFolder, ranks: Ranks, bf16: bool, controls: Controls, seconds: float | None, changes: TrainOptions
) -> Job[Trained]:
    """From where the run stands, with any new rate and length in `changes`."""
    recipe = run.recipe()
    if recipe.task:
        return (yield from learn_task(run, ranks, bf16, controls, seconds, changes))
    learner = Pretraining(run, ranks, bf16)
    if worth_compiling(recipe, ranks):
        yield from learner.compile()
    loop = Loop(run, learner, controls, ModelKeeper(run, learner))
    started = describe(recipe, len(run.split().train), ranks.device, bf16, seconds)
    yield from loop.run(started, changes.learning_rate, changes.steps)
    ranks.wait()

    best = yield from open_model(run.path, str(ranks.device), "fp32")
    validating = mean_loss(best, run.split().validation, FINAL_VALIDATION_TOKENS, recipe.context)
    val_loss = yield from relabel(validating, "Validating")
    questions = [(prompt, fact.answer) for fact in run.facts() for prompt in (fact.prompt, *fact.paraphrases)]
    context = best.network.config.context
    answers = yield from check_answers(best, [q for q in questions if len(best.encode(" ".join(q))) <= context])
    recall = sum(answer.is_top for answer in answers) / len(questions) if questions else None
    return Trained(best, run.path, run.recipe().last_step, val_loss, recipe.context, recall, run.kept_step())


def create_run(
    run: RunFolder,
    corpus: AnyCorpus | None,
    options: TrainOptions,
    recipe: Recipe | str | Path | None,
    base: Model | None,
    device: torch.device,
    bf16: bool,
) -> Job[float | None]:
    """Make the run's folder. Returns the seconds that its steps should take, if that was measured."""
    if (run.path / RECIPE).exists():
        raise WorkbenchError(f"{run.path} already holds a run. Resume it, or choose another folder.")
    require_unused(run.path)
    if isinstance(recipe, str | Path):
        if options != TrainOptions() or base:
            raise WorkbenchError("A recipe fixes every setting. Change the file, or leave the recipe out.")
        beside, recipe = RunFolder(Path(recipe).parent), read_recipe(Path(recipe))
        if corpus is None and all((beside.path / name).is_file() for name in SPLIT_FILES):
            beside.copy_to(run.path, recipe)
            return None
        if recipe.tuning:
            raise WorkbenchError("A tuning run is repeated from its own folder, with no corpus given.")
        corpus = corpus or recipe.corpus
        base = (yield from open_model(recipe.base, str(device))) if recipe.base else None
        tokenizer = None if base or recipe.tokenizer == "numbers" else recipe.tokenizer
        options = TrainOptions(seed=recipe.seed, tokenizer=tokenizer, held_out=recipe.held_out, task=bool(recipe.task))
    if corpus is None:
        raise WorkbenchError("Give a corpus to train on.")
    if is_task(corpus, options):
        return (yield from create_task_run(run, corpus, options, recipe, base, device, bf16))
    material, seconds = (yield from prepare(corpus, options, base)), None
    if recipe is None:
        planned = yield from plan(material, options, device, bf16)
        recipe, seconds = planned.recipe, planned.seconds
    if (not base and recipe.model.vocab_size != material.tokenizer.vocab_size) or len(
        material.split.train
    ) <= recipe.context:
        raise WorkbenchError(f"The recipe was made for another text: {material.name} gives other tokens.")
    Trainer.check(recipe, device, Ranks(device).count)
    with atomic_folder(run.path) as scratch:
        ends = list(base.end_ids) if base and base.end_ids else None
        RunFolder(scratch).write_recipe(
            replace(recipe, corpus=material.name, documents=material.documents, end_ids=ends)
        )
        material.tokenizer.save(scratch)
        # Its own copy, from the mapped ids: the cache may be cleared, even by now, and the corpus may change.
        for name, ids in zip(SPLIT_FILES, (material.split.train, material.split.validation), strict=True):
            np.save(scratch / name, ids)
        if material.facts:
            write_facts(scratch / FACTS_FILE, material.facts)
        if material.base:
            write_tensors(scratch / START, material.base.merged_weights())
    return seconds


def check_resumable(recipe: Recipe, corpus: AnyCorpus | None, options: TrainOptions) -> None:
    if corpus is not None and Path(recipe.corpus).name != Path(corpus_name(corpus)).name:  # it may have moved
        raise WorkbenchError(f"This run trains on {recipe.corpus}, not {corpus_name(corpus)}.")
    model = recipe.model
    if (
        options.design != Design()
        and options.design.config(model.vocab_size, model.context, model.layers, model.width) != model
    ):
        raise WorkbenchError("A resume cannot change the run's design.")
    for name, value in asdict(options).items():
        if (
            name not in ("steps", "learning_rate", "task")
            and value is not None
            and value != recipe.flat.get(name, value)
        ):
            raise WorkbenchError(f"This run's {name} is {recipe.flat[name]}, and a resume cannot change it.")


def branch(parent: str | Path, step: int, out: str | Path) -> None:
    """Make a new run that stands where `parent` stood at a checkpoint. Resume it to train it."""
    source = RunFolder(parent)
    source.checkpoint(step)
    source.copy_to(Path(out), source.recipe(), step)


def pretrained_checkpoint(run: RunFolder, step: int, where: torch.device) -> Model:
    stored = read_tensors(run.checkpoint(step))
    weights = {name: each.to(where) for name, each in stored.items() if not name.startswith("optimizer.")}
    return model_of(run, run.recipe(), network_with(run.recipe().model, weights), step)
