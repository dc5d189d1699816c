"""Commands that train several runs and compare them."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from workbench import api, core
from workbench.cli.corpus_options import CorpusOptions, Sources
from workbench.cli.options import Device, Dtype, Json, NewFolder, from_setting, grouped, named_values
from workbench.cli.output import report, table, watching
from workbench.cli.training_commands import DesignPairs, Tokenizer
from workbench.core.errors import WorkbenchError
from workbench.core.events import drain
from workbench.core.training.design import Design
from workbench.core.training.experiment import SCALING, new_folder
from workbench.core.training.recipe import TrainOptions

app = typer.Typer()


@app.command()
@grouped
def experiment(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="CORPUS...", help="Files, folders, facts or a task.")
    ] = None,
    *,
    out: NewFolder,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="NAME=V1,V2", help="A setting of train or of --design, and its values.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Train each value this many times, with seeds from --seed up.")] = 1,
    options: TrainOptions,
    corpus_options: CorpusOptions,
    tokenizer: Tokenizer = None,
    task: Annotated[bool, typer.Option("--task", help="CORPUS is one file of prompts with answers.")] = False,
    resume: Annotated[bool, typer.Option(help="Go on with the experiment in --out.")] = False,
    base: Annotated[str | None, typer.Option("--from", help="Each run goes on from this MODEL's weights.")] = None,
    patch: Annotated[Path | None, typer.Option(help="With --from: edits to apply to that model first.")] = None,
    design_pairs: DesignPairs = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Train a run for each value of one setting, and compare them."""
    options = replace(options, task=task, tokenizer=tokenizer, design=named_values(Design, design_pairs))
    if len(vary or ()) > 1:
        raise WorkbenchError("An experiment varies one setting. Give --vary once.")
    if patch and not base:
        raise WorkbenchError("--patch needs the model that --from names.")
    name, _, values = vary[0].partition("=") if vary else (None, "", "")
    corpus = corpus_options.corpus_or_name(sources) if sources else None
    with watching() as on_event:
        start = api.load(base, device=device, on_event=on_event) if base and not resume else None
        start = core.apply_patch(start, patch) if start and patch else start
        job = core.run_experiment(
            corpus, out, name, values, options, seeds=seeds, resume=resume, base=start, device=device, dtype=dtype
        )
        results = drain(job, on_event)
    rows, done = [cells for _, cells in results.rows], results.experiment
    report(
        as_json,
        f"{table(results.headers, rows)}\n{results.summary} Saved in {results.folder}",
        setting=done.setting,
        runs=done.runs,
        also_differs=done.also_differs,
        curves=results.curves,
        scaling=results.scaling,
        path=results.folder,
    )
    if not any(run.outcome for run in done.runs):
        raise typer.Exit(1)


@app.command()
@grouped
def scaling(
    corpus_options: CorpusOptions,
    sources: Sources,
    tokenizer: Tokenizer = None,
    steps: Annotated[int | None, typer.Option(help="Of the shortest runs; 60 by default.")] = None,
    seed: int | None = from_setting(TrainOptions, "seed"),
    design_pairs: DesignPairs = None,
    out: Annotated[Path | None, typer.Option(help="A new folder for the runs; by default in the data folder.")] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Fit a scaling law to nine small runs, predict a larger one, and train it."""
    options = TrainOptions(tokenizer=tokenizer, steps=steps, seed=seed, design=named_values(Design, design_pairs))
    corpus, folder = corpus_options.corpus_or_name(sources), (out or new_folder(SCALING)).resolve()
    with watching() as on_event:
        result = drain(core.scaling_law(corpus, options, device, dtype, folder), on_event)
    rows = [(each.parameters, each.tokens, each.loss) for each in result.points]
    text = f"{table(('Parameters', 'Tokens', 'Loss'), rows)}\n{result.summary} Saved in {folder}"
    report(as_json, text, **vars(result), path=folder)
