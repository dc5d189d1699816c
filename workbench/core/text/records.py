"""The texts in a file of records: JSON, JSON Lines, CSV or TSV. A bad record is named by its line."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.text.files import UnreadableError, open_text, read_text

_TEXT_NAMES = ("text", "content", "body", "document", "sentence")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # lines: a title or notes may stand above the header
_BLANK = re.compile(r"\s*")

Located = Iterator[tuple[str, Any]]  # where a record is, and the record


def _folded(name: str) -> str:
    return name.strip().casefold()


def _text_column(names: Sequence[str], column: str | None) -> int | None:
    folded = [_folded(name) for name in names]
    return next((folded.index(n) for n in ([_folded(column)] if column else _TEXT_NAMES) if n in folded), None)


def _no_column(path: Path, column: str | None, names: Iterable[str]) -> UnreadableError:
    return UnreadableError(
        f"{path} has no column named {column or 'text'}; it has {', '.join(names)[:200]}. Name the text column."
    )


def _json_texts(path: Path, records: Located, column: str | None) -> Iterator[str]:
    chosen = None
    for place, record in records:
        if isinstance(record, dict):
            names = list(record)
            found = _text_column(names, chosen or column)
            if found is None and chosen is None:
                raise _no_column(path, column, names)
            chosen = chosen if found is None else names[found]
            record = None if found is None else record[chosen]
        if not isinstance(record, str):
            raise WorkbenchError(f"{path}, {place}: the record has no text{f' under {chosen!r}' if chosen else ''}.")
        try:
            record.encode()
        except UnicodeEncodeError as error:
            raise WorkbenchError(f"{path}, {place}: the text has a lone surrogate.") from error
        yield record.replace("\r\n", "\n")


def json_lines_texts(path: Path, encoding: str | None, column: str | None) -> Iterator[str]:
    def records() -> Located:
        with open_text(path, encoding) as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield f"line {number}", json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise WorkbenchError(f"{path}, line {number}: this is not valid JSON.") from error

    return _json_texts(path, records(), column)


def json_texts(path: Path, encoding: str | None, column: str | None) -> Iterator[str]:
    """A list of records, records one after another, or an object that holds one list of them."""
    text, decoder = read_text(path, encoding), json.JSONDecoder()

    def skip(at: int) -> int:
        return _BLANK.match(text, at).end()  # type: ignore[union-attr]

    def records() -> Located:
        at = skip(0)
        listed = text.startswith("[", at)
        if listed:
            json.loads(text, object_hook=lambda _: None)  # checks the commas and brackets, keeping nothing
            at = skip(at + 1)
        line, counted = 1, 0
        while at < len(text) and not (listed and text[at] == "]"):
            line, counted = line + text.count("\n", counted, at), at
            record, end = decoder.raw_decode(text, at)
            at = skip(end)
            at = skip(at + 1) if listed and text[at] == "," else at
            lists = [v for v in record.values() if isinstance(v, list)] if isinstance(record, dict) else []
            if not listed and len(lists) == 1 and _text_column(list(record), column) is None:
                yield from ((f"record {n} of the list on line {line}", each) for n, each in enumerate(lists[0], 1))
            else:
                yield f"line {line}", record

    try:
        yield from _json_texts(path, records(), column)
    except json.JSONDecodeError as error:
        raise WorkbenchError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise WorkbenchError(f"{path} is nested too deeply to be a list of records.") from error


def table_texts(path: Path, encoding: str | None, column: str | None) -> Iterator[str]:
    """The header is the first line with a cell that names the text column, and it shows the separator."""
    csv.field_size_limit(2**31 - 1)
    with open_text(path, encoding) as file:
        top = list(islice(file, _HEADER_WITHIN))
        tries = (
            (number, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True)))
            for number, line in enumerate(top, 1)
            for mark in _DELIMITERS
        )
        for header_line, delimiter, names in tries:  # noqa: B007
            if (place := _text_column(names, column)) is not None:
                break
        else:
            raise _no_column(path, column, [next((line.strip() for line in top if line.strip()), "nothing")])
        lines = chain(top[header_line:], file)
        if len(names) == 1:  # then a comma is text, quoted or not
            delimiter = "\x1f"
        spaced = f"{delimiter} " in top[header_line - 1]
        bare = delimiter == "\t" and not _is_well_quoted(path, encoding)  # most TSV takes quotes as text
        rows = csv.reader(
            lines, delimiter=delimiter, quotechar=None if bare else '"', skipinitialspace=spaced, strict=True
        )
        line = header_line + 1
        try:
            for cells in rows:
                if any(cell.strip() for cell in cells):
                    if len(cells) <= place or any(cell.strip() for cell in cells[len(names) :]):
                        raise csv.Error(f"it has {len(cells)} cells, and the header has {len(names)}")
                    yield cells[place].strip(" ")
                line = header_line + rows.line_num + 1
        except csv.Error as error:
            raise WorkbenchError(f"{path}, line {line}: the row cannot be read ({error}).") from error


def _is_well_quoted(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        try:
            return all(row is not None for row in csv.reader(file, delimiter="\t", strict=True))
        except csv.Error:
            return False
