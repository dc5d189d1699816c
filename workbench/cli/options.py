"""Arguments and options that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from workbench import core
from workbench.cli.output import note, watching
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, drain
from workbench.core.settings import Checked, described, parsed
from workbench.core.text.hub_data import once_fetched
from workbench.core.text.prompts import Special, as_prompt

TokenizerName = Annotated[
    str, typer.Argument(metavar="TOKENIZER", help="An encoding's name, char, bytes, a file or a MODEL.")
]
SpecialTokens = Annotated[
    bool, typer.Option("--special", help="Read <|endoftext|> and the like in the text as special tokens.")
]
NewFolder = Annotated[Path, typer.Option(help="A new or empty folder.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dtype = Annotated[str, typer.Option(help="auto, fp32, bf16 or fp16.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Limit = Annotated[int | None, typer.Option(help="Take the first so many records.", min=1)]
_INTERVENE = "L3.N5*0 scales a unit, L3.N5=4 pins it, and L3.F5+2 or FILE+2 steers; @2-4 picks positions. Repeatable."


class Runner:
    """Runs jobs with their progress shown."""

    def __init__(self, on_event: Callable[[object], None]) -> None:
        self._on_event = on_event

    def __call__[T](self, job: Job[T]) -> T:
        return drain(job, self._on_event)


def reading[T](read: Callable[[], T], *sources: str | Path | None) -> T:
    """Read record files, once those on the hub have come."""
    with watching() as on_event:
        return drain(once_fetched(read, *sources), on_event)


@dataclass(frozen=True)
class ModelOptions:
    name: Annotated[str, typer.Argument(metavar="MODEL", help="A hub name, a model folder or a run folder.")]
    patch: Annotated[Path | None, typer.Option(help="Edits to apply to the model first.")] = None
    features: Annotated[list[str] | None, typer.Option(help="A dictionary to open with it. May be repeated.")] = None
    device: Device = "auto"
    dtype: Dtype = "auto"

    @contextmanager
    def running(self, prompt: "PromptOptions | None" = None) -> Iterator[tuple["core.Model", Runner]]:
        """The model that the options describe, and a way to run jobs on it."""
        with watching() as on_event:
            run = Runner(on_event)
            model = run(core.open_model(self.name, self.device, self.dtype))
            if self.patch:
                opened, model = model.network, core.apply_patch(model, self.patch)
                if model.network is not opened:
                    note(f"The patch was made earlier in the run, so this is {model.name}.")
            for name in self.features or ():
                model = run(core.open_dictionary(model, name))
            if prompt:
                for change in prompt.intervene or ():
                    model = run(core.intervene(model, change, prompt.asked))
            yield model, run


@dataclass(frozen=True)
class ModelOnCpu(ModelOptions):
    device: Device = "cpu"


@dataclass(frozen=True)
class PromptOptions:
    text: Annotated[str, typer.Argument(metavar="PROMPT")]
    special: SpecialTokens = False
    intervene: Annotated[list[str] | None, typer.Option(help=_INTERVENE)] = None

    @property
    def asked(self) -> str | Special:
        return as_prompt(self.text, self.special)


def _options_of(group: Any) -> list[Parameter]:
    fields = signature(group).parameters
    if not issubclass(group, Checked):
        return list(fields.values())
    kinds = get_type_hints(group)
    return [
        fields[name].replace(annotation=kinds[name], default=from_setting(group, name)) for name in described(group)
    ]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is a dataclass stands for an option for each of that class's fields, or its settings."""
    own = signature(command).parameters
    groups = {name: _options_of(each.annotation) for name, each in own.items() if is_dataclass(each.annotation)}

    @wraps(command)
    def run(**given: Any) -> None:
        made = {name: own[name].annotation(**{x.name: given.pop(x.name) for x in groups[name]}) for name in groups}
        command(**made, **given)

    listed = [each.replace(kind=Parameter.KEYWORD_ONLY) for name in own for each in groups.get(name, [own[name]])]
    vars(run)["__signature__"] = signature(command).replace(parameters=listed)
    return run


def from_setting(owner: type, name: str) -> Any:
    """An option with the default and help of a settings field."""
    about = described(owner)[name]
    return typer.Option(getattr(owner, name), help=about.help, metavar="|".join(about.choices) or None)


def named_values[T](owner: type[T], pairs: str | None) -> T:
    """Settings from NAME=VALUE,NAME=VALUE."""
    texts = dict(each.replace(" ", "").lower().partition("=")[::2] for each in pairs.split(",")) if pairs else {}
    if unknown := texts.keys() - described(owner).keys():
        raise WorkbenchError(f"There is no setting {min(unknown)!r}. Use {', '.join(described(owner))}.")
    return owner(**parsed(owner, texts))
