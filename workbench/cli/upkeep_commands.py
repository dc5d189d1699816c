"""Commands about the installation itself."""

from pathlib import Path
from typing import Annotated, Any

import typer

from workbench import core
from workbench.cli.options import Device, Json, ModelOnCpu, grouped
from workbench.cli.output import report, table, watching
from workbench.core.errors import WorkbenchError
from workbench.core.events import drain
from workbench.core.upkeep import CACHES, cache_sizes, clear_caches

app = typer.Typer()


@app.command()
def doctor(
    check: Annotated[bool, typer.Option("--check", help="Also run each main job, and compare with the CPU.")] = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Print versions, devices, and what is missing."""
    found, checks = core.diagnose(), list[Any]()
    lists = [(name, each) for name in ("devices", "plugins", "missing") for each in found[name] or ["none"]]
    text = table(["", ""], [*found["versions"].items(), *found["folders"].items(), *lists]).strip()
    if check:
        with watching() as on_event:
            device, checks = drain(core.check_device(device), on_event)
        rows = [(x.job, x.verdict, "" if x.difference is None else x.difference, x.seconds, x.note) for x in checks]
        text += "\n\n" + table([f"Job on {device}", "Result", "From the CPU's", "Seconds", "Note"], rows)
        found |= {"device": device, "checks": checks}
    report(as_json, text, **found)
    if any(each.verdict in ("differs", "fails") for each in checks):
        raise typer.Exit(1)


@app.command()
def cache(
    clear: Annotated[list[str] | None, typer.Option(metavar="NAME|all", help="Empty it; may be repeated.")] = None,
    as_json: Json = False,
) -> None:
    """Show the caches' sizes, or clear them."""
    clear_caches(CACHES if clear == ["all"] else clear or ())
    sizes = cache_sizes()
    rows = [(name, f"{size / 1e6:,.1f}", CACHES[name]) for name, size in sizes.items()]
    report(as_json, table(["Cache", "MB", "Holds"], rows), bytes=sizes)


@app.command()
@grouped
def pack(
    model: ModelOnCpu,
    out: Annotated[Path, typer.Option(help="The new workspace file.")],
    prompt: str = "",
    offline: Annotated[bool, typer.Option(help="Also pack the model, its measurements and vocabularies.")] = True,
    as_json: Json = False,
) -> None:
    """Write a workspace, which `workbench open FILE` opens."""
    from workbench.core.workspace import Extras, View

    if out.exists():
        raise WorkbenchError(f"{out} already exists. Choose another name.")
    with model.running() as (opened, run):
        extras = Extras(model=offline, vocabularies=offline, measurements=offline)
        path = run(core.save_workspace(out, View(prompt=prompt), opened, extras))
    report(as_json, f"Saved in {path}", path=path)


@app.command("prepare-engine", hidden=True)
def prepare_engine(order: str) -> None:
    core.prepare(order)


@app.command("try-qt", hidden=True)
def try_qt() -> None:
    from PySide6.QtWidgets import QApplication

    QApplication([])
