"""The records in a JSON, JSON Lines, CSV, TSV, Excel or Parquet file, each with its place."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.text.files import UnreadableError, open_bytes, open_text, read_archive, read_text, suffix_of

TABLES = ("csv", "tsv", "xlsx")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # lines: a title or notes may stand above the header
_PARQUET_ROWS = 512
_DEEPEST = 4  # levels of a record in which fields are looked for
_BLANK = re.compile(r"\s*")

Located = Iterator[tuple[str, Any]]  # where a record is, and the record


@dataclass(frozen=True)
class Header:
    """How to know the names of a record's fields when they come by."""

    fits: Callable[[Sequence[str]], bool]
    names_for: Callable[[Sequence[str]], Sequence[str]] = lambda _: ()  # for a table that starts with this record


@dataclass(frozen=True)
class BadRecord:
    """Stands in for a record that cannot be read, so that the caller may go on."""

    reason: str


@dataclass(frozen=True)
class Remark:
    """Comes among the records, and tells of what else the file holds."""

    text: str = ""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column: a name for each number


class NoHeaderError(UnreadableError):
    def __init__(self, path: Path, first_line: str) -> None:
        super().__init__(f"{path} has no header with the expected columns; it starts with {first_line[:200]}.")
        self.first_line = first_line


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def paths_in(value: Any, above: str = "") -> Iterator[str]:
    """The dotted, folded names of all that a record holds. A list's items share their names."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict) and above.count(".") < _DEEPEST:
            for name, inner in item.items():
                yield (path := above + folded(str(name)))
                yield from paths_in(inner, f"{path}.")


def json_lines_records(path: Path, encoding: str | None, header: Header) -> Located:
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if number == 1 and re.match(r"\s*(\[|\{\s*$)", line):  # plain JSON under the wrong name
                yield from json_records(path, encoding, header)
                return
            try:
                if line.strip():
                    yield f"line {number}", json.loads(line)
            except (ValueError, RecursionError):
                yield f"line {number}", BadRecord("this is not valid JSON")


def json_records(path: Path, encoding: str | None, header: Header) -> Located:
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
            if not listed and number == 1 and at == len(text) and (name := _wrapped_list(record, header)):
                if others := [each for each in record if each != name]:
                    yield "", Remark(f"The records are those under {name}. Not used: {', '.join(others)[:300]}.")
                yield from ((f"record {n} of {name}", each) for n, each in enumerate(record[name], 1))
            else:
                yield f"line {line}" + f", record {number}" * (number > 1 and not lines_passed), record
    except json.JSONDecodeError as error:
        raise WorkbenchError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise WorkbenchError(f"{path} is nested too deeply to be a list of records.") from error


def _wrapped_list(value: Any, header: Header) -> str | None:
    if not isinstance(value, dict) or header.fits(list(set(paths_in(value)))):
        return None
    lists = [name for name, each in value.items() if isinstance(each, list) and each]
    lists = [name for name in lists if isinstance(value[name][0], dict)] or lists
    return lists[0] if len(lists) == 1 else None


def table_records(path: Path, encoding: str | None, header: Header) -> Located:
    """The header is the first line that fits, and it shows the separator."""
    csv.field_size_limit(2**31 - 1)
    with open_text(path, encoding) as file:
        top = list(islice(file, _HEADER_WITHIN))
        tries = [
            (number, mark, next(csv.reader(top[number - 1 :], delimiter=mark, skipinitialspace=True)))
            for number in range(1, len(top) + 1)
            for mark in _DELIMITERS
        ]
        first = next((n for n, _, cells in tries if any(cells) and not top[n - 1].startswith("sep=")), 0)
        found = [each for each in tries if header.fits(each[2])] or [
            (n - 1, mark, list(names)) for n, mark, cells in tries if n == first and (names := header.names_for(cells))
        ]
        if not found:
            raise NoHeaderError(path, top[first - 1].strip() if first else "nothing")
        header_line, delimiter, names = found[0]
        if len(names) == 1:  # then a comma is text, quoted or not
            delimiter = "\x1f"
        spaced = header_line >= first and f"{delimiter} " in top[header_line - 1]
        bare = delimiter == "\t" and not _is_well_quoted(path, encoding)  # most TSV takes quotes as text
        rows = csv.reader(
            chain(top[header_line:], file),
            delimiter=delimiter,
            quotechar=None if bare else '"',
            skipinitialspace=spaced,
            strict=True,
        )
        names = _distinct(names)
        while True:
            line = header_line + rows.line_num + 1
            try:
                cells = next(rows)
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise csv.Error(f"it has {len(cells)} cells, and the header has {len(names)}")
            except StopIteration:
                return
            except csv.Error as error:
                if (last := header_line + rows.line_num) > line:  # there is no telling where the next row starts
                    raise WorkbenchError(
                        f"{path}, line {line}: a quotation mark opens a cell that runs on to line {last} ({error}). "
                        "Close it, or remove it."
                    ) from error
                yield f"line {line}", BadRecord(f"the row cannot be read ({error})")
            else:
                if any(cell.strip() for cell in cells):
                    yield f"line {line}", _record(names, cells)


def _distinct(names: Sequence[str]) -> list[str]:
    """A column with no name, or with an earlier one's, is named by its place."""
    seen = list(map(folded, names))
    return [
        name if seen[n] and seen[n] not in seen[:n] else f"{name} (column {n + 1})".strip()
        for n, name in enumerate(names)
    ]


