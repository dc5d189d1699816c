"""A whole session in one zip file, which can be handed to someone else."""

import hashlib
import json
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice, Progress
from workbench.core.storage import (
    FORMAT_VERSION,
    MEASURED,
    MODEL,
    atomic_file,
    atomic_folder,
    cache_dir,
    check_version,
    data_dir,
    scratch_beside,
    write_json,
)
from workbench.core.training.run_folder import RECORD, RunFolder

if TYPE_CHECKING:
    from workbench.core.model.model import Model

SUFFIX = ".workbench"
RESULTS = "results"  # the key of a panel's state under which it keeps what it has computed
LESSON_FILE = r"(?:\w[\w .,()+-]*/){0,4}\w[\w .,()+-]*"  # the names that a lesson's files may have
_ABOUT, _VOCABULARIES, _LESSON = "workspace.json", "vocabularies", "lesson"
_PANEL_FILE, _PACKED = re.compile(r"files/\d+(/\w[\w.-]*){1,2}"), "$file"
_MEMBER = re.compile(
    r"(model|measured|features|vocabularies)/\w[\w.-]*|workspace\.json|(edits|interventions)\.safetensors"
    f"|{_LESSON}/{LESSON_FILE}|{_PANEL_FILE.pattern}"
)
_BLOCK, _QUICK_TO_PACK = 2**24, 30_000_000
# Workspaces are stored uncompressed, and even zipped again their weights hardly shrink.
_SPARE_BYTES, _MOST_GROWTH, _MOST_ABOUT_BYTES = 2**25, 10, 2**24
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    AttributeError,
    IndexError,
)


@dataclass(frozen=True, kw_only=True)
class View:
    """What the window shows."""

    prompt: str = ""
    special: bool = False  # whether the prompt's <|endoftext|> and the like are special tokens
    answer: str = ""
    selection: dict[str, Any] = field(default_factory=dict)
    panels: list[str] = field(default_factory=list)
    states: dict[str, Any] = field(default_factory=dict)  # what each panel keeps, by its title; a Path in it is packed
    figures: list[dict[str, Any]] = field(default_factory=list)  # the pictures on the screen, for a report
    lesson: dict[str, Path] = field(default_factory=dict)  # the open lesson's files, by their names in it


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What is packed, so that the other machine needs no network and no waiting."""

    model: bool = False
    vocabularies: bool = False
    measurements: bool = False  # key statistics and the trigger index
    notes: bool = True
    portable: bool = True  # if not, a run's own folder is relied on as far as it can be


def _with_files_packed(value: Any, files: dict[str, Path]) -> Any:
    """Each Path gives way to the name that its file or folder gets in `files`."""
    if isinstance(value, dict):
        return {key: _with_files_packed(each, files) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_files_packed(each, files) for each in value]
    if not isinstance(value, Path):
        return value
    name = f"files/{len(files)}/" + re.sub(r"^\W|[^\w.-]", "_", value.name)
    files |= {f"{name}/{each.name}": each for each in value.glob("[!.]*")} if value.is_dir() else {name: value}
    return {_PACKED: name}


def _unpacked_file(stored: dict[str, Any], folder: Path) -> Any:
    if _PACKED in stored and not _PANEL_FILE.fullmatch(stored[_PACKED]):
        raise ValueError("it names a file outside itself")
    return folder / stored[_PACKED] if _PACKED in stored else stored


def save_workspace(path: str | Path, view: View, model: "Model | None", extras: Extras) -> Job[Path]:
    """Weights that no name opens again as they are, such as a run's, are always packed."""
    files = {f"{_LESSON}/{name}": each for name, each in view.lesson.items()}
    shown = _with_files_packed({name: value for name, value in vars(view).items() if name != "lesson"}, files)
    about: dict[str, Any] = {"format_version": FORMAT_VERSION, "view": shown}
    with scratch_beside(Path(path)) as staged, atomic_file(Path(path)) as scratch:
        if model:
            may_change = model.run_folder and (extras.portable or model.network.config.parameters < _QUICK_TO_PACK)
            unpacked_here = Path(model.source).is_relative_to(data_dir()) and extras.portable
            packed = bool(extras.model or model.in_training or may_change or unpacked_here)
            about["model"] = core.describe_for_workspace(model, staged, packed, extras.notes)
            if packed:
                yield Progress("Packing the model")
                core.save_model(model.base, staged / MODEL)
            if model.run_folder and extras.portable:
                files |= {f"{MODEL}/{each}": model.run_folder / each for each in RECORD}
                RunFolder(model.run_folder).share_recipe(staged / MODEL)
            if extras.measurements:
                files |= {f"{MEASURED}/{each.name}": each for each in core.measured_folder(model).glob("[!.]*")}
        if extras.vocabularies:
            files |= {f"{_VOCABULARIES}/{each.name}": each for each in cache_dir().glob("vocabularies/*.tiktoken")}
        write_json(staged / _ABOUT, about)
        if (staged / _ABOUT).stat().st_size > _MOST_ABOUT_BYTES:
            raise WorkbenchError("The panels hold more than a workspace can. Clear their longest texts or results.")
        files |= {each.relative_to(staged).as_posix(): each for each in sorted(staged.rglob("*"))}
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
        size = sum(each.file_size for each in members)
        if (
            size > _SPARE_BYTES + _MOST_GROWTH * path.stat().st_size
            or archive.getinfo(_ABOUT).file_size > _MOST_ABOUT_BYTES
        ):
            raise WorkbenchError(f"{path} unpacks to {size / 1e6:,.0f} MB, far more than a workspace of its size can.")
        if others := [each for each in archive.namelist() if not (_MEMBER.fullmatch(each) or each.endswith("/"))]:
            yield Notice(f"Not part of a workspace, and left unopened: {', '.join(others)[:200]}.")
        digest = hashlib.sha256(repr([(each.filename, each.CRC, each.file_size) for each in members]).encode())
        folder = data_dir() / "workspaces" / digest.hexdigest()[:16]
        if (folder / _ABOUT).is_file():
            return folder
        with atomic_folder(folder, shared=True) as scratch:
            if size > shutil.disk_usage(scratch).free:
                raise WorkbenchError(f"{path} unpacks to {size / 1e9:.1f} GB, more than the disk has free.")
            for done, member in enumerate(members):
                yield Progress("Unpacking the workspace", done, len(members))
                try:
                    archive.extract(member, scratch)
                except RuntimeError as error:  # a password, or a method such as Windows' Deflate64
                    raise WorkbenchError(f"{path} cannot be unpacked: {error}. Zip it again, plainly.") from error
    return folder


