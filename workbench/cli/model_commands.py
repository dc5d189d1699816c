"""Commands that run, edit or export a model."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from workbench import core
from workbench.cli.options import (
    Device,
    Dtype,
    Intervene,
    Json,
    ModelName,
    NewFolder,
    Patch,
    Prompt,
    SpecialTokens,
    from_setting,
    running,
)
from workbench.cli.output import note, report, table
from workbench.core.errors import WorkbenchError
from workbench.core.sampling.options import SampleOptions
from workbench.core.settings import described
from workbench.core.storage import require_unused
from workbench.core.text.prompts import as_prompt

app = typer.Typer()


class ExportFormat(StrEnum):
    transformers = "transformers"
    onnx = "onnx"
    peft = "peft"


@app.command()
def inspect(
    model: ModelName,
    prompt: Prompt,
    out: Annotated[Path, typer.Option(help="The safetensors file to write.")],
    overwrite: Annotated[bool, typer.Option(help="Replace --out if it exists.")] = False,
    special: SpecialTokens = False,
    intervene: Intervene = None,
    patch: Patch = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Save a prompt's ids, logits, attention patterns and feed-forward activations."""
    if out.exists() and not overwrite:
        raise WorkbenchError(f"{out} already exists. Choose another name, or add --overwrite.")
    asked = as_prompt(prompt, special)
    with running(model, device, dtype, intervene, asked, patch) as (opened, run):
        tensors = run(core.inspect(opened, asked, out))
    report(
        as_json,
        f"Wrote {len(tensors)} tensors to {out}",
        path=str(out.resolve()),
        ids=tensors["ids"].tolist(),
    )


@app.command()
def sample(
    model: ModelName,
    prompt: Prompt,
    max_tokens: int = from_setting(SampleOptions, "max_tokens"),
    temperature: float = from_setting(SampleOptions, "temperature"),
    top_k: int = from_setting(SampleOptions, "top_k"),
    top_p: float = from_setting(SampleOptions, "top_p"),
    min_p: float = from_setting(SampleOptions, "min_p"),
    repetition_penalty: float = from_setting(SampleOptions, "repetition_penalty"),
    seed: int | None = from_setting(SampleOptions, "seed"),
    samples: int = from_setting(SampleOptions, "samples"),
    vote: str = from_setting(SampleOptions, "vote"),
    beams: int = from_setting(SampleOptions, "beams"),
    engine: str = from_setting(SampleOptions, "engine"),
    filter: str = from_setting(SampleOptions, "filter"),
    int8: Annotated[bool, typer.Option("--int8", help="Short for --engine int8: faster, and not exact.")] = False,
    stop: Annotated[list[str] | None, typer.Option(help="End before this text; may be repeated.")] = None,
    chat: Annotated[bool, typer.Option("--chat", help="Send PROMPT as a user's message.")] = False,
    system: Annotated[str | None, typer.Option(help="A system message; implies --chat.")] = None,
    against: Annotated[str | None, typer.Option(metavar="MODEL", help="Compare with this model's sample.")] = None,
    special: SpecialTokens = False,
    intervene: Intervene = None,
    patch: Patch = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Continue a prompt."""
    given = {**locals(), "engine": "int8" if int8 else engine}
    options = SampleOptions(**{name: given[name] for name in described(SampleOptions)}, stop=tuple(stop or ()))
    messages = [{"role": "system", "content": system or ""}] * (system is not None) + [
        {"role": "user", "content": prompt}
    ]
    chat = chat or system is not None
    if chat and (against or special):
        raise WorkbenchError("--against and --special are for a plain prompt, so they cannot go with --chat.")
    asked = as_prompt(prompt, special)
    with running(model, device, dtype, intervene, asked, patch) as (opened, run):
        if against:
            both = run(core.compare_samples(opened, run(core.open_model(against, device, dtype)), asked, options))
            report(
                as_json, "\n\n".join(prompt + each.sample.text for each in both), **vars(both[0].sample), compared=both
            )
            return
        sent = core.chat_ids(opened.tokenizer, messages) if chat else opened.encode(asked)
        result = run(core.sample(opened, sent, options, details=False))
    if result.window_slid:
        note(f"The text outgrew the context of {opened.network.config.context} tokens, so the window slid.")
    if options.engine == "int8":
        note(f"Engine: {result.engine}")
    texts = [prompt * (not chat) + text for text in result.texts]
    votes = [table(["Answer", "Votes"], result.votes)] if result.votes else []
    report(as_json, "\n\n".join(texts + votes), **asdict(result), prompt_ids=sent)


@app.command()
def export(
    model: ModelName,
    out: NewFolder,
    format: Annotated[ExportFormat, typer.Option()] = ExportFormat.transformers,
    patch: Patch = None,
    dtype: Dtype = "auto",
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Write a model in a form that other tools load."""
    require_unused(out)
    with running(model, device, dtype, patch=patch) as (opened, run):
        path = run(getattr(core, f"export_{format}")(opened, out))
    report(as_json, f"Saved in {path}", path=str(path))
