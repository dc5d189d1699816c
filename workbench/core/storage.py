"""Where files live, and how they are written: atomically, versioned, never over the user's work."""

import json
import os
import re
import shutil
import socket
import sys
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import platformdirs
import psutil

from workbench.core.errors import WorkbenchError

FORMAT_VERSION = 1
CONFIG = "config.json"  # the file that makes a folder a model
RECIPE = "recipe.toml"  # the file that makes a folder a run
EDITS, MODEL, MEASURED = "edits.safetensors", "model", "measured"  # in a workspace
INTERVENTIONS, FEATURES = "interventions.safetensors", "features"
_PATIENCE = (0.01, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # seconds between tries
_CLAIM = "00000000"
_APP = "lm-workbench"
_SCRATCH = re.compile(r"\.[0-9a-f]{8}-([0-9a-f]{8})-(\d{1,9})\.partial")  # with the machine and the process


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
    return package.parent / ("" if name.split("/")[0] in ("plugins", "docs", "README.md") else "resources") / name


def own_command() -> list[str]:
    """What starts this application again, frozen or not. -P keeps the current folder off the import path."""
    return [sys.executable] if getattr(sys, "frozen", False) else [sys.executable, "-P", "-m", "workbench"]


def patiently(action: Callable[[], object]) -> None:
    """Windows refuses to replace or delete a file while anything has it open: a reader, or a virus scanner."""
    for pause in _PATIENCE:
        with suppress(PermissionError):
            action()
            return
        time.sleep(pause)
    action()


def _this_machine() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _scratch_name(tag: str) -> str:
    return f".{tag}-{_this_machine()}-{os.getpid()}.partial"


def _sweep(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for left in folder.glob(".*.partial"):
        if _SCRATCH.fullmatch(left.name) and not is_in_use(left):
            shutil.rmtree(left, ignore_errors=True)


def claim(folder: Path) -> None:
    """Clearing the caches spares this folder for as long as this process runs."""
    _sweep(folder)
    (folder / _scratch_name(_CLAIM)).mkdir(exist_ok=True)


def is_claimed(folder: Path) -> bool:
    return any(map(is_in_use, folder.glob(f".{_CLAIM}-*.partial")))


def is_in_use(path: Path) -> bool:
    """Whether this is a scratch folder or claim of a process that still runs, or may on another machine."""
    owner = _SCRATCH.fullmatch(path.name)
    return bool(owner and (owner[1] != _this_machine() or psutil.pid_exists(int(owner[2]))))


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An empty folder that is gone afterwards. Those that killed processes left in the same place go first."""
    _sweep(path.parent)
    scratch = path.with_name(_scratch_name(uuid.uuid4().hex[:8]))
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` once the block has succeeded."""
    with scratch_beside(path) as folder:
        yield (scratch := folder / path.name)
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        patiently(lambda: scratch.replace(path))


def require_inside(path: Path, folder: Path) -> None:
    """A folder from someone else may hold links, through which we would write and delete elsewhere."""
    if not path.resolve().is_relative_to(folder.resolve()):
        raise WorkbenchError(f"{path} leads out of {folder} through a link, so nothing is written there.")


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
    with scratch_beside(folder) as scratch:
        yield scratch
        if not shared:
            require_unused(folder)
        if folder.exists():  # keep the user's own folder: a shell may be standing in it
            for written in scratch.iterdir():
                if not (folder / written.name).exists():
                    written.rename(folder / written.name)
        else:
            patiently(lambda: scratch.rename(folder))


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
    except (ValueError, RecursionError) as error:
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
