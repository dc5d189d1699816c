"""Where files live, and how they are written: atomically, versioned, never over the user's work."""

import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import platformdirs

from workbench.core.errors import WorkbenchError

FORMAT_VERSION = 1
RECIPE = "recipe.toml"  # the file that makes a folder a run
_APP = "lm-workbench"


def data_dir() -> Path:
    """Runs and window settings. WORKBENCH_HOME moves these and the cache."""
    home = os.environ.get("WORKBENCH_HOME")
    return Path(home) if home else platformdirs.user_data_path(_APP, appauthor=False)


def cache_dir() -> Path:
    """Everything here can be deleted; it is made again when needed."""
    home = os.environ.get("WORKBENCH_HOME")
    return Path(home) / "cache" if home else platformdirs.user_cache_path(_APP, appauthor=False)


def resource(name: str) -> Path:
    package = Path(__file__).parents[1]
    if (in_wheel := package / "resources").is_dir():
        return in_wheel / name
    return package.parent / ("" if name == "plugins" else "resources") / name


def own_command() -> list[str]:
    """What starts this application again, frozen or not. -P keeps the current folder off the import path."""
    return [sys.executable] if getattr(sys, "frozen", False) else [sys.executable, "-P", "-m", "workbench"]


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` once the block has succeeded."""
    scratch = _scratch_beside(path)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def unused_folder(parent: Path, stem: str) -> Path:
    return next(path for number in count(1) if not (path := parent / f"{stem}-{number}").exists())


def require_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise WorkbenchError(f"{folder} already exists and is not an empty folder. Choose another name.")


@contextmanager
def atomic_folder(folder: Path, shared: bool = False) -> Iterator[Path]:
    """Give a scratch folder that becomes `folder`, which must be new or empty.

    A `shared` folder is a cache entry, which another process may have filled alike in the meantime.
    """
    if not shared:
        require_unused(folder)
    folder = folder.resolve()
    scratch = _scratch_beside(folder)
    scratch.mkdir()
    try:
        yield scratch
        if not shared:
            require_unused(folder)
        if folder.exists():  # keep the user's own folder: a shell may be standing in it
            for written in scratch.iterdir():
                if not (folder / written.name).exists():
                    written.rename(folder / written.name)
        else:
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as scratch:
        scratch.write_bytes(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def append_json_line(path: Path, record: Mapping[str, Any]) -> None:
    """On disk when it returns. A line that a kill left unfinished does not swallow this one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        start = b"" if file.read(1) in (b"", b"\n") else b"\n"
        file.write(start + json.dumps({"format_version": FORMAT_VERSION, **record}).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise WorkbenchError(f"{path} is damaged: it is not valid JSON ({error}).") from error
    if not isinstance(value, dict):
        raise WorkbenchError(f"{path} is damaged: it should hold one JSON object.")
    return value


def check_version(stored: Mapping[str, Any], path: Path) -> None:
    version = stored.get("format_version")
    if version is None:
        raise WorkbenchError(f"{path} has no format_version: it is damaged, or LM Workbench did not write it.")
    if str(version) != str(FORMAT_VERSION):
        raise WorkbenchError(
            f"{path} has format version {version}, and this LM Workbench reads {FORMAT_VERSION}. Update it."
        )
