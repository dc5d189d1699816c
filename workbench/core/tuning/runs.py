"""Starting and finishing a tuning run, and using the head that it leaves."""

import json
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean

import numpy as np
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice, Progress
from workbench.core.inspection.reference_text import reference_text
from workbench.core.model.abilities import Ability
from workbench.core.model.config import ModelConfig
from workbench.core.model.devices import device_for
from workbench.core.model.folder import open_model
from workbench.core.model.memo import Memo
from workbench.core.model.model import Model
from workbench.core.model.networks import network_with
from workbench.core.model.tensor_files import read_tensors, write_tensors
from workbench.core.model.transformer import Transformer
from workbench.core.storage import FORMAT_VERSION, RECIPE, atomic_folder, read_json_object, require_unused, write_text
from workbench.core.text.corpus import Corpus
from workbench.core.text.fact_files import FACTS_FILE
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.text.hub_data import fetch, located, spelled
from workbench.core.text.task_sets import HELD_OUT, TASK_FILES, TRAINED_ON
from workbench.core.text.token_store import SPLIT_FILES, encode_corpus
from workbench.core.training.batches import window_starts
from workbench.core.training.loop import Loop, ModelKeeper, model_of
from workbench.core.training.recipe import Controls, Plan, Recipe
from workbench.core.training.run_folder import EXAMPLES, REWARD_WEIGHTS, START, RunFolder
from workbench.core.training.trainer import uses_bf16
from workbench.core.tuning.conversations import Conversation, said
from workbench.core.tuning.examples import MARKERS, Example, Material, head_rows, read_material
from workbench.core.tuning.fact_records import REWARDED_WORD
from workbench.core.tuning.formatter import Formatter
from workbench.core.tuning.forward import last_outputs
from workbench.core.tuning.options import MODELS_TASK, PPO_TOKENS, REINFORCING, Preview, Tuned, TuneOptions, costs
from workbench.core.tuning.parts import tuned_config
from workbench.core.tuning.tuner import Tuner

# AdamW's rate for a model trained here, and for a large one. Preferences need a gentler one.
_RATES = {"all": (2e-3, 5e-5), "lora": (5e-3, 1e-3), "adapters": (1e-2, 3e-3), "prefix": (1e-1, 3e-2)}
_GENTLER = {"dpo": 0.3, "kto": 0.3, "ppo": 0.3, "grpo": 0.1, "distill": 3.0}
_TEXT_TOKENS, _MOST_WINDOWS = 64, 50_000
_MOST_EPOCHS, _FEWEST_STEPS = (16, 5), 10  # likewise. A small file is learned by heart soon after.
_MARKER_LABELS = dict(zip(MARKERS, ("⟨start⟩", "⟨delimiter⟩", "⟨extract⟩"), strict=True))


def has_task(model: Model) -> bool:
    return bool(model.run_folder and (model.run_folder / TRAINED_ON).is_file())


