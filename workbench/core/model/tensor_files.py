"""safetensors files, with errors that name the file."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.storage import FORMAT_VERSION, atomic_file, check_version


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors are mapped, not read: untouched pages cost nothing."""
    try:
        with safe_open(path, "pt") as stored:
            if "format_version" in (metadata := stored.metadata() or {}):
                check_version(metadata, path)
            return {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise WorkbenchError(f"{path} is damaged ({error}). Delete it and get it again.") from error


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_file(path) as scratch:
        try:
            save_file(on_cpu, scratch, {"format": "pt", "format_version": str(FORMAT_VERSION)})
        except SafetensorError as error:
            raise WorkbenchError(f"{path} could not be written: {error}") from error
