"""Commands about lessons."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import Json
from workbench.cli.output import note, report, table, watching
from workbench.core.errors import WorkbenchError

app = typer.Typer()
Source = Annotated[str, typer.Argument(metavar="LESSON|WORKSPACE", help="A lesson's name, a .md file or a workspace.")]


def _require_new(out: Path) -> None:
    if out.exists():
        raise WorkbenchError(f"{out} already exists. Choose another name.")


@app.command("lessons")
def list_lessons(as_json: Json = False) -> None:
    """List the lessons, and your own copies of them. `workbench open NAME` opens one."""
    from workbench.core.lessons.library import readable, saved_lessons, shipped_lessons

    shipped, yours = readable(shipped_lessons()), readable(saved_lessons())
    text = table(["Lesson", "Title"], [(name, each.title) for name, each in shipped.items()])
    if yours:
        text += "\n\n" + table(["Your copy", "Title"], [(name, each.title) for name, each in yours.items()])
    report(as_json, text, lessons=list(shipped), yours=list(yours))


@app.command("report")
def write_report(
    source: Source, out: Annotated[Path, typer.Option(help="A new .html or .pdf file.")], as_json: Json = False
) -> None:
    """Write a lesson with its answers and figures, or a workspace, as one file."""
    from workbench import lessons

    _require_new(out)
    with watching() as on_event:
        path = lessons.report(source, out, on_event)
    report(as_json, f"Saved in {path}", path=path)


@app.command("hand-out")
def hand_out(
    source: Source, out: Annotated[Path, typer.Option(help="The new workspace file.")], as_json: Json = False
) -> None:
    """Pack a lesson and the files that it names, without any answers."""
    from workbench import lessons

    _require_new(out)
    lesson = lessons.read(source)
    for problem in lesson.problems:
        note(problem)
    path = lessons.pack(lesson, out, answers=False)
    report(as_json, f"Saved in {path}", path=path)
