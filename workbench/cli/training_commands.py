"""Commands that train models and report on runs."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from workbench import api, core
from workbench.cli.corpus_options import CorpusOptions
from workbench.cli.options import Device, Dtype, Json, ModelOptions, NewFolder, grouped, named_values
from workbench.cli.output import report, table, watching
from workbench.core.errors import WorkbenchError
from workbench.core.events import drain
from workbench.core.settings import described
from workbench.core.training.design import Design
from workbench.core.training.recipe import Controls, TrainOptions

app = typer.Typer()

Tokenizer = Annotated[str | None, typer.Option(help="char, bytes, bpe, a tokenizer.json or a MODEL.")]
DesignPairs = Annotated[
    str | None, typer.Option("--design", metavar="NAME=VALUE,...", help=f"Any of {', '.join(described(Design))}.")
]


@app.command()
@grouped
def train(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="CORPUS...", help="Files, folders, facts or a task.")
    ] = None,
    *,
    out: NewFolder,
    options: TrainOptions,
    corpus_options: CorpusOptions,
    tokenizer: Tokenizer = None,
    task: Annotated[bool, typer.Option("--task", help="CORPUS is one file of prompts with answers.")] = False,
    resume: Annotated[bool, typer.Option(help="Go on from the last checkpoint in --out.")] = False,
    recipe: Annotated[Path | None, typer.Option(help="Repeat the run that this recipe.toml describes.")] = None,
    base: Annotated[str | None, typer.Option("--from", help="Go on from this MODEL's weights.")] = None,
    patch: Annotated[Path | None, typer.Option(help="With --from: edits to apply to that model first.")] = None,
    branch: Annotated[str | None, typer.Option(metavar="RUN@STEP", help="Go on from another run's checkpoint.")] = None,
    plan: Annotated[bool, typer.Option(help="Print the plan, and do not train.")] = False,
    design_pairs: DesignPairs = None,
    prompt: Annotated[list[str] | None, typer.Option(help="Sample from this at each checkpoint.")] = None,
    pin: Annotated[list[str] | None, typer.Option(metavar="PROMPT=>ANSWER", help="Record its probability.")] = None,
    shard: Annotated[bool, typer.Option(help="Under torchrun, use FSDP2 in place of DDP.")] = False,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Train a model. The CORPUS named facts is the built-in fact world.

    The built-in tasks are modular-addition, sorting, copying, addition, addition-scratchpad and addition-calculator.
    """
    options = replace(options, task=task, tokenizer=tokenizer, design=named_values(Design, design_pairs))
    is_main = os.environ.get("RANK", "0") == "0"
    if sum(map(bool, (resume, recipe, base, branch))) > 1 or (plan and (resume or recipe or branch or not sources)):
        raise WorkbenchError("Give one of --resume, --recipe, --from and --branch; --plan needs a new run's corpus.")
    if patch and not base:
        raise WorkbenchError("--patch needs the model that --from names.")
    if any("=>" not in each for each in pin or ()):
        raise WorkbenchError("Write a pin as PROMPT=>ANSWER.")
    corpus = corpus_options.corpus_or_name(sources) if sources else None
    pins = tuple((each.rpartition("=>")[0].strip(), each.rpartition("=>")[2].strip()) for each in pin or ())
    with watching(quiet=not is_main) as on_event:
        start = api.load(base, device=device, on_event=on_event) if base else None
        start = core.apply_patch(start, patch) if start and patch else start
        if plan and corpus:
            planned = drain(core.plan_run(corpus, options, start, device, dtype), on_event)
            report(
                as_json,
                planned.summary,
                **vars(planned) | {"recipe": planned.recipe.to_dict(), "parameters": planned.recipe.model.parts},
            )
            return
        if branch and is_main:
            parent, _, step = branch.rpartition("@")
            if not (parent and step.isdecimal()):
                raise WorkbenchError("Write --branch as RUN@STEP.")
            core.branch(parent, int(step), out)
        controls = Controls(prompts=tuple(prompt or ()), pins=pins)
        job = core.train(
            corpus,
            out,
            options,
            resume=resume or bool(branch),
            recipe=recipe,
            base=start,
            controls=controls,
            shard=shard,
            device=device,
            dtype=dtype,
        )
        run = drain(job, on_event)
    if is_main:
        report(
            as_json,
            f"{run.summary} Saved in {run.folder}",
            steps=run.steps,
            kept_step=run.kept_step,
            val_loss=run.val_loss,
            context=run.context,
            recall=run.recall,
            accuracy=run.accuracy,
            memorized_at=run.memorized_at,
            generalized_at=run.generalized_at,
            path=str(run.folder),
        )


@app.command()
@grouped
def skill(
    model: ModelOptions,
    step: Annotated[int | None, typer.Option(help="Look at this checkpoint of the run.")] = None,
    frequency: Annotated[int | None, typer.Option(help="Of the circle; by default the strongest.")] = None,
    as_json: Json = False,
) -> None:
    """Show what a run made of its task: accuracy by length, or the Fourier spectrum of modular addition."""
    with model.running() as (opened, run):
        opened = opened if step is None else core.open_checkpoint(opened.source, step, str(opened.network.device))
        attempts = run(core.task_attempts(opened, 5))
        found = core.embedding_spectrum(opened, frequency) if core.has_spectrum(opened) else None
        lengths = None if found else run(core.accuracy_by_length(opened))
    tried = [(x.problem.prompt, x.written, x.right, x.held_out) for x in attempts]
    text = table(("Prompt", "It writes", "Right", "Held out"), tried)
    if found:
        strongest = sorted(enumerate(found.shares.tolist(), 1), key=lambda each: -each[1])[:8]
        text += "\n\n" + table(("Frequency", "Share of the variance"), strongest)
    if lengths:
        rows = list(zip(lengths.lengths, lengths.accuracy, lengths.counts, strict=True))
        text += f"\n\n{table((lengths.unit.capitalize(), 'Accuracy', 'Problems'), rows)}"
        text += f"\nIt was trained on lengths up to {lengths.longest_trained}."
    report(as_json, text, attempts=attempts, spectrum=found, by_length=lengths)


@app.command()
def runs(folders: Annotated[list[Path], typer.Argument(metavar="RUN...")], as_json: Json = False) -> None:
    """Show how runs stand beside their baselines, and where their recipes differ."""
    from workbench.core.training.history import differences, read_history

    histories, standings = list(map(read_history, folders)), []
    for history in histories:
        best = history.best
        standing = {
            "done": history.steps_done,
            "best_val_loss": best and best.val_loss,
            "best_step": best and best.step,
            "kept_step": history.kept_step,
        }
        standing |= asdict(core.run_baselines(history.folder))
        standings.append({**standing, "checkpoints": history.checkpoints, "overfitting": bool(history.overfitting)})
    rows = [(name, *(each[name] for each in standings)) for name in standings[0]]
    text = table(
        ("", *(each.folder.name for each in histories)), [*rows, *differences([each.recipe for each in histories])]
    )
    report(
        as_json,
        text,
        runs=[each | {"recipe": history.recipe.to_dict()} for each, history in zip(standings, histories, strict=True)],
    )