def _material(model: Model, source: str | Path, options: TuneOptions) -> Job[Material]:
    model.network.require("Tuning", Ability.CAUSAL)
    context = model.network.config.context
    if source == MODELS_TASK:
        if not (model.run_folder and has_task(model)):
            raise WorkbenchError(f"{model.name} was not trained on a task. Give a file of prompts with their answers.")
        source = model.run_folder / TRAINED_ON
        options = replace(options, validation=options.validation or str(model.run_folder / HELD_OUT))
    if options.method != "distill":
        yield from fetch(source, options.validation)
        yield Progress("Reading the records")
        return read_material(source, model.tokenizer, model.end_ids, context, options)
    corpus = replace(Corpus.of(source), encoding=options.encoding, column=options.columns.get("text"))
    split, size = (yield from encode_corpus(corpus, model.tokenizer)), min(context, _TEXT_TOKENS)
    sides = []
    for ids, most in ((split.train, options.limit or _MOST_WINDOWS), (split.validation, _MOST_WINDOWS // 100)):
        if len(ids) <= size:
            raise WorkbenchError(f"{source} is too short: a tenth of it should hold {size} tokens.")
        starts = window_starts(len(ids), size, np.random.default_rng(options.seed))
        rows = [ids[start : start + size].tolist() for start in starts[:: -(-len(starts) // most)]]
        sides.append([Example([row], [list(range(1, size))]) for row in rows])
    return Material(sides[0], sides[1], model.tokenizer, model.end_ids)


def preview(model: Model, source: str | Path, options: TuneOptions) -> Job[Preview]:
    model, options = yield from _subject(model, options)
    material = yield from _material(model, source, options)
    first = material.train[0]
    tokens = [
        [
            (_MARKER_LABELS.get(token) or model.tokenizer.label(token), place in counted)
            for place, token in enumerate(row)
        ]
        for row, counted in zip(
            first.rows, first.counted if options.method != "reward" else [[len(r) - 1] for r in first.rows], strict=True
        )
    ]
    problems = [f"{file.path.name}, {each}" for file in material.files for each in file.problems]
    about = " ".join(file.about for file in material.files)
    return Preview(tokens, len(material.train), len(material.validation), problems, about, _verdicts(first, options))


def _verdicts(example: Example, options: TuneOptions) -> list[str]:
    if options.method == "kto":
        return [example.label]
    if options.method not in ("dpo", "reward"):
        return []
    return ["preferred", *(f"ranked {n}" for n in range(2, len(example.rows))), "rejected"]


def is_reward_model(model: Model) -> bool:
    has_one_output = model.run_folder and model.network.config.outputs == 1
    return bool(has_one_output and (RunFolder(str(model.run_folder)).recipe().tuning or {}).get("method") == "reward")


def _subject(model: Model, options: TuneOptions) -> Job[tuple[Model, TuneOptions]]:
    """ppo on a reward model means the model that it was made from, against it: a judge is no use as a speaker."""
    if not (options.method == "ppo" and is_reward_model(model)):
        if model.network.config.outputs and options.method not in ("classify", "reward"):
            yield Notice(f"{model.name} has a task head, which the tuned model will not have.")
        return model, options
    base = start_of(model)
    yield Notice(f"{model.name} is a reward model, so the model that it was made from, {base.name}, is tuned.")
    return base, replace(options, reward=options.reward or model.source)


def start_of(tuned: Model) -> Model:
    """The weights that a tuning run began with, from the run's own copy."""
    run = RunFolder(str(tuned.run_folder))
    base, config = str(run.recipe().base), ModelConfig.from_dict(read_json_object(run.path / EXAMPLES)["base"])
    network = network_with(config, read_tensors(run.path / START, mapped=True)).to(tuned.network.device)
    return replace(tuned.base, name=Path(base).name, source=base, network=network, own_cache=None, memo=Memo())


def _resolved(model: Model, source: str | Path, options: TuneOptions, train: list[Example]) -> TuneOptions:
    records, longest_answer = len(train), max(len(each.counted[0]) for each in train)
    small, method = model.network.config.is_small, options.method
    part = options.part or ("all" if small or method == "distill" else "lora")
    batch = options.batch or (16 if small or method in ("classify", "ppo") else 8)
    if method == "ppo" and not options.reward and source != FACT_WORLD:
        raise WorkbenchError("ppo needs a reward: the run folder of a reward model, or a word to reward.")
    usual_steps = (100 if method == "ppo" else 300) if small else min(2000, max(50, records // batch))
    if method not in REINFORCING:  # which draw new answers each time
        usual_steps = min(usual_steps, max(_FEWEST_STEPS, _MOST_EPOCHS[not small] * records // batch))
    return replace(
        options,
        part=part,
        batch=batch,
        steps=options.steps or usual_steps,
        learning_rate=options.learning_rate or _RATES[part][not small] * _GENTLER.get(method, 1),
        beta=(0.04 if method == "grpo" else 0.1) if options.beta is None else options.beta,
        max_tokens=options.max_tokens or (min(1024, longest_answer + 2) if method == "grpo" else PPO_TOKENS),
        lm_weight=0.5 * (method == "classify") if options.lm_weight is None else options.lm_weight,
        reward=(options.reward or REWARDED_WORD) if method == "ppo" else None,
    )


def _reward_model(model: Model, name: str) -> Job[Model]:
    judge = yield from open_model(name, "cpu", "fp32")
    if judge.network.config.outputs != 1 or judge.tokenizer.fingerprint != model.tokenizer.fingerprint:
        raise WorkbenchError(f"{name} is not a reward model with the tokenizer of {model.name}.")
    if judge.network.config.context < model.network.config.context:
        raise WorkbenchError(f"{name} reads fewer tokens at once than {model.name}.")
    return judge


def create_tuning(run: RunFolder, model: Model, source: str | Path, options: TuneOptions) -> Job[None]:
    if (run.path / RECIPE).exists():
        raise WorkbenchError(f"{run.path} already holds a run. Resume it, or choose another folder.")
    require_unused(run.path)
    model, options = yield from _subject(model, options)
    material = yield from _material(model, source, options)
    for file in material.files:
        yield from file.notices()
    options, base = _resolved(model, source, options, material.train), model.network.config
    judge = (yield from _reward_model(model, options.reward_folder)) if options.reward_folder else None
    assert options.steps and options.batch and options.learning_rate
    recipe = Recipe(
        corpus=str(source) if source in (FACT_WORLD, MODELS_TASK) else spelled(located(source)),
        tokenizer=model.tokenizer.name,
        documents=len(material.train),
        base=model.source,
        end_ids=list(material.end_ids),
        seed=options.seed,
        steps=options.steps,
        context=min(8192, max(2, round(mean(sum(map(len, each.rows)) for each in material.train)))),
        batch=options.batch,
        optimizer="adamw",
        learning_rate=options.learning_rate,
        embedding_share=1.0,
        dropout=0.0,
        weight_decay=0.0,
        checkpoint_mb=2000,
        tuning={name: value for name, value in asdict(options).items() if value not in (None, {})},
        model=tuned_config(base, options, {"classify": max(1, len(material.labels)), "reward": 1}.get(options.method)),
    )
    sides = {"train": material.train, "validation": material.validation}
    stored = {"format_version": FORMAT_VERSION, "base": asdict(base), "base_edited": bool(model.updates)}
    stored |= {"labels": material.labels, "reward": judge and asdict(judge.network.config)}
    mixes_in = options.lm_weight and options.method in ("sft", "ppo")
    stored["pretraining"] = (yield from reference_text(model)).tolist() if mixes_in else []
    yield Progress("Copying the model into the run")
    with atomic_folder(run.path) as scratch:
        RunFolder(scratch).write_recipe(recipe)
        material.tokenizer.save(scratch)
        write_text(scratch / EXAMPLES, json.dumps(stored | {k: list(map(vars, v)) for k, v in sides.items()}))
        for name, examples in zip(SPLIT_FILES, sides.values(), strict=True):  # the text for edits and triggers
            ids = np.array([token for each in examples for token in each.rows[0] if token >= 0], np.int32)
            np.save(scratch / name, np.resize(ids, max(len(ids), 2 * _TEXT_TOKENS)))
        write_tensors(scratch / START, model.merged_weights())
        if judge:
            write_tensors(scratch / REWARD_WEIGHTS, judge.merged_weights())
        for name in (FACTS_FILE, *TASK_FILES):  # what the model is tested on
            if model.run_folder and (model.run_folder / name).is_file():
                shutil.copyfile(model.run_folder / name, scratch / name)


def tune(
    model: Model,
    source: str | Path,
    out: str | Path,
    options: TuneOptions,
    controls: Controls | None = None,
    dtype: str = "auto",
) -> Job[Tuned]:
    """Tune a copy of the model, edits included, on a file of records, `facts` or its `task`. Yields as `train`."""
    yield from create_tuning(RunFolder(out), model, source, options)
    device = str(model.network.device)
    del model  # the run has its own copy
    return (yield from resume_tuning(out, controls=controls, device=device, dtype=dtype))


def resume_tuning(
    folder: str | Path,
    learning_rate: float | None = None,
    steps: int | None = None,
    controls: Controls | None = None,
    device: str = "auto",
    dtype: str = "auto",
) -> Job[Tuned]:
    run, where = RunFolder(folder), (yield from device_for(device))
    tuner = Tuner(run, where, uses_bf16(dtype, where))
    cost = next(each for each in costs(tuner.recipe.model, tuner.options.rank) if each.part == tuner.options.part)
    plan = Plan(
        tuner.recipe,
        str(where),
        tuner.recipe.documents * tuner.recipe.context,
        cost.optimizer_bytes,
        None,
        cost.trainable,
    )
    yield from Loop(run, tuner, controls or Controls(), ModelKeeper(run, tuner)).run(plan, learning_rate, steps)
    best = yield from open_model(run.path, str(where), "fp32")
    loss, scores = yield from tuner.score(best.network, tuner.validation)
    if tuner.options.method == "grpo":
        scores["accuracy before"] = (yield from tuner.score(tuner.base, tuner.validation))[1]["accuracy"]
    if tuner.options.method == "distill":
        scores["teacher's loss"], _ = yield from tuner.score(tuner.base, tuner.validation)
        for name, network in (("student", best.network), ("teacher", tuner.base)):
            scores[f"{name}'s parameters"] = network.config.parameters
            scores[f"{name}'s tokens per second"] = _speed(network)
    return Tuned(best, run.path, run.recipe().last_step, loss, scores, run.kept_step() or 0)


def _speed(network: Transformer) -> float:
    ids, times = torch.zeros(4, min(_TEXT_TOKENS, network.config.context), dtype=torch.long, device=network.device), []
    for _ in range(3):
        started = time.perf_counter()
        network(ids)[0, 0, 0].item()
        times.append(time.perf_counter() - started)
    return ids.numel() / min(times)


def tuned_checkpoint(run: RunFolder, step: int, device: torch.device) -> Model:
    tuner = Tuner(run, device)
    tuner.restore(read_tensors(run.checkpoint(step)), step)
    return model_of(run, tuner.recipe, tuner.snapshot(), step)


def judge(model: Model, texts: Sequence[str]) -> dict[str, float]:
    """What a tuned head says. A classifier takes a text or a pair; the others a prompt and then its answers."""
    run = RunFolder(model.run_folder) if model.run_folder and model.network.config.outputs else None
    if run is None or not all(each.strip() for each in texts):
        raise WorkbenchError("This needs the run of a classify or reward tuning, and texts that are not empty.")
    stored = json.loads((run.path / EXAMPLES).read_bytes())
    labels, sample_rows, (first, *rest) = stored["labels"], stored["train"][0]["rows"], texts
    classifies = (run.recipe().tuning or {}).get("method") == "classify"
    if classifies and labels:
        if len(texts) != (wanted := 1 + (MARKERS[1] in sample_rows[0])):
            raise WorkbenchError(f"This head reads {wanted} text{'s' * (wanted > 1)} at a time.")
        rows = head_rows(model.tokenizer, [texts, texts[::-1]][: len(sample_rows)])
    elif not rest:
        raise WorkbenchError("Give a prompt, and then the answers to score.")
    elif classifies:
        rows = head_rows(model.tokenizer, [[first, each] for each in rest])
    else:
        formatter, asked = Formatter(model.tokenizer, model.end_ids, chats=True), Conversation([said("user", first)])
        rows = [formatter.conversation(asked.then(said("assistant", each)))[0] for each in rest]
    if max(map(len, rows)) > model.network.config.context:
        raise WorkbenchError(f"The text is longer than the model's context of {model.network.config.context} tokens.")
    outputs = last_outputs(network_with(model.network.config, model.merged_weights()), rows)
    if classifies and labels:
        return dict(zip(labels, outputs.sum(0).softmax(0).tolist(), strict=True))
    return dict(zip(rest, (outputs[:, 0].softmax(0) if classifies else outputs[:, 0]).tolist(), strict=True))
