"""The command that has a judge model rank another's answers."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from workbench import core
from workbench.cli.corpus_options import RecordFlags
from workbench.cli.options import Json, Limit, ModelOptions, grouped
from workbench.cli.output import report, table
from workbench.core.text.records import RecordOptions
from workbench.core.tuning.judgements import HEADERS, PRINCIPLE, FeedbackOptions
from workbench.core.tuning.rankings import rankings_path

app = typer.Typer()

_ROWS, _CHARACTERS = 20, 40


@app.command()
@grouped
def feedback(
    model: ModelOptions,
    texts: Annotated[list[str] | None, typer.Argument(metavar="PROMPT...")] = None,
    *,
    judge: Annotated[str | None, typer.Option(help="The MODEL that judges; by default the one that answers.")] = None,
    principle: Annotated[str, typer.Option(help="What makes one answer better than another.")] = PRINCIPLE,
    prompts: Annotated[str | None, typer.Option(metavar="FILE", help="Records with more prompts.")] = None,
    limit: Limit = None,
    records: RecordFlags,
    options: FeedbackOptions,
    averaged: Annotated[
        bool, typer.Option("--averaged", help="Also save pairs on which the orders disagree, marked as such.")
    ] = False,
    rankings: Annotated[Path | None, typer.Option(help="A .jsonl file; by default the window's rankings.")] = None,
    as_json: Json = False,
) -> None:
    """Have a judge rank MODEL's answers under a principle, and test it on your own rankings."""
    with model.running() as (opened, run):
        asked = list(texts or ())
        asked += run(core.read_prompts(prompts, RecordOptions(**records.options), limit)) if prompts else []
        judging = run(core.open_model(judge, model.device, model.dtype)) if judge else opened
        result = run(core.ai_feedback(opened, judging, asked, principle, replace(options, averaged=averaged), rankings))
    rows = [[repr(cell)[1:-1][:_CHARACTERS] for cell in row] for row in result.rows[:_ROWS]]
    more = f"\nand {len(result.judgements) - _ROWS:,} more" * (len(result.judgements) > _ROWS)
    path = rankings or rankings_path()
    report(
        as_json,
        f"{table(HEADERS, rows)}{more}\n{result.summary}" + f" They are in {path}" * bool(result.saved),
        **{name: getattr(result, name) for name in ("with_itself", "with_user", "first_picked", "on_letters", "seed")},
        judgements=result.judgements,
        saved=len(result.saved),
        path=path,
    )
