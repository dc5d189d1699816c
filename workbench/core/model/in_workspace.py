"""A model's state as a workspace stores it."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.hub import Source
from workbench.core.model.folder import WEIGHTS, open_model
from workbench.core.model.interventions import Intervention, Unit
from workbench.core.model.model import Model
from workbench.core.model.notes import NOTES, read_notes, save_note, write_notes
from workbench.core.model.patches import apply_patch, save_patch


def describe_for_workspace(model: Model, patch: Path) -> dict[str, Any]:
    if model.edits:
        save_patch(model, patch)
    return {
        "name": model.name,
        "source": model.source,
        "fingerprint": model.fingerprint(),
        "precision": model.precision,
        "interventions": list(map(asdict, model.interventions)),
        "notes": read_notes(model),
    }


def restore_from_workspace(about: dict[str, Any], packed: Path, patch: Path, device: str, dtype: str) -> Job[Model]:
    """The original weights where they are at hand, and else the packed copy."""
    model, precision = None, about["precision"] if dtype == "auto" else dtype
    if not packed.is_dir():
        model = yield from open_model(about["source"], device, precision)
    else:
        with suppress(WorkbenchError):
            if Source(about["source"]).at_hand(WEIGHTS):
                original = yield from open_model(about["source"], device, precision)
                model = original if original.fingerprint() == about["fingerprint"] else None
    copied = model is None
    if model is None:
        if not (packed / NOTES).is_file():
            write_notes(packed / NOTES, {})
        model = replace((yield from open_model(packed, device, precision)), name=str(about["name"]))
    own = read_notes(model)
    for name, note in about["notes"].items():  # beside the user's own, never in their place
        if note not in own.get(name, ""):
            save_note(model, Unit.parse(name), " / ".join(filter(None, [own.get(name), note])))
    model = apply_patch(model, patch, any_weights=copied) if patch.is_file() else model
    changes = [
        Intervention(Unit(**x["unit"]), x["level"], x["held"] and tuple(x["held"])) for x in about["interventions"]
    ]
    return model.with_interventions(changes)
