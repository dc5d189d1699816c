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
    from_setting,
    running,
)
from workbench.cli.output import note, report
from workbench.core.errors import WorkbenchError
from workbench.core.sampling.options import SampleOptions
from workbench.core.storage import require_unused

app = typer.Typer()


class ExportFormat(StrEnum):
    transformers = "transformers"


@app.command()
def inspect(
    model: ModelName,
    prompt: Prompt,
    out: Annotated[Path, typer.Option(help="The safetensors file to write.")],
    overwrite: Annotated[bool, typer.Option(help="Replace --out if it exists.")] = False,
    intervene: Intervene = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Save a prompt's ids, logits, attention patterns and feed-forward activations."""
    if out.exists() and not overwrite:
        raise WorkbenchError(f"{out} already exists. Choose another name, or add --overwrite.")
    with running(model, device, dtype, intervene, prompt) as (opened, run):
        tensors = run(core.inspect(opened, prompt, out))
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
    seed: int | None = from_setting(SampleOptions, "seed"),
    intervene: Intervene = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Continue a prompt."""
    options = SampleOptions(max_tokens=max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
    with running(model, device, dtype, intervene, prompt) as (opened, run):
        result = run(core.sample(opened, prompt, options))
    if result.window_slid:
        note(f"The text outgrew the context of {opened.network.config.context} tokens, so the window slid.")
    report(as_json, prompt + result.text, **asdict(result))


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
        path = run(core.export_transformers(opened, out))
    report(as_json, f"Saved in {path}", path=str(path))
