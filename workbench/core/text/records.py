"""From a user's file or a hub data set to typed items. What is bad, and what is not used, is named."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice
from workbench.core.text import files
from workbench.core.text.fields import Fields, as_label, is_empty
from workbench.core.text.hub_data import files_of, is_on_hub, spelled
from workbench.core.text.layouts import Layout, Recogniser
from workbench.core.text.record_files import (
    TABLES,
    BadRecord,
    Header,
    Located,
    NoHeaderError,
    Remark,
    folded,
    paths_in,
    records_in,
)

_PROBLEMS_NAMED, _PROBLEMS_TOLD, _SAMPLE = 5, 50, 200
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt|totale|totaal|suma|итого|合计|合計")


class NoLayoutError(WorkbenchError):
    def __init__(self, message: str, present: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.present = present


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    """What a user can say about a record file. By default all of it is recognised."""

    encoding: str | None = None
    layout: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # role: a column's name, or several, as "a,b,c"


def parsed_roles(words: Iterable[str]) -> dict[str, str]:
    """From words such as prompt=frage."""
    pairs = [each.partition("=") for each in words if each.strip()]
    if bare := [role for role, _, column in pairs if not column.strip()]:
        raise WorkbenchError(f"Write a role and its column as prompt=question, not {bare[0]!r}.")
    return {role.strip().casefold(): column.strip() for role, _, column in pairs}


@dataclass(frozen=True)
class Items[T]:
    """What a file holds: the good records with their places, and what is wrong with the others."""

    path: Path
    items: list[T]
    places: list[str]
    problems: list[str]
    layout: Layout | None = None
    unused: set[str] = field(default_factory=set)  # fields that hold something, and play no role
    remarks: list[str] = field(default_factory=list)  # on how the file was understood
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)  # by column, where the file gives them

    def map[U](self, parse: Callable[[T], U]) -> "Items[U]":
        """An item for which `parse` raises becomes a problem."""
        made: Items[Any] = replace(self, items=[], places=[], problems=list(self.problems))
        for place, item in zip(self.places, self.items, strict=True):
            try:
                made.items.append(parse(item))
                made.places.append(place)
            except WorkbenchError as error:
                made.problems.append(f"{place}: {str(error).rstrip('.')}")
        made.problems.sort(key=_in_file_order)
        if not made.items:
            raise WorkbenchError(f"{spelled(self.path)} has no usable record. {made.summary}".strip())
        return made

    def keeping(self, check: Callable[[T], object]) -> "Items[T]":
        return self.map(lambda item: (check(item), item)[1])

    @property
    def summary(self) -> str:
        more = f"; and {len(self.problems) - _PROBLEMS_NAMED:,} more" * (len(self.problems) > _PROBLEMS_NAMED)
        return f"Left out: {'; '.join(self.problems[:_PROBLEMS_NAMED])}{more}." if self.problems else ""

    @property
    def notes(self) -> str:
        """What a user must be told even without a preview. Empty if the whole file is used in the plain way."""
        unused = [f"Not used: {', '.join(sorted(self.unused))[:600]}."] if self.unused else []
        return " ".join([*unused, *dict.fromkeys(self.remarks)])

    @property
    def about(self) -> str:
        return f"{self.path.name} is read as “{self.layout.name}”. {self.notes}".strip() if self.layout else ""

    def notices(self) -> Job[None]:
        if self.notes:
            yield Notice(self.about)
        for problem in self.problems[:_PROBLEMS_TOLD]:
            yield Notice(f"Left out: {self.path.name}, {problem}.")
        if len(self.problems) > _PROBLEMS_TOLD:
            yield Notice(f"Left out: {len(self.problems) - _PROBLEMS_TOLD:,} more records.")


def _in_file_order(problem: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", problem.partition(": ")[0])))


def _is_totals_row(record: Any) -> bool:
    """One cell says so, and the others are numbers or empty."""
    cells = [as_label(each) for each in record.values() if not is_empty(each)] if isinstance(record, dict) else []
    words = [each for each in cells if not re.fullmatch(r"[-+\d.,%\s]+", each)]
    return len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))


def _located(source: str | Path, encoding: str | None, header: Header) -> Located:
    """The records of all of a source's files, within the limit on their unpacked size."""
    paths, size = files_of(source), 0
    for path in paths:
        kind, within = files.suffix_of(path), f"{path.name}, " * (len(paths) > 1)
        if kind != "parquet":
            files.check_size(path)
        if kind in TABLES:
            records = list(records_in(path, encoding, header))
            if len(records) > 1 and _is_totals_row(records[-1][1]):
                records[-1] = records[-1][0], BadRecord("this is a row of totals")
            yield from ((within + place, record) for place, record in records)
            continue
        for place, record in records_in(path, encoding, header):
            if kind == "parquet" and (size := size + len(repr(record))) > files.MAX_WHOLE_BYTES:
                raise files.too_large(path)
            yield within + place, record


