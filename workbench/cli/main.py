"""The entry point: it gathers the commands, opens the window, and turns failures into one line."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from workbench.cli import (
    circuit_commands,
    editing_commands,
    evaluation_commands,
    experiment_commands,
    feature_commands,
    feedback_commands,
    inspection_commands,
    lesson_commands,
    model_commands,
    text_commands,
    training_commands,
    tuning_commands,
    upkeep_commands,
)
from workbench.cli.options import Device, Dtype
from workbench.cli.output import note
from workbench.core.errors import explain
from workbench.core.plugins import added, blame

app = typer.Typer()
app.add_typer(training_commands.app)
app.add_typer(experiment_commands.app)
app.add_typer(model_commands.app)
app.add_typer(inspection_commands.app)
app.add_typer(feature_commands.app)
app.add_typer(circuit_commands.app)
app.add_typer(editing_commands.app)
app.add_typer(evaluation_commands.app)
app.add_typer(tuning_commands.app)
app.add_typer(feedback_commands.app)
app.add_typer(text_commands.app)
app.add_typer(lesson_commands.app)
app.add_typer(upkeep_commands.app)


def root(context: typer.Context) -> None:
    """Tokenize, train, inspect, edit and sample language models. With no command, open the window."""
    if context.invoked_subcommand is None:
        open_window()


@app.command("open")
def open_window(
    model: Annotated[str | None, typer.Argument()] = None, device: Device = "auto", dtype: Dtype = "auto"
) -> None:
    """Open the window on a model, a workspace file or a lesson."""
    from workbench.ui.application import run

    raise typer.Exit(run(model, device, dtype))


def _with_plugins() -> typer.Typer:
    whole = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    whole.callback(invoke_without_command=True)(root)
    for name, command in added("command").items():
        extra = typer.Typer()
        extra.command(name)(command)
        whole.add_typer(extra)
    whole.add_typer(app)  # last, so that a plugin cannot displace one of ours
    return whole


def main() -> None:
    # Walking torch's objects, as it is imported and again at exit, is a sixth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("HF_HUB_DISABLE_XET", "1")  # its transfers cannot be cancelled
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack what a model writes
    try:
        status = _with_plugins()(prog_name="workbench", standalone_mode=False)
    except Exception as error:
        usage = getattr(error, "format_message", None)  # an error in the arguments
        message = " ".join(usage().split()) if usage else explain(error) or blame(error)
        if message is None:
            raise
        note(f"Error: {message}")
        status = 2
    sys.exit(status)
