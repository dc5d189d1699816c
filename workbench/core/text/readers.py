"""From a file of any supported kind to its documents."""

import io
import logging
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.text.files import (
    MAX_WHOLE_BYTES,
    UnreadableError,
    read_archive,
    read_bytes,
    read_text,
    suffix_of,
    text_blocks,
)
from workbench.core.text.record_files import RECORD_READERS
from workbench.core.text.text_column import record_texts
from workbench.core.text.word_files import visible_text

Document = Iterable[str]  # its text in blocks, so that a huge one need not fit in memory

_EXTRACTED_KINDS = ("pdf", "docx")
BINARY_KINDS = (*_EXTRACTED_KINDS, "parquet", "xlsx")  # these have no encoding to choose
_HTML_KINDS = ("html", "htm", "xhtml")


def kind_of(path: Path) -> str:
    suffix = suffix_of(path)
    return suffix if suffix in (*RECORD_READERS, *BINARY_KINDS, *_HTML_KINDS) else "text"


def holds_records(path: Path) -> bool:
    return kind_of(path) in RECORD_READERS


def read_documents(
    path: Path, encoding: str | None = None, column: str | None = None, remarks: list[str] | None = None
) -> Iterator[Document]:
    """Each record of a record file is a document, and any other file is one. `remarks` hears what is not used."""
    kind = kind_of(path)
    if kind in RECORD_READERS:
        yield from ([text] for text in record_texts(path, encoding, column, [] if remarks is None else remarks))
    elif kind in _HTML_KINDS:
        from inscriptis import get_text

        yield [get_text(read_text(path, encoding)).strip()]
    elif kind in _EXTRACTED_KINDS:
        yield [_extracted(path, path.stat().st_mtime_ns)]
    else:
        yield text_blocks(path, encoding)


def read_whole(
    path: Path,
    encoding: str | None = None,
    column: str | None = None,
    limit: int = MAX_WHOLE_BYTES,
    remarks: list[str] | None = None,
) -> str:
    """All of a file's text, with an empty line between its documents."""
    texts, size = [], 0
    for document in read_documents(path, encoding, column, remarks):
        blocks = []
        for block in document:
            blocks.append(block)
            if (size := size + len(block)) > limit:
                raise WorkbenchError(f"{path} has more than {limit:,} characters, the limit here.")
        texts.append("".join(blocks))
    return "\n\n".join(text for text in texts if text)


@lru_cache(maxsize=64)  # a corpus is read once to survey it and once to encode it, and extraction is slow
def _extracted(path: Path, _modified: int) -> str:
    is_pdf = kind_of(path) == "pdf"
    data = io.BytesIO(read_bytes(path)) if is_pdf else read_archive(path)
    try:
        text = _pdf_text(data) if is_pdf else visible_text(data)
    except Exception as error:  # these parsers raise all sorts on a damaged file
        raise UnreadableError(f"{path} is damaged, locked, or not a {kind_of(path).upper()} file ({error}).") from error
    if not text.strip():
        raise UnreadableError(f"{path} holds no text. If it is a scan, run it through OCR first.")
    return text.encode(errors="replace").decode()  # a PDF's font tables can give lone surrogates


def _pdf_text(data: io.BytesIO) -> str:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    return "\n".join(page.extract_text().strip() for page in PdfReader(data).pages)
