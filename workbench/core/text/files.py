"""Reading a user's file as text."""

from pathlib import Path

from workbench.core.errors import WorkbenchError

MAX_FILE_BYTES = 2**30
# Told apart reliably. Given a free choice, the detector takes cp1252 for cp1250 and garbles accents.
_DETECTED = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text without a byte-order mark. Line endings are kept."""
    from charset_normalizer import from_bytes

    if path.stat().st_size > MAX_FILE_BYTES:
        raise WorkbenchError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**30} GB a file.")
    data = path.read_bytes()
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise WorkbenchError(f"{path} cannot be read as {encoding}: {error}.") from error
    match = from_bytes(data, cp_isolation=_DETECTED).best()
    if match is None or "\0" in str(match):
        raise WorkbenchError(
            f"{path} is binary, or is not in UTF-8, UTF-16 or cp1252. If it is text, name its encoding."
        )
    return str(match)
