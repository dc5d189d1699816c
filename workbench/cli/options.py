"""Arguments and options that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench import core
from workbench.cli.output import note, watching
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, T, drain
from workbench.core.settings import described, parsed
from workbench.core.text.hub_data import once_fetched
from workbench.core.text.prompts import Special

if TYPE_CHECKING:
    from workbench.core.model.model import Model

ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A hub name, a model folder or a run folder.")]
TokenizerName = Annotated[
    str, typer.Argument(metavar="TOKENIZER", help="An encoding's name, char, bytes, a file or a MODEL.")
]
Prompt = Annotated[str, typer.Argument(metavar="PROMPT")]
SpecialTokens = Annotated[
    bool, typer.Option("--special", help="Read <|endoftext|> and the like in the text as special tokens.")
]
NewFolder = Annotated[Path, typer.Option(help="A new or empty folder.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dtype = Annotated[str, typer.Option(help="auto, fp32, bf16 or fp16.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Limit = Annotated[int | None, typer.Option(help="Take the first so many records.", min=1)]
Patch = Annotated[Path | None, typer.Option(help="Edits to apply to the model first.")]

Intervene = Annotated[
    list[str] | None, typer.Option(help="L3.N5*0 scales a neuron, L3.H2*2 a head; L3.N5=4 pins. May be repeated.")
]


class Runner:
    """Runs jobs with their progress shown."""

    def __init__(self, on_event: Callable[[object], None]) -> None:
        self._on_event = on_event

    def __call__(self, job: Job[T]) -> T:
        return drain(job, self._on_event)


def reading(read: Callable[[], T], *sources: str | Path | None) -> T:
    """Read record files, once those on the hub have come."""
    with watching() as on_event:
        return drain(once_fetched(read, *sources), on_event)


@contextmanager
def running(
    name: str,
    device: str,
    dtype: str,
    changes: list[str] | None = None,
    prompt: str | Special = "",
    patch: Path | None = None,
) -> Iterator[tuple["Model", Runner]]:
    """The model that the options describe, and a way to run jobs on it."""
    with watching() as on_event:
        run = Runner(on_event)
        model = run(core.open_model(name, device, dtype))
        if patch:
            opened, model = model.network, core.apply_patch(model, patch)
            if model.network is not opened:
                note(f"The patch was made earlier in the run, so this is {model.name}.")
        for change in changes or ():
            model = run(core.intervene(model, change, prompt))
        yield model, run


def from_setting(owner: type, name: str) -> Any:
    """An option with the default and help of a settings field."""
    about = described(owner)[name]
    return typer.Option(getattr(owner, name), help=about.help, metavar="|".join(about.choices) or None)


def named_values(owner: type[T], pairs: str | None) -> T:
    """Settings from NAME=VALUE,NAME=VALUE."""
    texts = dict(each.replace(" ", "").lower().partition("=")[::2] for each in pairs.split(",")) if pairs else {}
    if unknown := texts.keys() - described(owner).keys():
        raise WorkbenchError(f"There is no setting {min(unknown)!r}. Use {', '.join(described(owner))}.")
    return owner(**parsed(owner, texts))