def columns_of(source: str | Path, encoding: str | None = None) -> list[str]:
    """For a column picker, whatever the columns are called."""
    header = Header(lambda names: len(set(filter(None, names))) > 1)
    records = islice(records_in(files_of(source)[0], encoding, header), _SAMPLE)
    return list(dict.fromkeys(path for _, record in records for path in paths_in(record)))


def read_records(
    source: str | Path, kinds: Collection[str], options: RecordOptions, limit: int | None = None
) -> Items[Fields]:
    """The first `limit` records, in whichever layout of these kinds the source has."""
    recogniser = Recogniser(kinds, options.layout, options.columns)
    try:
        return as_items(Path(source), _located(source, options.encoding, recogniser.header), recogniser, limit)
    except NoHeaderError as error:
        names = re.split(r"[,;\t|]", error.first_line.replace('"', ""))
        raise NoLayoutError(f"{error} {recogniser.expected()}", list(map(folded, names))) from error


def as_items(
    path: Path, located: Iterable[tuple[str, Any]], recogniser: Recogniser, limit: int | None = None
) -> Items[Fields]:
    if limit is not None and limit < 1:
        raise WorkbenchError(f"The limit must be at least 1, not {limit}.")
    found: Items[Any] = Items(path, [], [], [])
    records = []
    for place, record in located:
        if isinstance(record, Remark):
            found.remarks.extend(filter(None, [record.text]))
            found.class_names.update({folded(name): each for name, each in record.class_names.items()})
            continue
        records.append((place, record))
        if limit and len(records) >= max(limit, _SAMPLE):  # the layout must not depend on the limit
            break
    objects = [record for _, record in records if isinstance(record, dict)]
    present = dict.fromkeys(paths_in(objects[:_SAMPLE])) | {folded(name): None for each in objects for name in each}
    name = spelled(path) if is_on_hub(path) else Path(*path.absolute().parts[-2:]).as_posix()
    if not objects:
        first = [f"{place}: {_fault(record)}" for place, record in records[:_PROBLEMS_NAMED]]
        raise NoLayoutError(f"{spelled(path)} has no usable record. {replace(found, problems=first).summary}".strip())
    if (match := recogniser.best(name, list(present), objects[:_SAMPLE])) is None:
        top = ", ".join(each for each in present if "." not in each)[:300]
        message = f"{spelled(path)} has the fields {top}, which fit no layout for this. {recogniser.expected()}"
        raise NoLayoutError(message, list(present))
    for place, record in records[:limit]:
        if not isinstance(record, dict):
            found.problems.append(f"{place}: {_fault(record)}")
            continue
        found.unused.update(match.unused(record))
        for number, part in enumerate(parts := match.parts(record), 1):
            found.items.append((part, record))
            found.places.append(place + f", part {number}" * (len(parts) > 1))
    return replace(found, layout=match.layout).map(lambda pair: match.read(pair[0], pair[1], found.unused))


def _fault(record: Any) -> str:
    return record.reason if isinstance(record, BadRecord) else "this is not a record"
