"""Commands that measure a model."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench import core
from workbench.cli.corpus_options import Column, CorpusOptions, Encoding, RecordFlags
from workbench.cli.options import Json, ModelOptions, grouped, reading
from workbench.cli.output import note, report, table
from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.options import TextOptions
from workbench.core.evaluation.problems import is_problem_set, named_set
from workbench.core.evaluation.results import CurvePoint, TaskResult, TextResult, flipped
from workbench.core.evaluation.task_examples import LAST_WORD
from workbench.core.evaluation.tasks import TaskOptions, is_task, read_task
from workbench.core.storage import atomic_file
from workbench.core.text.files import read_bytes, read_text

app = typer.Typer()

_FILE = "A task file, hf:NAME:SPLIT, facts, any corpus, or a set of a run on a task: held-out, longer or trained-on."
NewFile = Annotated[Path, typer.Option(help="A new file.")]


def _task_values(result: TaskResult) -> dict[str, Any]:
    rate, by_length = result.rate(), result.rate("right_normalized")
    values = {"model": result.model, "kind": result.kind, "examples": rate.count, "accuracy": rate.value}
    values |= {"interval": rate.interval, "accuracy_normalized": by_length.value}
    values |= {"exact_match": result.rate("is_greedy").value, "log_probability": result.log_probability}
    values |= {"perplexity": result.perplexity} if result.kind == LAST_WORD else {}
    return values | {"too_long": len(result.too_long), "problems": result.problems, "notes": result.notes}


def _text_values(result: TextResult) -> dict[str, Any]:
    return {"perplexity": result.perplexity, "bits_per_byte": result.bits_per_byte, **vars(result)}


def _curve(as_json: bool, name: str, points: list[CurvePoint]) -> None:
    rows = [
        (p.x, p.series, p.result.rate(), p.result.rate("is_greedy").value, p.result.log_probability) for p in points
    ]
    listed = [{name.lower(): each.x, "series": each.series, **_task_values(each.result)} for each in points]
    report(as_json, table([name, "", "Accuracy", "Exact match", "Log-probability"], rows), points=listed)


@app.command("eval")
@grouped
def evaluate(
    model: ModelOptions,
    file: Annotated[str, typer.Argument(metavar="FILE", help=_FILE)],
    options: TaskOptions,
    text_options: TextOptions,
    records: RecordFlags,
    template: Annotated[str | None, typer.Option(help="Such as 'Q: {prompt}\\nA:'.")] = None,
    labels: Annotated[str, typer.Option(metavar="WORD,...", help="One for each class, in sorted order.")] = "",
    plan: Annotated[
        bool, typer.Option("--plan", help="Show the layout and the first prompt; do not evaluate.")
    ] = False,
    train: Annotated[str | None, typer.Option(help="A file for the shots and the baselines.")] = None,
    curve: Annotated[
        bool, typer.Option("--curve", help="Accuracy against shots, with true and random labels.")
    ] = False,
    checkpoints: Annotated[bool, typer.Option("--checkpoints", help="Evaluate each checkpoint of the run.")] = False,
    baselines: Annotated[bool, typer.Option("--baselines", help="Add classifiers with no language model.")] = False,
    examples: Annotated[bool, typer.Option("--examples", help="With --json, add each example's outcome.")] = False,
    against: Annotated[list[str] | None, typer.Option(metavar="MODEL", help="Compare; may be repeated.")] = None,
    as_text: Annotated[bool, typer.Option("--text", help="Score the file as text, whatever its columns.")] = False,
    column: Column = None,
    as_json: Json = False,
) -> None:
    """Measure accuracy on a task, or perplexity on a text."""
    file = str(named_set(file, Path(model.name).expanduser()))
    for_a_task = options.shots, options.kind, options.key, records.layout, records.role, template, labels, train
    as_task, encoding = any((*for_a_task, plan, curve, checkpoints, baselines)), records.encoding
    if as_task and (as_text or column or text_options != TextOptions()):
        raise WorkbenchError("Some of these options are for a text, and some for a task.")
    words, template = tuple(filter(None, map(str.strip, labels.split(",")))), template and template.replace("\\n", "\n")
    options = replace(options, template=template, labels=words, train=train, **records.options)
    as_text = as_text or bool(column or text_options.tokens)
    as_task = as_task or (not as_text and reading(lambda: is_task(file, encoding), file))
    task = reading(lambda: read_task(file, options), file, train) if as_task else None
    if task and plan:
        found = task.examples
        values: dict[str, Any] = {
            "layout": found.layout and found.layout.name,
            "kind": task.kind,
            "unused": sorted(found.unused),
        }
        values |= {"prompt": task.prompts(options)[0], "choices": found.items[0].choices, "problems": found.problems}
        return report(as_json, task.preview(options), **values, examples=len(found.items))
    if task and task.examples.notes:
        note(task.examples.about)
    with model.running() as (opened, run):
        models = [opened, *(run(core.open_model(name, model.device, model.dtype)) for name in against or ())]
        if task is None:
            corpus = file if is_problem_set(file) else CorpusOptions(encoding=encoding, column=column).corpus([file])
            chosen = replace(text_options, limit=options.limit)
            scores = [run(core.text_score(each, corpus, chosen)) for each in models]
            worst = table(
                ["Nats", "Most surprising"], [(each.loss, repr(each.text)) for each in scores[0].passages[:5]]
            )
            text = "\n".join([*(f"{each.model}: {each}" for each in scores), worst])
            return report(as_json, text, **_text_values(scores[0]), against=list(map(_text_values, scores[1:])))
        if curve:
            return _curve(as_json, "Shots", run(core.shots_curve(opened, task, options)))
        if checkpoints:
            return _curve(as_json, "Step", run(core.checkpoint_curve(core.checkpoints_of(opened), task, options)))
        plain = run(core.classification_baselines(task)) if baselines else {}
        first, *others = results = [run(core.run_task(each, task, options)) for each in models]
    if first.left_out:
        note(first.left_out)
    rows = [(r.model, r.rate(), r.rate("right_normalized"), r.log_probability, len(flipped(first, r))) for r in results]
    rows += [(name, rate, "", "", "") for name, rate in plain.items()]  # type: ignore[misc]
    return report(
        as_json,
        table(["Model", "Accuracy", "By length", "Log-probability", "Flipped"], rows),
        **_task_values(first),
        against=[{**_task_values(r), "flipped": [one.place for one, _ in flipped(first, r)]} for r in others],
        baselines={name: rate.value for name, rate in plain.items()},
        **({"outcomes": first.outcomes} if examples else {}),
    )


def _write_new(out: Path, data: bytes | None = None) -> None:
    """With no data, only checks that it could."""
    if out.exists():
        raise WorkbenchError(f"{out} already exists. Choose another name.")
    if data is not None:
        with atomic_file(out) as scratch:
            scratch.write_bytes(data)


@app.command()
@grouped
def compress(model: ModelOptions, file: Path, out: NewFile, encoding: Encoding = None, as_json: Json = False) -> None:
    """Compress a text with the model and a range coder."""
    _write_new(out)
    text = read_text(file, encoding, newline="")
    if text.encode() != read_bytes(file):
        note("The text is restored as UTF-8 with no byte-order mark.")
    with model.running() as (opened, run):
        result = run(core.compress(opened, text))
    _write_new(out, result.data)
    values = {name: value for name, value in vars(result).items() if name != "data"}
    report(as_json, table(["", "Bytes"], list(result.sizes.items())), **values, path=out.resolve())


@app.command()
@grouped
def decompress(model: ModelOptions, file: Path, out: NewFile, as_json: Json = False) -> None:
    """Restore a text that `compress` wrote with the same model."""
    _write_new(out)
    data = read_bytes(file)
    with model.running() as (opened, run):
        _write_new(out, run(core.decompress(opened, data)).encode())
    report(as_json, f"Saved in {out}", path=out.resolve())
