"""Commands that tune a model, and that ask the head which tuning gave it."""

from dataclasses import replace
from typing import Annotated

import typer

from workbench import core
from workbench.cli.corpus_options import RecordFlags
from workbench.cli.options import Json, ModelOptions, NewFolder, grouped
from workbench.cli.output import note, report, table, watching
from workbench.core.events import drain
from workbench.core.tuning.options import TuneOptions, costs

app = typer.Typer()


@app.command()
@grouped
def tune(
    model: ModelOptions,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Records, hf:NAME:SPLIT or facts; for distill, a corpus.")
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
