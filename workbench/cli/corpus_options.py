"""How commands name a corpus, and the options for reading it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cli.options import named_values
from workbench.core.text.corpus import Cleaning, Corpus, CorpusSource
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.text.records import parsed_roles
from workbench.core.text.task_sets import TASKS

Sources = Annotated[
    list[str], typer.Argument(metavar="CORPUS...", help="Files, folders or hf:NAME:SPLIT; PATH=2 gives one a weight.")
]
Encoding = Annotated[str | None, typer.Option(help="Of the file, such as cp1251; by default it is detected.")]
Column = Annotated[str | None, typer.Option(help="The text column of a record file.")]
Roles = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=COLUMN", help="Such as prompt=frage or choices=a,b,c; may be repeated."),
]
_LIMITS = "Clean with these min_characters, max_characters, max_repetition."


@dataclass(frozen=True)
class RecordFlags:
    encoding: Encoding = None
    layout: Annotated[str | None, typer.Option(help="Of the records; by default it is recognised. See `layouts`.")] = (
        None
    )
    role: Roles = None

    @property
    def options(self) -> dict[str, Any]:
        return {"encoding": self.encoding, "layout": self.layout, "columns": parsed_roles(self.role or ())}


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

    def corpus_or_name(self, sources: list[str]) -> Corpus | str:
        """The fact world and the built-in tasks go by their names. A file of a task's name comes first."""
        is_task = sources[0] in TASKS and not Path(sources[0]).exists()
        return sources[0] if len(sources) == 1 and (sources[0] == FACT_WORLD or is_task) else self.corpus(sources)

    def corpus(self, sources: list[str]) -> Corpus:
        cleaning = named_values(Cleaning, self.filters) if self.clean or self.filters else None
        return Corpus(tuple(map(_source, sources)), tuple(self.exclude or ()), self.encoding, self.column, cleaning)