def _record(names: Sequence[str], cells: Iterable[str]) -> dict[str, str | None]:
    return dict.fromkeys(names) | dict(zip(names, (cell.strip(" ") for cell in cells), strict=False))


def _is_well_quoted(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        try:
            return all(row is not None for row in csv.reader(file, delimiter="\t", strict=True))
        except csv.Error:
            return False


def excel_records(path: Path, _encoding: str | None, header: Header) -> Located:
    """Of the one sheet that has the columns. Cells become the text that a CSV file would hold."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(read_archive(path))
        sheets = {name: _rows(book.get_sheet_by_name(name, load_merged_cells=False)) for name in book.sheet_names}
    except CalamineError as error:
        raise UnreadableError(f"{path} is damaged, locked, or not an XLSX file ({error}).") from error
    sheets = {name: rows for name, rows in sheets.items() if rows}
    found: dict[str, tuple[int, Sequence[str]]] = {}
    for name, rows in sheets.items():
        named = ((number, cells) for number, cells in rows[:_HEADER_WITHIN] if header.fits(cells))
        if (start := next(named, (0, header.names_for(rows[0][1]))))[1]:
            found[name] = start
    if not found:
        raise NoHeaderError(path, next((", ".join(rows[0][1]) for rows in sheets.values()), "nothing"))
    if len(found) > 1:
        raise WorkbenchError(f"{path} has records on the sheets {', '.join(found)}. Save the one you mean by itself.")
    ((name, (header_row, names)),) = found.items()
    if others := [each for each in sheets if each != name]:
        yield "", Remark(f"The records are those on the sheet {name}. Not used: the sheets {', '.join(others)}.")
    names = _distinct(names)
    yield from ((f"row {number}", _record(names, cells)) for number, cells in sheets[name] if number > header_row)


def _rows(sheet: Any) -> list[tuple[int, list[str]]]:
    """Those that are not empty, with their numbers."""

    def text(cell: Any) -> str:
        return f"{cell:.15g}" if isinstance(cell, float) else str(getattr(cell, "value", cell))  # an error has a value

    rows = enumerate(sheet.to_python(preserve_errors=True), sheet.start[0] + 1 if sheet.start else 1)
    return [(number, cells) for number, row in rows if "".join(cells := list(map(text, row))).strip()]


def parquet_records(path: Path, _encoding: str | None, _header: Header) -> Located:
    """A few hundred rows are in memory at a time."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with open_bytes(path) as file, ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
            about = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            features = about.get("info", {}).get("features", {}).items()
            yield "", Remark(class_names={name: each["names"] for name, each in features if "names" in each})
            rows = chain.from_iterable(batch.to_pylist() for batch in table.iter_batches(_PARQUET_ROWS))
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise WorkbenchError(f"{path} is damaged, or is not a Parquet file ({error}).") from error


RECORD_READERS: dict[str, Callable[[Path, str | None, Header], Located]] = {
    "json": json_records,
    **dict.fromkeys(("jsonl", "ndjson"), json_lines_records),
    **dict.fromkeys(("csv", "tsv"), table_records),
    "xlsx": excel_records,
    "parquet": parquet_records,
}


def records_in(path: Path, encoding: str | None, header: Header) -> Located:
    if (read := RECORD_READERS.get(suffix_of(path))) is None:
        raise WorkbenchError(f"{path} should end in .json, .jsonl, .csv, .tsv, .xlsx or .parquet.")
    return read(path, encoding, header)
