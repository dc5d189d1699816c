"""Tensors that are cached on disk. A damaged file counts as absent, so that it is made again."""

from pathlib import Path

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_metadata, read_tensors
from workbench.core.storage import cache_dir


def measured_folder(model: Model) -> Path:
    """Where what was measured on these weights is kept. A workspace's own never mix with those of other work."""
    return model.own_cache or cache_dir() / "models" / model.fingerprint()


def cache_path(model: Model, name: str) -> Path:
    return measured_folder(model) / f"{name}.safetensors"


def is_cached(path: Path) -> bool:
    """safetensors checks a file's length against its header."""
    try:
        return bool(read_metadata(path))
    except (WorkbenchError, FileNotFoundError):
        return False


def read_cached(path: Path | None, mapped: bool = False) -> dict[str, Tensor]:
    """Empty if there is nothing to use."""
    return read_tensors(path, mapped) if path and is_cached(path) else {}