def _adopt_vocabularies(folder: Path) -> Job[None]:
    """Only those that are, to the byte, what OpenAI publishes: all later work shares them."""
    from workbench.core.text.tiktoken_tokenizer import is_published, vocabulary_path

    for each in folder.glob("*.tiktoken"):
        if not is_published(each.stem, data := each.read_bytes()):
            yield Notice(f"The workspace's {each.name} is not the published vocabulary, so it is not used.")
        elif not vocabulary_path(each.stem).exists():
            with atomic_file(vocabulary_path(each.stem)) as scratch:
                scratch.write_bytes(data)


@contextmanager
def _naming_damage(path: str | Path) -> Iterator[None]:
    try:
        yield
    except RecursionError as error:
        raise WorkbenchError(f"{path} is damaged: its {_ABOUT} is nested too deeply.") from error
    except _DAMAGE as error:
        raise WorkbenchError(f"{path} is damaged, or is not a workspace ({error}).") from error


def read_workspace(path: str | Path) -> Job[tuple[View, dict[str, Any], Path]]:
    """Its view, what it says of its model, and the folder that it is unpacked in. No model is opened."""
    with _naming_damage(path):
        folder = yield from _unpack(Path(path))
        about = json.loads((folder / _ABOUT).read_bytes(), object_hook=lambda each: _unpacked_file(each, folder))
        check_version(about, Path(path))
        lesson = {x.relative_to(folder / _LESSON).as_posix(): x for x in (folder / _LESSON).rglob("*") if x.is_file()}
        view = replace(View(**about["view"]), lesson=lesson)
        kinds = [type(each) for each in (*vars(view).values(), *view.panels)]
        if kinds != [str, bool, str, dict, list, dict, list, dict, *[str] * len(view.panels)]:
            raise TypeError("its view has the wrong types")
        return view, dict(about.get("model", {})), folder


def open_workspace(
    path: str | Path, device: str = "auto", dtype: str = "auto", own: bool = False
) -> Job[tuple[View, "Model | None"]]:
    """`own` is for the user's autosave, whose notes are theirs already."""
    view, about_model, folder = yield from read_workspace(path)
    with _naming_damage(path):
        model = (
            (yield from core.restore_from_workspace(about_model, folder, device, dtype, own)) if about_model else None
        )
    yield from _adopt_vocabularies(folder / _VOCABULARIES)
    return view, model
