"""Commands that tune a model, and that ask the head which tuning gave it."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from workbench import core
from workbench.cli.corpus_options import RecordFlags
from workbench.cli.options import Json, ModelOptions, NewFolder, grouped
from workbench.cli.output import note, report, table, watching
from workbench.core.events import drain
from workbench.core.tuning.options import TuneOptions, costs
from workbench.core.tuning.stages import FIGURES, MODELS, AssistantOptions, Report

app = typer.Typer()


@app.command()
@grouped
def tune(
    model: ModelOptions,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="Records, hf:NAME:SPLIT, facts or the model's task; for distill, a corpus."
        ),
    ],
    out: NewFolder,
    options: TuneOptions,
    records: RecordFlags,
    reward: Annotated[str | None, typer.Option(help="For ppo: a reward model's run, or a word to reward.")] = None,
    validation: Annotated[str | None, typer.Option(help="Held-out records; by default a tenth of FILE.")] = None,
    plan: Annotated[bool, typer.Option(help="Show the counted tokens, bad records and costs; do not tune.")] = False,
    as_json: Json = False,
) -> None:
    """Tune a copy of a model. `train --out RUN --resume` goes on with a stopped run."""
    options = replace(options, reward=reward, validation=validation, **records.options)
    with replace(model, dtype="auto").running() as (opened, run):
        if plan:
            seen, prices = run(core.preview(opened, file, options)), costs(opened.network.config, options.rank)
            texts = ["".join(f"[{label}]" if counts else label for label, counts in row) for row in seen.tokens]
            texts = [f"{verdict}: {text}" for verdict, text in zip(seen.verdicts, texts, strict=False)] or texts
            rows = [(each.part, f"{each.trainable:,}", f"{each.optimizer_bytes / 1e6:,.1f}") for each in prices]
            lines = [*texts, f"{seen.train:,} records train, {seen.validation:,} are held out."]
            lines += [*filter(None, [seen.about]), *seen.problems]
            return report(
                as_json,
                "\n".join([*lines, table(["Part", "Trainable", "Optimizer MB"], rows)]),
                **vars(seen),
                costs=prices,
            )
        job = core.tune(opened, file, out, options, dtype=model.dtype)
    del opened  # so that its memory is free once the run has its own copy
    with watching() as on_event:
        result = drain(job, on_event)
    values = {"steps": result.steps, "val_loss": result.val_loss, "scores": result.scores, "path": result.folder}
    saved = f" Saved in {result.folder}" * bool(result.kept_step)
    report(as_json, result.summary + saved, **values, kept_step=result.kept_step)
    if not result.kept_step:
        if as_json:
            note(result.summary)
        raise typer.Exit(1)
    return None


def _described(found: Report) -> str:
    lines = []
    for place, prompt in enumerate(found.prompts[:3]):
        answers = [(f"  {MODELS[name]}", repr(each.answers[place].text)) for name, each in found.results.items()]
        lines += [prompt, table(answers[0], answers[1:]), ""]
    rows = [
        [MODELS[name], *("" if value is None else format(value, form) for value, form in each.figures)]
        for name, each in found.results.items()
    ]
    return "\n".join([*lines, table(["", *FIGURES], rows), *found.remarks])


@app.command()
@grouped
def assistant(
    model: ModelOptions,
    out: Annotated[Path, typer.Option(help="A new folder, or that of a path to go on with.")],
    options: AssistantOptions,
    demonstrations: Annotated[str | None, typer.Option(help="Prompts with answers; by default of the facts.")] = None,
    rankings: Annotated[str | None, typer.Option(help="Rankings or pairs; by default of the facts.")] = None,
    kl_penalty: Annotated[bool, typer.Option(help="Keep the third stage near the model of the first.")] = True,
    until: Annotated[int, typer.Option(help="The last stage to run: 1, 2 or 3.")] = 3,
    as_json: Json = False,
) -> None:
    """From a base model to an assistant: demonstrations, a reward model, then reinforcement."""
    options = replace(options, demonstrations=demonstrations, rankings=rankings, kl_penalty=kl_penalty, until=until)
    with replace(model, dtype="auto").running() as (opened, run):
        made = run(core.assistant(opened, out, options, dtype=model.dtype))
    path = made.model.run_folder
    report(as_json, f"{_described(made.report)}\nSaved in {path}", **vars(made.report), path=path)


@app.command()
@grouped
def judge(
    model: ModelOptions,
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...", help="A text, a pair, or a prompt and answers.")],
    as_json: Json = False,
) -> None:
    """Ask the head of a classify or reward run."""
    with model.running() as (opened, _):
        scores = core.judge(opened, texts)
    report(as_json, table(["", "Score"], list(scores.items())), scores=scores)
