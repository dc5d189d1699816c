"""The commands."""

import io
import os
import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench import api, core
from workbench.cli.output import note, report, watching
from workbench.core.editing.request import EditOptions, find_subject
from workbench.core.errors import WorkbenchError, explain
from workbench.core.events import drain
from workbench.core.sampling.options import SampleOptions
from workbench.core.settings import described
from workbench.core.storage import require_unused
from workbench.core.training.recipe import TrainOptions

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A hub name, a model folder or a run folder.")]
Prompt = Annotated[str, typer.Argument(metavar="PROMPT")]
NewFolder = Annotated[Path, typer.Option(help="A new or empty folder.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dtype = Annotated[str, typer.Option(help="auto, fp32, bf16 or fp16.")]
Encoding = Annotated[str | None, typer.Option(help="Of the text, if not UTF-8, UTF-16 or cp1252.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


class ExportFormat(StrEnum):
    transformers = "transformers"


def _option(owner: type, name: str) -> Any:
    """An option with the default and help of a settings field."""
    return typer.Option(getattr(owner, name), help=described(owner)[name].help)


@app.callback(invoke_without_command=True)
def root(context: typer.Context) -> None:
    """Tokenize, train, inspect, edit and sample language models. With no command, open the window."""
    if context.invoked_subcommand is None:
        open_window()


@app.command("open")
def open_window(
    model: Annotated[str | None, typer.Argument()] = None, device: Device = "auto", dtype: Dtype = "auto"
) -> None:
    """Open the window on a model."""
    from workbench.ui.application import run

    raise typer.Exit(run(model, device, dtype))


@app.command()
def tokenize(
    tokenizer: Annotated[str, typer.Argument(help="An encoding's name, char, bytes, a file or a MODEL.")],
    file: Path,
    special: Annotated[bool, typer.Option(help="Read <|endoftext|> and the like as special tokens.")] = False,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Print the token ids of a text file."""
    from workbench.core.text.files import read_text

    text = read_text(file, encoding)
    with watching() as on_event:
        ids = drain(core.open_tokenizer(tokenizer, [text]), on_event).encode(text, special)
    report(as_json, "" if as_json else " ".join(map(str, ids)), ids=ids)


@app.command()
def train(
    corpus: Annotated[str, typer.Argument(help="A file, a folder, or facts for the built-in fact world.")],
    out: NewFolder,
    tokenizer: Annotated[str | None, typer.Option(help="char, bytes, bpe, a tokenizer.json or a MODEL.")] = None,
    seconds: float | None = _option(TrainOptions, "seconds"),
    steps: int | None = _option(TrainOptions, "steps"),
    seed: int | None = _option(TrainOptions, "seed"),
    resume: Annotated[bool, typer.Option(help="Go on from the last checkpoint in --out.")] = False,
    layers: int | None = _option(TrainOptions, "layers"),
    width: int | None = _option(TrainOptions, "width"),
    context: int | None = _option(TrainOptions, "context"),
    batch: int | None = _option(TrainOptions, "batch"),
    learning_rate: float | None = _option(TrainOptions, "learning_rate"),
    dropout: float | None = _option(TrainOptions, "dropout"),
    weight_decay: float | None = _option(TrainOptions, "weight_decay"),
    encoding: Encoding = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Train a new model."""
    options = {name: value for name, value in locals().items() if name in asdict(TrainOptions())}
    with watching() as on_event:
        run = api.train(corpus, out, resume=resume, device=device, dtype=dtype, on_event=on_event, **options)
    recall = "" if run.recall is None else f", {run.recall:.1%} of facts recalled"
    text = f"{run.steps:,} steps, validation loss {run.val_loss:.4f}{recall}. Saved in {run.folder}"
    values = {"steps": run.steps, "val_loss": run.val_loss, "context": run.context, "recall": run.recall}
    report(as_json, text, **values, path=str(run.folder))


@app.command()
def inspect(
    model: ModelName,
    prompt: Prompt,
    out: Annotated[Path, typer.Option(help="The safetensors file to write.")],
    overwrite: Annotated[bool, typer.Option(help="Replace --out if it exists.")] = False,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Save a prompt's ids, logits, attention patterns and feed-forward activations."""
    if out.exists() and not overwrite:
        raise WorkbenchError(f"{out} already exists. Choose another name, or add --overwrite.")
    with watching() as on_event:
        opened = api.load(model, device=device, dtype=dtype, on_event=on_event)
        tensors = drain(core.inspect(opened, prompt, out), on_event)
    report(as_json, f"Wrote {len(tensors)} tensors to {out}", path=str(out.resolve()), ids=tensors["ids"].tolist())


@app.command()
def edit(
    model: ModelName,
    prompt: Prompt,
    subject: Annotated[str, typer.Option(help="The words in the prompt that the fact is about.")],
    target: Annotated[str, typer.Option(help="The new answer.")],
    out: NewFolder,
    layer: int | None = _option(EditOptions, "layer"),
    steps: int = _option(EditOptions, "steps"),
    seed: int = _option(EditOptions, "seed"),
    force: Annotated[bool, typer.Option(help="Save the edit even if it fails or does damage.")] = False,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Rewrite one fact with a rank-one edit, and save the edited model."""
    require_unused(out)
    find_subject(prompt, subject)
    options = asdict(EditOptions(layer=layer, steps=steps, seed=seed))
    with watching() as on_event:
        opened = api.load(model, device=device, dtype=dtype, on_event=on_event)
        result = api.edit(opened, prompt, subject=subject, target=target, force=force, on_event=on_event, **options)
        path = api.export(result.model, out)
    before, after = result.before, result.after
    report(
        as_json,
        f"Layer {result.layer}: {before.said!r} became {after.said!r}; the new answer's probability went from "
        f"{before.probability:.1%} to {after.probability:.1%} in {result.seconds:.1f} s. Saved in {path}",
        layer=result.layer,
        before=before.probability,
        after=after.probability,
        answer_before=before.said,
        answer_after=after.said,
        perplexity_before=result.perplexity_before,
        perplexity_after=result.perplexity_after,
        seconds=result.seconds,
        path=str(path),
    )


@app.command()
def sample(
    model: ModelName,
    prompt: Prompt,
    max_tokens: int = _option(SampleOptions, "max_tokens"),
    temperature: float = _option(SampleOptions, "temperature"),
    top_k: int = _option(SampleOptions, "top_k"),
    top_p: float = _option(SampleOptions, "top_p"),
    seed: int | None = _option(SampleOptions, "seed"),
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Continue a prompt."""
    options = SampleOptions(max_tokens=max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
    with watching() as on_event:
        opened = api.load(model, device=device, dtype=dtype, on_event=on_event)
        result = drain(core.sample(opened, prompt, options), on_event)
    if result.window_slid:
        note(f"The text outgrew the context of {opened.network.config.context} tokens, so the window slid.")
    report(as_json, prompt + result.text, **asdict(result))


@app.command()
def export(
    model: ModelName,
    out: NewFolder,
    format: Annotated[ExportFormat, typer.Option()] = ExportFormat.transformers,
    dtype: Dtype = "auto",
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Write a model in a form that other tools load."""
    require_unused(out)
    with watching() as on_event:
        path = api.export(api.load(model, device=device, dtype=dtype, on_event=on_event), out)
    report(as_json, f"Saved in {path}", path=str(path))


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_XET", "1")  # its transfers cannot be cancelled
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack what a model writes
    try:
        status = app(prog_name="workbench", standalone_mode=False)
    except Exception as error:
        usage = getattr(error, "format_message", None)  # an error in the arguments
        message = " ".join(usage().split()) if usage else explain(error)
        if message is None:
            raise
        note(f"Error: {message}")
        status = 2
    sys.exit(status)
