"""How commands name a corpus, and the options for reading it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cli.options import named_values
from workbench.core.text.corpus import Cleaning, Corpus, CorpusSource
from workbench.core.text.records import parsed_roles

Sources = Annotated[
    list[str], typer.Argument(metavar="CORPUS...", help="Files, folders or hf:NAME:SPLIT; PATH=2 gives one a weight.")
]
Encoding = Annotated[str | None, typer.Option(help="Of the file, such as cp1251; by default it is detected.")]
Column = Annotated[str | None, typer.Option(help="The text column of a record file.")]
Layout = Annotated[str | None, typer.Option(help="Of the records; by default it is recognised. See `layouts`.")]
Roles = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=COLUMN", help="Such as prompt=frage or choices=a,b,c; may be repeated."),
]
_LIMITS = "Clean with these min_characters, max_characters, max_repetition."


def record_options(encoding: str | None, layout: str | None, roles: list[str] | None) -> dict[str, Any]:
    return {"encoding": encoding, "layout": layout, "columns": parsed_roles(roles or ())}


def corpus_at(path: str | Path | None, encoding: str | None) -> Corpus | None:
    """For a command's optional --corpus."""
    return CorpusOptions(encoding=encoding).corpus([str(path)]) if path else None


def _source(word: str) -> CorpusSource:
    path, _, weight = word.rpartition("=")
    if Path(word).exists() or not path or not weight.replace(".", "", 1).isdecimal():
        return Corpus.of(word).sources[0]
    return CorpusSource(Path(path), float(weight))


@dataclass(frozen=True)
class CorpusOptions:
    exclude: Annotated[list[str] | None, typer.Option(help="A path or pattern to leave out; may be repeated.")] = None
    encoding: Encoding = None
    column: Column = None
    clean: Annotated[bool, typer.Option("--clean", help="Drop short, repetitive and duplicate documents.")] = False
    filters: Annotated[str | None, typer.Option("--filters", metavar="NAME=VALUE,...", help=_LIMITS)] = None

    def corpus(self, sources: list[str]) -> Corpus:
        cleaning = named_values(Cleaning, self.filters) if self.clean or self.filters else None
        return Corpus(tuple(map(_source, sources)), tuple(self.exclude or ()), self.encoding, self.column, cleaning)


def with_corpus_options(command: Callable[..., None]) -> Callable[..., None]:
    """The fields of the command's first parameter, a CorpusOptions, become options of its own."""
    own, shared = list(signature(command).parameters.values())[1:], signature(CorpusOptions).parameters

    @wraps(command)
    def run(**given: Any) -> None:
        command(CorpusOptions(**{name: given.pop(name) for name in shared}), **given)

    listed = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in (*own, *shared.values())]
    vars(run)["__signature__"] = signature(command).replace(parameters=listed)
    return run
