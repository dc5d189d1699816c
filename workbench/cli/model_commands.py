"""Commands that run, edit or export a model."""

from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from workbench import core
from workbench.cli.options import Json, ModelOnCpu, ModelOptions, NewFolder, PromptOptions, grouped
from workbench.cli.output import note, report, table
from workbench.core.errors import WorkbenchError
from workbench.core.sampling.options import SampleOptions
from workbench.core.storage import require_unused

app = typer.Typer()


class ExportFormat(StrEnum):
    transformers = "transformers"
    onnx = "onnx"
    peft = "peft"


@app.command()
@grouped
def inspect(
    model: ModelOptions,
    prompt: PromptOptions,
    out: Annotated[Path, typer.Option(help="The safetensors file to write.")],
    overwrite: Annotated[bool, typer.Option(help="Replace --out if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Save a prompt's ids, logits, attention patterns and feed-forward activations."""
    if out.exists() and not overwrite:
        raise WorkbenchError(f"{out} already exists. Choose another name, or add --overwrite.")
    with model.running(prompt) as (opened, run):
        tensors = run(core.inspect(opened, prompt.asked, out))
    report(as_json, f"Wrote {len(tensors)} tensors to {out}", path=str(out.resolve()), ids=tensors["ids"].tolist())


@app.command()
@grouped
def sample(
    model: ModelOptions,
    prompt: PromptOptions,
    options: SampleOptions,
    int8: Annotated[bool, typer.Option("--int8", help="Short for --engine int8: faster, and not exact.")] = False,
    stop: Annotated[list[str] | None, typer.Option(help="End before this text; may be repeated.")] = None,
    chat: Annotated[bool, typer.Option("--chat", help="Send PROMPT as a user's message.")] = False,
    system: Annotated[str | None, typer.Option(help="A system message; implies --chat.")] = None,
    against: Annotated[str | None, typer.Option(metavar="MODEL", help="Compare with this model's sample.")] = None,
    as_json: Json = False,
) -> None:
    """Continue a prompt."""
    options = replace(options, engine="int8" if int8 else options.engine, stop=tuple(stop or ()))
    messages = [{"role": "user", "content": prompt.text}]
    messages[:0] = [] if system is None else [{"role": "system", "content": system}]
    chat = chat or system is not None
    if chat and (against or prompt.special):
        raise WorkbenchError("--against and --special are for a plain prompt, so they cannot go with --chat.")
    with model.running(prompt) as (opened, run):
        if against:
            both = run(
                core.compare_samples(
                    opened, run(core.open_model(against, model.device, model.dtype)), prompt.asked, options
                )
            )
            report(
                as_json,
                "\n\n".join(prompt.text + each.sample.text for each in both),
                **vars(both[0].sample),
                compared=both,
            )
            return
        sent = core.chat_ids(opened.tokenizer, messages) if chat else opened.encode(prompt.asked)
        result = run(core.sample(opened, sent, options, details=False))
    if result.window_slid:
        note(f"The text outgrew the context of {opened.network.config.context} tokens, so the window slid.")
    if options.engine == "int8":
        note(f"Engine: {result.engine}")
    texts = [prompt.text * (not chat) + text for text in result.texts]
    votes = [table(["Answer", "Votes"], result.votes)] if result.votes else []
    report(as_json, "\n\n".join(texts + votes), **asdict(result), prompt_ids=sent)


@app.command()
@grouped
def export(
    model: ModelOnCpu,
    out: NewFolder,
    format: Annotated[ExportFormat, typer.Option()] = ExportFormat.transformers,
    as_json: Json = False,
) -> None:
    """Write a model in a form that other tools load."""
    require_unused(out)
    with model.running() as (opened, run):
        path = run(getattr(core, f"export_{format}")(opened, out))
    report(as_json, f"Saved in {path}", path=str(path))
