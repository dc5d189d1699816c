"""The records in a JSON, JSON Lines, CSV or TSV file, each with its place."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.text.files import UnreadableError, open_text, read_text

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # lines: a title or notes may stand above the header
_BLANK = re.compile(r"\s*")

Located = Iterator[tuple[str, Any]]  # where a record is, and the record
NamesTest = Callable[[Sequence[str]], bool]  # whether these are the names of a record's fields


@dataclass(frozen=True)
class BadRecord:
    """Stands in for a record that cannot be read, so that the caller may go on."""

    reason: str


class NoHeaderError(UnreadableError):
    def __init__(self, path: Path, first_line: str) -> None:
        super().__init__(f"{path} has no header with the expected columns; it starts with {first_line[:200]}.")
        self.first_line = first_line


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def json_lines_records(path: Path, encoding: str | None, is_record: NamesTest) -> Located:
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if number == 1 and line.strip() == "[":  # plain JSON under the wrong name
                yield from json_records(path, encoding, is_record)
                return
            try:
                if line.strip():
                    yield f"line {number}", json.loads(line)
            except (ValueError, RecursionError):
                yield f"line {number}", BadRecord("this is not valid JSON")


def json_records(path: Path, encoding: str | None, is_record: NamesTest) -> Located:
    """A list of records, records one after another, or an object that holds one list of them."""
    text, decoder = read_text(path, encoding), json.JSONDecoder()

    def skip(at: int) -> int:
        return _BLANK.match(text, at).end()  # type: ignore[union-attr]

    try:
        at = skip(0)
        listed = text.startswith("[", at)
        if listed:
            json.loads(text, object_hook=lambda _: None)  # checks the commas and brackets, keeping nothing
            at = skip(at + 1)
        line, counted = 1, 0
        number = 0
        while at < len(text) and not (listed and text[at] == "]"):
            lines_passed = text.count("\n", counted, at)
            line, counted, number = line + lines_passed, at, number + 1
            record, end = decoder.raw_decode(text, at)
            at = skip(end)
            at = skip(at + 1) if listed and text[at] == "," else at
            lists = [v for v in record.values() if isinstance(v, list)] if isinstance(record, dict) else []
            if not listed and len(lists) == 1 and not is_record(list(record)):
                yield from ((f"record {n} of the list on line {line}", each) for n, each in enumerate(lists[0], 1))
            else:
                yield f"line {line}" + f", record {number}" * (number > 1 and not lines_passed), record
    except json.JSONDecodeError as error:
        raise WorkbenchError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise WorkbenchError(f"{path} is nested too deeply to be a list of records.") from error


def table_records(path: Path, encoding: str | None, is_header: NamesTest, unnamed: Sequence[str] = ()) -> Located:
    """The header is the first line that passes the test, and it shows the separator.

    A table with no header takes the `unnamed` names, if its first line has as many cells and ends in a number.
    """
    csv.field_size_limit(2**31 - 1)
    with open_text(path, encoding) as file:
        top = list(islice(file, _HEADER_WITHIN))
        tries = [
            (number, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True)))
            for number, line in enumerate(top, 1)
            for mark in _DELIMITERS
        ]
        first = next((number for number, _, cells in tries if any(cells)), 0)
        own = "\t" if suffix_of(path) == "tsv" else ",;"
        found = [each for each in tries if is_header(each[2])] or [
            (0, mark, list(unnamed))
            for n, mark, cells in tries
            if n == first and mark in own and len(cells) == len(unnamed) and cells[-1].strip().isdecimal()
        ]
        if not found:
            raise NoHeaderError(path, top[first - 1].strip() if first else "nothing")
        header_line, delimiter, names = found[0]
        if len(names) == 1:  # then a comma is text, quoted or not
            delimiter = "\x1f"
        spaced = header_line > 0 and f"{delimiter} " in top[header_line - 1]
        bare = delimiter == "\t" and not _is_well_quoted(path, encoding)  # most TSV takes quotes as text
        rows = csv.reader(
            chain(top[header_line:], file),
            delimiter=delimiter,
            quotechar=None if bare else '"',
            skipinitialspace=spaced,
            strict=True,
        )
        while True:
            place = f"line {header_line + rows.line_num + 1}"
            try:
                cells = next(rows)
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise csv.Error(f"it has {len(cells)} cells, and the header has {len(names)}")
            except StopIteration:
                return
            except csv.Error as error:
                yield place, BadRecord(f"the row cannot be read ({error})")
            else:
                if any(cell.strip() for cell in cells):  # of two columns with one name, the first counts
                    pairs = list(zip(names, (cell.strip(" ") for cell in cells), strict=False))
                    yield place, dict(pairs) | dict(reversed(pairs))


def _is_well_quoted(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        try:
            return all(row is not None for row in csv.reader(file, delimiter="\t", strict=True))
        except csv.Error:
            return False


RECORD_READERS: dict[str, Callable[[Path, str | None, NamesTest], Located]] = {
    "json": json_records,
    **dict.fromkeys(("jsonl", "ndjson"), json_lines_records),
    **dict.fromkeys(("csv", "tsv"), table_records),
}
