"""Commands that tune a model, and that ask the head which tuning gave it."""

from dataclasses import fields
from typing import Annotated

import typer

from workbench import core
from workbench.cli.corpus_options import Encoding, Layout, Roles, record_options
from workbench.cli.options import Device, Dtype, Json, ModelName, NewFolder, Patch, from_setting, running
from workbench.cli.output import note, report, table, watching
from workbench.core.events import drain
from workbench.core.tuning.options import TuneOptions, costs

app = typer.Typer()


@app.command()
def tune(
    model: ModelName,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Records, hf:NAME:SPLIT or facts; for distill, a corpus.")
    ],
    out: NewFolder,
    method: str = from_setting(TuneOptions, "method"),
    part: str | None = from_setting(TuneOptions, "part"),
    steps: int | None = from_setting(TuneOptions, "steps"),
    batch: int | None = from_setting(TuneOptions, "batch"),
    learning_rate: float | None = from_setting(TuneOptions, "learning_rate"),
    rank: int = from_setting(TuneOptions, "rank"),
    seed: int = from_setting(TuneOptions, "seed"),
    limit: int | None = from_setting(TuneOptions, "limit"),
    keep: str = from_setting(TuneOptions, "keep"),
    beta: float = from_setting(TuneOptions, "beta"),
    lm_weight: float | None = from_setting(TuneOptions, "lm_weight"),
    target_kl: float = from_setting(TuneOptions, "target_kl"),
    max_tokens: int = from_setting(TuneOptions, "max_tokens"),
    student_layers: int | None = from_setting(TuneOptions, "student_layers"),
    teacher_weight: float = from_setting(TuneOptions, "teacher_weight"),
    temperature: float = from_setting(TuneOptions, "temperature"),
    reward: Annotated[str | None, typer.Option(help="For ppo: a reward model's run, or a word to reward.")] = None,
    validation: Annotated[str | None, typer.Option(help="Held-out records; by default a tenth of FILE.")] = None,
    encoding: Encoding = None,
    layout: Layout = None,
    role: Roles = None,
    plan: Annotated[bool, typer.Option(help="Show the counted tokens, bad records and costs; do not tune.")] = False,
    patch: Patch = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Tune a copy of a model. `train --out RUN --resume` goes on with a stopped run."""
    given = locals() | record_options(encoding, layout, role)
    options = TuneOptions(**{each.name: given[each.name] for each in fields(TuneOptions)})
    with running(model, device, "auto", patch=patch) as (opened, run):
        if plan:
            seen, prices = run(core.preview(opened, file, options)), costs(opened.network.config, rank)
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
        job = core.tune(opened, file, out, options, dtype=dtype)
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
def judge(
    model: ModelName,
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...", help="A text, a pair, or a prompt and answers.")],
    patch: Patch = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    as_json: Json = False,
) -> None:
    """Ask the head of a classify or reward run."""
    with running(model, device, dtype, patch=patch) as (opened, _):
        scores = core.judge(opened, texts)
    report(as_json, table(["", "Score"], list(scores.items())), scores=scores)
