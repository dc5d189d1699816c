"""Data sets on the Hugging Face hub, named as hf:OWNER/NAME:SPLIT or hf:OWNER/NAME:SUBSET:SPLIT."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, drain
from workbench.core.hub import TIMEOUT_SECONDS, download, hub_errors, in_background
from workbench.core.storage import cache_dir, read_json_object, write_json
from workbench.core.text.files import suffix_of
from workbench.core.text.record_files import RECORD_READERS

MAX_BYTES = 10**10
_PREFIX = "hf:"
_CONVERTED = "refs/convert/parquet"  # where the hub keeps its own copy, as SUBSET/SPLIT/0000.parquet
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?![a-z])")
_METADATA = ("dataset_infos.json", "dataset_info.json", "dataset_dict.json", "state.json")

Splits = dict[tuple[str, str], list[str]]  # the files of each subset and split


def is_on_hub(source: str | Path) -> bool:
    return str(source).startswith(_PREFIX)


def located(source: str | Path) -> Path:
    return Path(source) if is_on_hub(source) else Path(source).expanduser().resolve()


def spelled(source: Path) -> str:
    """As the user wrote it: on Windows, a Path turns a hub name's slash around."""
    return source.as_posix() if is_on_hub(source) else str(source)


def files_of(source: str | Path) -> list[Path]:
    """The file itself, or a data set's files, which are downloaded if need be."""
    if is_on_hub(source):
        return drain(_downloaded(Path(source).as_posix()))
    Path(source).stat()  # a missing file is an error
    return [Path(source)]


def fetch(*sources: str | Path | None) -> Job[None]:
    """Download those that are on the hub, so that reading them need not wait."""
    for source in sources:
        if source and is_on_hub(source):
            yield from _downloaded(Path(source).as_posix())


def once_fetched[T](work: Callable[[], Job[T] | T], *sources: str | Path | None) -> Job[T]:
    yield from fetch(*sources)
    outcome = work()
    return (yield from outcome) if isinstance(outcome, Generator) else outcome


def _list_path(source: str) -> Path:
    return cache_dir() / "datasets" / f"{hashlib.sha256(source.encode()).hexdigest()[:32]}.json"


def _at_hand(source: str) -> list[Path]:
    with suppress(WorkbenchError, OSError, KeyError):
        if all(map(Path.is_file, paths := list(map(Path, read_json_object(_list_path(source))["files"])))):
            return paths
    return []


def is_at_hand(source: str) -> bool:
    """Whether a data set can be read without the network."""
    return bool(_at_hand(source))


def _downloaded(source: str) -> Job[list[Path]]:
    if paths := _at_hand(source):
        return paths
    name, *wanted = source.removeprefix(_PREFIX).split(":")
    about, splits = yield from in_background(f"Looking up {name}", lambda _: _look_up(name))
    files, sizes = _chosen(name, splits, wanted), {each.rfilename: each.size or 0 for each in about.siblings}
    if (size := sum(map(sizes.__getitem__, files))) > MAX_BYTES:
        raise WorkbenchError(f"{source} has {size / 1e9:,.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f} GB.")
    paths = []
    for file in files:
        if (path := (yield from download(name, file, repo_type="dataset", revision=about.sha))) is None:
            raise WorkbenchError(f"The hub lists {file} in {name}, but does not have it.")
        paths.append(path)
    write_json(_list_path(source), {"files": list(map(str, paths))})
    return paths


def _look_up(name: str) -> tuple[Any, Splits]:
    """A data set that is a script, which is never run, is taken from the hub's Parquet copy."""
    from huggingface_hub import HfApi

    for revision in (None, _CONVERTED):
        with suppress(FileNotFoundError), hub_errors(name):
            about = HfApi().dataset_info(name, revision=revision, files_metadata=True, timeout=TIMEOUT_SECONDS)
            listed = sorted(each.rfilename for each in about.siblings or ())
            files = [x for x in listed if suffix_of(Path(x)) in RECORD_READERS and not x.endswith(_METADATA)]
            configs = (about.card_data and about.card_data.get("configs")) or ()
            if files and (configs or not any(each.endswith(".py") for each in listed)):
                return about, _as_declared(configs, files) or _as_named(files)
    raise WorkbenchError(f"The hub has no data set {name} in Parquet, JSON or CSV. Check the name.")


def _as_declared(configs: Any, files: list[str]) -> Splits:
    """By the data set's card, where `data_files` is a pattern, a list of them, or a list of splits and patterns."""

    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    splits: Splits = defaultdict(list)
    for config in configs:
        for entry in listed(config.get("data_files", [])):
            split, patterns = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
            matching = [each for each in files if any(fnmatchcase(each, x) for x in listed(patterns))]
            splits[str(config.get("config_name", "default")), str(split)] += matching
    return {key: found for key, found in splits.items() if found}


def _as_named(files: list[str]) -> Splits:
    """By the files' paths, such as SUBSET/test-00000.parquet or SUBSET/test/0000.parquet."""
    splits: Splits = defaultdict(list)
    for file in files:
        path = PurePosixPath(file)
        in_name, in_folder = _SPLIT.search(path.stem.lower()), _SPLIT.search(path.parent.name.lower())
        split = in_name[0] if in_name else path.parent.name if in_folder else "train"
        subset = (path.parent if in_name or not in_folder else path.parent.parent).name
        splits["default" if subset in ("", "data") else subset, split].append(file)
    return splits


def _chosen(name: str, splits: Splits, wanted: list[str]) -> list[str]:
    matching = [key for key in splits if list(key[2 - len(wanted) :]) == wanted]
    if len(matching) > 1 and ("default", *wanted) in splits:
        matching = [("default", *wanted)]  # type: ignore[list-item]
    if len(matching) != 1:
        subsets, names = (", ".join(dict.fromkeys(each)) for each in zip(*splits, strict=True))
        raise WorkbenchError(
            f"{name} has the splits {names[:200]}, in the subsets {subsets[:400]}. "
            f"Name one, as in {_PREFIX}{name}:{':'.join((matching or list(splits))[0])}."
        )
    return splits[matching[0]]
