"""Reading a user's file, gzipped or not, as bytes or text."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, AnyStr

from workbench.core.errors import WorkbenchError

BLOCK_CHARACTERS = 2**20
MAX_WHOLE_BYTES = 2**28  # for what must be parsed in one piece; plain text and record lines are streamed
_SAMPLE_BYTES = 2**22
# In order of trust. Given a free choice, the detector takes cp1252 for cp1250 and garbles accents.
_DETECTED = ["utf_8", "utf_16", "cp1252"]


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


def _within_limit(path: Path, file: IO[AnyStr]) -> AnyStr:
    if path.stat().st_size > MAX_WHOLE_BYTES or len(data := file.read(MAX_WHOLE_BYTES + 1)) > MAX_WHOLE_BYTES:
        raise WorkbenchError(f"{path} is larger than {MAX_WHOLE_BYTES >> 20} MB, the limit for a file read whole.")
    return data


def detect_encoding(path: Path) -> str:
    from charset_normalizer import from_bytes

    with open_bytes(path) as file:
        sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:  # end between two characters, in UTF-8 and UTF-16 alike
        sample = sample[: next((end for end in range(len(sample) - 2, 0, -2) if sample[end] < 0x80), None)]
    matches = from_bytes(sample, cp_isolation=_DETECTED, preemptive_behaviour=False)
    match = min(matches, key=lambda each: _DETECTED.index(each.encoding), default=None)
    if match is None or "\0" in str(match):
        raise UnreadableError(
            f"{path} is binary, or is not in UTF-8, UTF-16 or cp1252. If it is text, name its encoding."
        )
    return match.encoding.replace("_", "-")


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
