"""Users' record files as texts, or as typed items. A bad record is named by its line."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from workbench.core.errors import WorkbenchError
from workbench.core.events import T
from workbench.core.text.files import MAX_WHOLE_BYTES, UnreadableError
from workbench.core.text.record_files import (
    RECORD_READERS,
    BadRecord,
    Located,
    NoHeaderError,
    folded,
    suffix_of,
    table_records,
)

_TEXT_NAMES = ("text", "content", "body", "document", "sentence")
_PROBLEMS_NAMED = 5


def _text_column(names: Iterable[str], column: str | None) -> str | None:
    by_folded = {folded(name): name for name in reversed(list(names))}
    return next((by_folded[n] for n in ([folded(column)] if column else _TEXT_NAMES) if n in by_folded), None)


def _no_column(path: Path, column: str | None, names: Iterable[str]) -> UnreadableError:
    return UnreadableError(
        f"{path} has no column named {column or 'text'}; it has {', '.join(names)[:200]}. Name the text column."
    )


def record_texts(path: Path, encoding: str | None, column: str | None) -> Iterator[str]:
    read, chosen = RECORD_READERS[suffix_of(path)], None
    try:
        for place, record in read(path, encoding, lambda names: _text_column(names, column) is not None):
            if isinstance(record, BadRecord):
                raise WorkbenchError(f"{path}, {place}: {record.reason}.")
            if isinstance(record, dict):
                found = chosen if chosen in record else _text_column(record, chosen or column)
                if found is None and chosen is None and read is not table_records:
                    raise _no_column(path, column, record)
                chosen, record = found or chosen, record.get(found)
            if not isinstance(record, str):
                under = f" under {chosen!r}" if chosen else ""
                raise WorkbenchError(f"{path}, {place}: the record has no text{under}.")
            try:
                record.encode()
            except UnicodeEncodeError as error:
                raise WorkbenchError(f"{path}, {place}: the text has a lone surrogate.") from error
            yield record.replace("\r\n", "\n")
    except NoHeaderError as error:
        raise _no_column(path, column, [error.first_line]) from error


class Fields:
    """One record, whose names are matched whatever their case and spacing."""

    def __init__(self, record: Any) -> None:
        if not isinstance(record, dict):
            raise WorkbenchError(record.reason if isinstance(record, BadRecord) else "this is not a record")
        self.values = {folded(name): value for name, value in record.items()}

    def get(self, *names: str) -> Any:
        """The first of these that is filled in."""
        return next((value for name in names if (value := self.values.get(name)) not in (None, "", [])), None)

    def text(self, *names: str, required: bool = True) -> str:
        value, name = self.get(*names), next((each for each in names if each in self.values), names[0])
        if isinstance(value, bool) or not isinstance(value, str | int | float | None):
            raise WorkbenchError(f"{name} should be text")
        text = "" if value is None else str(value).replace("\r\n", "\n")
        if required and not text.strip():
            raise WorkbenchError(f"{name} is missing")
        return text

    def label(self, *names: str) -> str:
        """A class or a place, in one spelling: spreadsheets write 1 as 1.0, and a gap as NaN or #N/A."""
        label = self.text(*names).strip().casefold()
        if re.fullmatch(r"nan|-?inf(inity)?|#?n/a|#\S+[!?]", label):
            raise WorkbenchError(f"{names[0]} is {label}, which stands for a missing value")
        return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)

    def texts(self, *names: str) -> tuple[str, ...]:
        value = self.get(*names)
        listed = value if isinstance(value, list) else [] if value is None else [value]
        return tuple(Fields({names[0]: each}).text(names[0]) for each in listed)


@dataclass(frozen=True)
class Items(Generic[T]):
    """What a file holds: the good records with their places, and what is wrong with the others."""

    path: Path
    items: list[T]
    places: list[str]
    problems: list[str]

    def keeping(self, check: Callable[[T], object]) -> "Items[T]":
        """Without the items for which `check` raises."""
        kept: Items[T] = Items(self.path, [], [], list(self.problems))
        for place, item in zip(self.places, self.items, strict=True):
            try:
                check(item)
                kept.items.append(item)
                kept.places.append(place)
            except WorkbenchError as error:
                kept.problems.append(f"{place}: {str(error).rstrip('.')}")
        return kept.usable()

    def usable(self) -> "Items[T]":
        if not self.items:
            raise WorkbenchError(f"{self.path} has no usable record. {self.summary}".strip())
        return self

    @property
    def summary(self) -> str:
        more = f"; and {len(self.problems) - _PROBLEMS_NAMED:,} more" * (len(self.problems) > _PROBLEMS_NAMED)
        return f"Left out: {'; '.join(self.problems[:_PROBLEMS_NAMED])}{more}." if self.problems else ""


def open_records(
    path: Path, known: Collection[str] | None, encoding: str | None = None, unnamed: Sequence[str] = (), fewest: int = 2
) -> Located:
    """The records of a file whose header holds the `fewest` of the `known` names, or with None, of any."""

    def fits(names: Sequence[str]) -> bool:
        found = set(map(folded, filter(None, names)))
        return len(found if known is None else found & set(known)) >= fewest

    if (read := RECORD_READERS.get(suffix_of(path))) is None:
        raise WorkbenchError(f"{path} should end in .json, .jsonl, .csv or .tsv.")
    if path.stat().st_size > MAX_WHOLE_BYTES:
        raise WorkbenchError(f"{path} is larger than {MAX_WHOLE_BYTES >> 20} MB, the limit for a file read whole.")
    return table_records(path, encoding, fits, unnamed) if read is table_records else read(path, encoding, fits)


def read_items(path: Path, records: Located, parse: Callable[[Fields], T], limit: int | None = None) -> Items[T]:
    """The first `limit` records."""
    if limit is not None and limit < 1:
        raise WorkbenchError(f"The limit must be at least 1, not {limit}.")
    found: Items[T] = Items(path, [], [], [])
    for number, (place, record) in enumerate(records, 1):
        try:
            found.items.append(parse(Fields(record)))
            found.places.append(place)
        except WorkbenchError as error:
            found.problems.append(f"{place}: {str(error).rstrip('.')}")
        if number == limit:
            break
    return found.usable()
