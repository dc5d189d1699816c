"""safetensors files, with errors that name the file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.storage import FORMAT_VERSION, atomic_file, check_version


@contextmanager
def _opened(path: Path, mapped: bool = False) -> Iterator[Any]:
    path.stat()  # safetensors' own error for a missing file does not name the cause plainly
    try:
        with safe_open(path, "pt", backend="mmap" if mapped else "pread") as stored:
            if "format_version" in (metadata := stored.metadata() or {}):
                check_version(metadata, path)
            yield stored
    except SafetensorError as error:
        raise WorkbenchError(f"{path} is damaged ({error}). Delete it and get it again.") from error


def read_tensors(path: Path, mapped: bool = False) -> dict[str, Tensor]:
    """Mapped tensors cost nothing until they are touched. But Windows cannot replace or delete a mapped file."""
    with _opened(path, mapped) as stored:
        return {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118


def read_metadata(path: Path) -> dict[str, str]:
    with _opened(path) as stored:
        return stored.metadata() or {}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> None:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_file(path) as scratch:
        try:
            save_file(on_cpu, scratch, {**(metadata or {}), "format": "pt", "format_version": str(FORMAT_VERSION)})
        except SafetensorError as error:
            raise WorkbenchError(f"{path} could not be written: {error}") from error
