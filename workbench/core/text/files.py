"""Reading a user's file, gzipped or not, as bytes or text."""

import codecs
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from workbench.core.errors import WorkbenchError

BLOCK_CHARACTERS = 2**20
MAX_WHOLE_BYTES = 2**28  # for what must be parsed in one piece; plain text and record lines are streamed
_SAMPLE_BYTES = 2**22


class UnreadableError(WorkbenchError):
    """A file that holds no text for us. In a folder it is skipped, and listed with this reason."""


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file  # type: ignore[misc]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise WorkbenchError(f"{path} is a damaged gzip file: {error}.") from error


def read_bytes(path: Path) -> bytes:
    with open_bytes(path) as file:
        return _within_limit(path, file)


def too_large(path: Path) -> WorkbenchError:
    return WorkbenchError(f"{path} holds more than {MAX_WHOLE_BYTES >> 20} MB, the limit for a file read whole.")


def _within_limit[AnyStr: (bytes, str)](path: Path, file: IO[AnyStr]) -> AnyStr:
    if path.stat().st_size > MAX_WHOLE_BYTES or len(data := file.read(MAX_WHOLE_BYTES + 1)) > MAX_WHOLE_BYTES:
        raise too_large(path)
    return data


def check_size(path: Path) -> None:
    """Refuse a file that is past the limit once it is unpacked, without keeping any of it."""
    with open_bytes(path) as file:
        file.seek(MAX_WHOLE_BYTES)
        if file.read(1):
            raise too_large(path)


def read_archive(path: Path) -> io.BytesIO:
    """A DOCX or XLSX file, which is a zip."""
    data = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(data) as archive:
            if sum(each.file_size for each in archive.infolist()) > MAX_WHOLE_BYTES:
                raise too_large(path)
    except zipfile.BadZipFile as error:
        raise UnreadableError(f"{path} is damaged, locked, or not a real {suffix_of(path).upper()} file.") from error
    data.seek(0)
    return data


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def detect_encoding(path: Path) -> str:
    import chardet

    # Left out: the old Macs', which take Windows' curly quotes for their own, and those that look like ASCII.
    eras = chardet.EncodingEra.ALL & ~chardet.EncodingEra.LEGACY_MAC & ~chardet.EncodingEra.MAINFRAME
    with open_bytes(path) as file:
        sample = file.read(_SAMPLE_BYTES)
    found = chardet.detect(sample, encoding_era=eras, exclude_encodings=("hz", "utf-7"), max_bytes=_SAMPLE_BYTES)
    if found["encoding"] is None and b"\0" in sample:  # chardet also gives up on a log with colour codes
        raise UnreadableError(f"{path} is binary. If it is text, name its encoding.")
    return str(found["encoding"]).lower() if found["encoding"] not in (None, "ascii") else "utf-8"


@contextmanager
def open_text(path: Path, encoding: str | None = None, newline: str | None = None) -> Iterator[IO[str]]:
    """Without a byte-order mark, and by default with every line ending as \\n."""
    encoding = encoding or detect_encoding(path)
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError as error:
        raise WorkbenchError(f"There is no encoding named {encoding}.") from error
    try:
        with open_bytes(path) as file:
            yield io.TextIOWrapper(file, codec, newline=newline)
    except UnicodeError as error:
        raise WorkbenchError(f"{path} is not {encoding} throughout. Name its encoding.") from error


def read_text(path: Path, encoding: str | None = None, newline: str | None = None) -> str:
    with open_text(path, encoding, newline) as file:
        return _within_limit(path, file)


def text_blocks(path: Path, encoding: str | None = None) -> Iterator[str]:
    with open_text(path, encoding) as file:
        while block := file.read(BLOCK_CHARACTERS):
            yield block
