"""From a base model to an assistant in InstructGPT's three stages, each an ordinary tuning run in one folder."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.recall import run_facts
from workbench.core.events import Job, Notice
from workbench.core.model.abilities import Ability
from workbench.core.model.folder import open_model
from workbench.core.model.model import Model
from workbench.core.storage import (
    FORMAT_VERSION,
    RECIPE,
    atomic_folder,
    write_json,
    write_text,
)
from workbench.core.text.fact_files import FACTS_FILE, read_facts, write_facts
from workbench.core.text.fact_world import invent_facts
from workbench.core.text.hub_data import fetch, located, spelled
from workbench.core.training.run_folder import RunFolder
from workbench.core.tuning import fact_feedback
from workbench.core.tuning.examples import Material, read_material
from workbench.core.tuning.fact_records import question_of
from workbench.core.tuning.options import TuneOptions
from workbench.core.tuning.runs import create_tuning, resume_tuning, start_of
from workbench.core.tuning.stage_report import Question, measure
from workbench.core.tuning.stages import (
    BASE,
    NO_PENALTY,
    PPO,
    REPORT,
    REWARD,
    SFT,
    STAGES,
    START,
    Assistant,
    AssistantOptions,
    Report,
    StageBegan,
    Start,
    read_start,
)

_ON_THE_FACT_WORLD: dict[str, dict[str, Any]] = {
    # The base model's text is mixed in, or it would forget the facts that the demonstrations leave out.
    "sft": {"steps": 260, "lm_weight": 2.0},
    # The rankings are learned in a few steps. After many more, all that begins like a sentence gets the same reward.
    "reward": {"steps": 12, "learning_rate": 3e-4},
    # Always giving an answer that had a chance of a third costs ln 3 nats. A nearer target makes the penalty swing.
    "ppo": {"steps": 100, "batch": 24, "learning_rate": 5e-4, "beta": 0.8, "target_kl": 2.4},
}
_MOST_QUESTIONS = 32


def knows_the_fact_world(model: Model) -> bool:
    return bool(model.run_folder and (model.run_folder / FACTS_FILE).is_file())


def _order(stage: str, folder: Path, start: Start) -> tuple[str, TuneOptions]:
    """A stage's records and settings."""
    method = PPO if stage == NO_PENALTY else stage
    settings: dict[str, Any] = {"method": method, "seed": start.seed}
    source = start.demonstrations if stage == SFT else start.rankings
    if not source:  # the last step is kept, so that the held-out facts have no say in the result
        name = "demonstrations" if stage == SFT else "rankings"
        source, held_out = str(folder / f"{name}.jsonl"), str(folder / f"{name}-held-out.jsonl")
        settings |= _ON_THE_FACT_WORLD[method] | {"validation": held_out, "keep": "last"}
    if start.steps:
        settings["steps"] = start.steps
    if method == PPO:
        settings["reward"] = str(folder / REWARD)
    if stage == NO_PENALTY:
        settings["beta"] = 0.0
    return source, TuneOptions(**settings)


def _material(model: Model, stage: str, folder: Path, start: Start) -> Material:
    source, settings = _order(stage, folder, start)
    return read_material(source, model.tokenizer, model.end_ids, model.network.config.context, settings)


def _write_fact_records(model: Model, folder: Path, seed: int) -> None:
    """Each seed of pretraining invents other people, so the facts are the model's own if it has any."""
    write_facts(folder / FACTS_FILE, world := run_facts(model) or invent_facts())
    for ending, facts in zip(("", "-held-out"), fact_feedback.split_facts(world, seed), strict=True):
        made = {"demonstrations": fact_feedback.demonstrations(facts), "rankings": fact_feedback.rankings(facts)}
        for name, records in made.items():
            write_text(folder / f"{name}{ending}.jsonl", "".join(json.dumps(each) + "\n" for each in records))


