"""A whole session in one zip file, which can be handed to someone else."""

import hashlib
import json
import re
import shutil
import zipfile
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.storage import (
    FORMAT_VERSION,
    atomic_file,
    atomic_folder,
    cache_dir,
    check_version,
    data_dir,
    write_json,
)
from workbench.core.training.run_folder import RECORD

if TYPE_CHECKING:
    from workbench.core.model.model import Model

SUFFIX = ".workbench"
_ABOUT, _EDITS = "workspace.json", "edits.safetensors"
_MEMBER = re.compile(r"(model|measured|vocabularies)/\w[\w.-]*|workspace\.json|edits\.safetensors")
_BLOCK, _QUICK_TO_PACK = 2**24, 30_000_000


@dataclass(frozen=True, kw_only=True)
class View:
    """What the window shows."""

    prompt: str = ""
    answer: str = ""
    selection: dict[str, Any] = field(default_factory=dict)
    panels: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What is packed, so that the other machine needs no network and no waiting."""

    model: bool = False
    vocabularies: bool = False
    measurements: bool = False  # key statistics and the trigger index
    portable: bool = True  # if not, a run's own folder is relied on as far as it can be


def save_workspace(path: str | Path, view: View, model: "Model | None", extras: Extras) -> Job[Path]:
    """Weights that no name opens again as they are, such as a run's, are always packed."""
    about: dict[str, Any] = {"format_version": FORMAT_VERSION, "view": asdict(view)}
    with TemporaryDirectory() as name, atomic_file(Path(path)) as scratch:
        staged = Path(name)
        files: dict[str, Path] = {}
        if model:
            about["model"] = core.describe_for_workspace(model, staged / _EDITS)
            may_change = model.run_folder and (extras.portable or model.network.config.parameters < _QUICK_TO_PACK)
            if extras.model or model.in_training or may_change:
                yield Progress("Packing the model")
                core.save_model(model.base, staged / "model")
            if model.run_folder and extras.portable:
                files |= {f"model/{each}": model.run_folder / each for each in RECORD}
            if extras.measurements:
                files |= {f"measured/{x.name}": x for x in (cache_dir() / "models" / model.fingerprint()).glob("[!.]*")}
        if extras.vocabularies:
            files |= {f"vocabularies/{each.name}": each for each in cache_dir().glob("vocabularies/*.tiktoken")}
        write_json(staged / _ABOUT, about)
        files |= {each.relative_to(staged).as_posix(): each for each in staged.rglob("*")}
        with zipfile.ZipFile(scratch, "w") as archive:
            for done, (member, source) in enumerate(files.items()):
                if source.is_file():
                    with source.open("rb") as read, archive.open(member, "w", force_zip64=True) as written:
                        while block := read.read(_BLOCK):
                            written.write(block)
                            yield Progress("Saving the workspace", done, len(files))
    return Path(path).resolve()


def _unpack(path: Path) -> Job[Path]:
    """Into the data folder, once for each content. Only known names are taken, so none can lead outside it."""
    with zipfile.ZipFile(path) as archive:
        members = [each for each in archive.infolist() if _MEMBER.fullmatch(each.filename)]
        archive.getinfo(_ABOUT)
        digest = hashlib.sha256(repr([(each.filename, each.CRC, each.file_size) for each in members]).encode())
        folder = data_dir() / "workspaces" / digest.hexdigest()[:16]
        if (folder / _ABOUT).is_file():
            return folder
        with atomic_folder(folder, shared=True) as scratch:
            if (size := sum(each.file_size for each in members)) > shutil.disk_usage(scratch).free:
                raise WorkbenchError(f"{path} unpacks to {size / 1e9:.1f} GB, more than the disk has free.")
            for done, member in enumerate(members):
                yield Progress("Unpacking the workspace", done, len(members))
                archive.extract(member, scratch)
    return folder


def _adopt(source: Path, cache: Path) -> None:
    for each in source.glob("*"):
        if not (cache / each.name).exists():
            with atomic_file(cache / each.name) as scratch:
                shutil.copyfile(each, scratch)


def open_workspace(path: str | Path, device: str = "auto", dtype: str = "auto") -> Job[tuple[View, "Model | None"]]:
    try:
        folder = yield from _unpack(Path(path))
        about = json.loads((folder / _ABOUT).read_bytes())
        check_version(about, Path(path))
        view = View(**about["view"])
        if [type(each) for each in vars(view).values()] != [str, str, dict, list]:
            raise TypeError("its view has the wrong types")
        _adopt(folder / "vocabularies", cache_dir() / "vocabularies")
        if "model" not in about:
            return view, None
        model = yield from core.restore_from_workspace(about["model"], folder / "model", folder / _EDITS, device, dtype)
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, AttributeError) as error:
        raise WorkbenchError(f"{path} is damaged, or is not a workspace ({error}).") from error
    if (folder / "measured").is_dir():
        _adopt(folder / "measured", cache_dir() / "models" / model.fingerprint())
    return view, model
