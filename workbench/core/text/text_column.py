"""A record file as a corpus reads it: one column of text."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.text.files import UnreadableError
from workbench.core.text.record_files import BadRecord, Header, NoHeaderError, Remark, folded, records_in

_TEXT_NAMES = ("text", "content", "body", "document", "sentence")


def _text_column(names: Iterable[str], column: str | None) -> str | None:
    by_folded = {folded(name): name for name in reversed(list(names))}
    return next((by_folded[n] for n in ([folded(column)] if column else _TEXT_NAMES) if n in by_folded), None)


def _no_column(path: Path, column: str | None, names: Iterable[str]) -> UnreadableError:
    return UnreadableError(
        f"{path} has no column named {column or 'text'}; it has {', '.join(names)[:200]}. Name the text column."
    )


def record_texts(path: Path, encoding: str | None, column: str | None, remarks: list[str]) -> Iterator[str]:
    header, chosen, names = Header(lambda names: _text_column(names, column) is not None), None, set[str]()
    try:
        for place, record in records_in(path, encoding, header):
            if isinstance(record, dict):
                found = chosen if chosen in record else _text_column(record, chosen or column)
                if found is None and chosen is None:
                    raise _no_column(path, column, record)
                names.update(record)
                chosen, record = found or chosen, record.get(found)
            elif isinstance(record, BadRecord):
                raise WorkbenchError(f"{path}, {place}: {record.reason}.")
            elif isinstance(record, Remark):
                remarks += filter(None, [record.text])
                continue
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
    if chosen and (others := sorted(name for name in names if folded(name) != folded(chosen))):
        remarks.append(f"The text is the column {chosen}. Not used: {', '.join(others)[:300]}.")
