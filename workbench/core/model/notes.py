"""The user's notes on neurons, kept with the model."""

import hashlib
from pathlib import Path

from filelock import FileLock

from workbench.core.model.interventions import Unit
from workbench.core.model.model import Model
from workbench.core.storage import FORMAT_VERSION, check_version, data_dir, read_json_object, write_json

NOTES = "notes.json"


def _path(model: Model) -> Path:
    """In a run's folder, or a folder that came with notes. Other folders and the hub's cache are not ours to change."""
    beside = Path(model.source) / NOTES
    if model.run_folder or (beside.is_absolute() and beside.is_file()):
        return beside
    return data_dir() / "notes" / f"{hashlib.sha256(model.source.encode()).hexdigest()[:16]}.json"


def read_notes(model: Model) -> dict[str, str]:
    if not (path := _path(model)).is_file():
        return {}
    stored = read_json_object(path)
    check_version(stored, path)
    return dict(stored.get("notes", {}))


def write_notes(path: Path, notes: dict[str, str]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, "notes": notes})


def save_note(model: Model, unit: Unit, text: str) -> None:
    """An empty text removes the note."""
    unit.check(model.network.config)
    path = _path(model)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):  # another window may be adding its own
        write_notes(path, {name: note for name, note in (read_notes(model) | {str(unit): text}).items() if note})
