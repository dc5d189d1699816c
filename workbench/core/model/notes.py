"""The user's notes on neurons and features, kept with the model."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from workbench.core.errors import WorkbenchError
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit
from workbench.core.storage import FORMAT_VERSION, check_version, data_dir, read_json_object, write_json

NOTES = "notes.json"


def _path(model: Model) -> Path:
    """In a run's folder, or a folder that came with notes. Other folders and the hub's cache are not ours to change."""
    if model.own_notes:
        return model.own_notes
    beside = Path(model.source) / NOTES
    if model.run_folder or (beside.is_absolute() and beside.is_file()):
        return beside
    return data_dir() / "notes" / f"{hashlib.sha256(model.source.encode()).hexdigest()[:16]}.json"


def read_notes(model: Model) -> dict[str, str]:
    if not (path := _path(model)).is_file():
        return {}
    stored = read_json_object(path)
    check_version(stored, path)
    return checked_notes(stored.get("notes", {}), str(path))


def checked_notes(notes: Any, where: str) -> dict[str, str]:
    if not (isinstance(notes, dict) and all(isinstance(each, str) for each in notes.values())):
        raise WorkbenchError(f"In {where}, each neuron's note should be a text.")
    return notes


def write_notes(path: Path, notes: dict[str, str]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, "notes": notes})


def _name(model: Model, unit: Unit) -> str:
    """A feature's name holds its dictionary's, as another dictionary has other features under the same numbers."""
    return f"{unit}@{model.dictionary(unit.layer).digest}" if unit.kind == "feature" else str(unit)


def notes_of(model: Model) -> dict[Unit, str]:
    """On the units that the model has now."""
    notes = {}
    for name, note in read_notes(model).items():
        with suppress(WorkbenchError):
            model.check(unit := Unit.parse(name.partition("@")[0]))
            if _name(model, unit) == name:
                notes[unit] = note
    return dict(sorted(notes.items(), key=lambda each: (each[0].layer, each[0].kind, each[0].index)))


def _change(model: Model, changed: dict[str, str]) -> None:
    path = _path(model)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):  # another window may be adding its own
        write_notes(path, {name: note for name, note in (read_notes(model) | changed).items() if note})


def save_note(model: Model, unit: Unit, text: str) -> None:
    """An empty text removes the note."""
    model.check(unit)
    _change(model, {_name(model, unit): text})


def import_notes(model: Model) -> int:
    """Copy a workspace's notes to the user's own on the same model, beside any that are there. Returns how many."""
    if model.own_notes is None or model.own_notes.parent == Path(model.source):
        raise WorkbenchError("Only a workspace on a model that you have yourself holds notes to import.")
    plain = replace(model, own_notes=None)
    own = read_notes(plain)
    new = {name: note for name, note in read_notes(model).items() if note not in own.get(name, "")}
    if new:
        _change(plain, {name: " / ".join(filter(None, [own.get(name), note])) for name, note in new.items()})
    return len(new)
