"""Tokenizers of the user's own, as entries of a drop-down list whose data is their path."""

from collections.abc import Iterable
from pathlib import Path

from PySide6.QtWidgets import QComboBox

_FILE = "tokenizer.json"


def offer_file(box: QComboBox, path: Path, name: str = "") -> None:
    """A state names it by its entry, so an earlier entry of that name is numbered."""
    if box.findData(str(path)) >= 0:
        return
    name = name or (path.parent if path.name == _FILE else path).name
    if (earlier := box.findText(name)) >= 0:
        numbered = next(text for n in range(2, box.count() + 2) if box.findText(text := f"{name} ({n})") < 0)
        if _path_at(box, earlier):
            box.setItemText(earlier, numbered)
        else:  # a built-in entry keeps its name
            name = numbered
    box.addItem(name, str(path))


def _path_at(box: QComboBox, place: int) -> Path | None:
    path = Path(box.itemData(place) or "")
    return path if path.is_absolute() else None


def files_to_pack(box: QComboBox, places: Iterable[int]) -> dict[str, Path]:
    paths = {box.itemText(n): _tokenizer_only(path) for n in places if (path := _path_at(box, n))}
    return {name: path for name, path in paths.items() if path.exists()}


def _tokenizer_only(path: Path) -> Path:
    """A folder may hold other things too, such as a model."""
    holds_more = path.is_dir() and not all(x.is_file() and x.name.startswith("tokenizer") for x in path.iterdir())
    return path / _FILE if holds_more else path


def unpacked_files(stored: object) -> dict[str, Path]:
    """Only a workspace's own copies are Paths. A string could name any file here."""
    if not (isinstance(stored, dict) and all(isinstance(each, Path) for each in stored.values())):
        raise ValueError("a tokenizer's file did not come with the workspace")
    return stored
