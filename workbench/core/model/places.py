"""Stand-in names for folders. A file for others holds one in place of a path, and only this user can look it up."""

import hashlib
from pathlib import Path

from workbench.core.storage import data_dir, write_text

_PREFIX = "folder-"


def _entry(name: str) -> Path:
    return data_dir() / "places" / name


def stand_in(source: str) -> str:
    """A hub name stays as it is."""
    if not Path(source).is_absolute():
        return source
    name = _PREFIX + hashlib.sha256(source.encode()).hexdigest()[:24]
    write_text(_entry(name), source)
    return name


def looked_up(name: str) -> str:
    known = name.startswith(_PREFIX) and name.removeprefix(_PREFIX).isalnum() and _entry(name).is_file()
    return _entry(name).read_text(encoding="utf-8") if known else name