def _begin(model: Model, folder: Path, options: AssistantOptions) -> None:
    """Make the path's folder, or check that the one there began alike."""
    demonstrations, rankings = (each and spelled(located(each)) for each in (options.demonstrations, options.rankings))
    start = Start(model.source, options.seed, options.steps, demonstrations, rankings)
    if (folder / START).is_file():
        if read_start(folder) != start:
            raise WorkbenchError(f"{folder} began with another model, seed, length or files. Choose another folder.")
        return
    with atomic_folder(folder) as scratch:
        if not options.rankings:
            _write_fact_records(model, scratch, options.seed)
        for stage in (SFT, REWARD):  # a bad file fails now, and not after a stage's work
            _material(model, stage, scratch, start)
        write_json(scratch / START, {"format_version": FORMAT_VERSION, **asdict(start)})


def _questions(material: Material, folder: Path, start: Start) -> list[Question]:
    rankings = list({tuple(each.prompt): each for each in material.validation}.values())[:_MOST_QUESTIONS]
    texts = [material.tokenizer.decode(each.prompt) for each in rankings]
    if start.rankings:
        return [Question(text, ranking, None) for text, ranking in zip(texts, rankings, strict=True)]
    world = read_facts(folder / FACTS_FILE)
    facts = [next(fact for fact in world if question_of(fact) in text) for text in texts]
    return [Question(question_of(fact), ranking, fact) for fact, ranking in zip(facts, rankings, strict=True)]


def _is_done(run: RunFolder) -> bool:
    return (run.path / RECIPE).is_file() and run.recipe().last_step in run.checkpoints()


def _report(folder: Path, start: Start, models: dict[str, Model]) -> Job[Report]:
    questions = _questions(_material(models[SFT], REWARD, folder, start), folder, start)
    report = yield from measure({BASE: start_of(models[SFT]), **models}, questions, start.seed)
    write_json(folder / REPORT, {"format_version": FORMAT_VERSION, **asdict(report)})
    yield report
    return report


def assistant(
    model: Model,
    out: str | Path,
    options: AssistantOptions = AssistantOptions(),  # noqa: B008  (frozen)
    dtype: str = "auto",
) -> Job[Assistant]:
    """Begin a path in `out`, or go on with the one there. Yields as `resume_assistant`."""
    folder, device = Path(out).resolve(), str(model.network.device)
    model.network.require("Tuning", Ability.CAUSAL)
    yield from fetch(options.demonstrations, options.rankings)
    _begin(model, folder, options)
    if not (options.rankings or knows_the_fact_world(model)):
        yield Notice(f"{model.name} was not trained on the fact world, so it cannot know the held-out answers.")
    if not (folder / SFT / RECIPE).is_file():
        yield from create_tuning(RunFolder(folder / SFT), model, *_order(SFT, folder, read_start(folder)))
    del model  # the first run has its own copy
    return (yield from resume_assistant(folder, options.stages, device, dtype))


def resume_assistant(folder: Path, stages: Sequence[str], device: str = "auto", dtype: str = "auto") -> Job[Assistant]:
    """Run or finish those of the stages that are not done. For each: StageBegan, what `tune` yields, and a Report."""
    start, models, report = read_start(folder), dict[str, Model](), None
    for stage in STAGES:
        if _is_done(RunFolder(folder / stage)):
            models[stage] = yield from open_model(folder / stage, device, "fp32")
    for stage in [each for each in stages if each not in models]:
        run = RunFolder(folder / stage)
        yield StageBegan(stage, run.path)
        if stage != SFT and not (run.path / RECIPE).is_file():
            yield from create_tuning(run, models[SFT], *_order(stage, folder, start))
        tuned = yield from resume_tuning(run.path, device=device, dtype=dtype)
        if not tuned.kept_step:
            yield Notice(f"{STAGES[stage]}. {tuned.summary}")
        models[stage] = tuned.model
        report = yield from _report(folder, start, models)
    speaker = SFT if stages[-1] == REWARD else stages[-1]
    return Assistant(models[speaker], folder, report or (yield from _report(folder, start, models)))
