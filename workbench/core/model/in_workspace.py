"""A model's state as a workspace stores it."""

from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.hub import Source
from workbench.core.model.dictionary import Dictionary
from workbench.core.model.folder import WEIGHTS, open_model
from workbench.core.model.interventions import Intervention
from workbench.core.model.kept_weights import keep_weights, with_kept_weights
from workbench.core.model.model import Model
from workbench.core.model.notes import NOTES, checked_notes, read_notes, write_notes
from workbench.core.model.patches import apply_patch, write_patch
from workbench.core.model.places import looked_up, stand_in
from workbench.core.model.quality import Quality
from workbench.core.model.sites import Unit
from workbench.core.model.tensor_files import read_tensors, write_tensors
from workbench.core.storage import CONFIG, EDITS, FEATURES, INTERVENTIONS, MEASURED, MODEL

_STORED = ("site", "operation", "amount", "index", "positions", "name")


def describe_for_workspace(model: Model, staged: Path, packed: bool, notes: bool) -> dict[str, Any]:
    source = stand_in(model.source) if packed else model.source
    if model.edits:
        write_patch(replace(model, source=source), staged / EDITS)
    if values := {str(n): x.value.clone() for n, x in enumerate(model.interventions) if x.value is not None}:
        write_tensors(staged / INTERVENTIONS, values)
    for each in model.dictionaries:
        write_tensors(staged / FEATURES / f"{each.layer}.safetensors", each.tensors)
    if not packed:
        keep_weights(model)
    return {
        "name": model.name,
        "source": source,
        "fingerprint": model.fingerprint(),
        "precision": model.precision,
        "interventions": [{name: getattr(each, name) for name in _STORED} for each in model.interventions],
        "dictionaries": list(map(_described, model.dictionaries)),
        "notes": read_notes(model) if notes else {},
        "notes_apart": model.own_notes is not None,
    }


def _described(dictionary: Dictionary) -> dict[str, Any]:
    """All but its tensors, and its source, which would mean nothing on another machine."""
    named = {each.name: getattr(dictionary, each.name) for each in fields(dictionary) if each.name != "source"}
    plain = {name: value for name, value in named.items() if isinstance(value, str | int)}
    return plain | {"quality": dictionary.quality and asdict(dictionary.quality)}


def _dictionary(stored: dict[str, Any], folder: Path) -> Dictionary:
    tensors = read_tensors(folder / FEATURES / f"{int(stored['writes'].split('.')[1])}.safetensors")
    quality, context = stored["quality"] and Quality(**stored["quality"]), int(stored["context"])
    parts: dict[str, Any] = stored | tensors | {"quality": quality, "context": context, "source": ""}
    return Dictionary(**parts)


def _original(about: dict[str, Any], device: str) -> Job[Model]:
    model = yield from open_model(about["source"], device, about["precision"])
    if (found := with_kept_weights(model, about["fingerprint"])) is None:
        raise WorkbenchError(
            f"The workspace was made on other weights than {about['source']} has here, and does not hold its own. "
            "Ask for one that was saved with the model's weights."
        )
    return found


def restore_from_workspace(about: dict[str, Any], folder: Path, device: str, dtype: str, own: bool) -> Job[Model]:
    """The original weights where they are at hand, and else the packed copy. Nothing is written outside `folder`.

    With `own`, it is the user's autosave, whose notes are still where they were.
    """
    packed, model = folder / MODEL, None
    if not (packed / CONFIG).is_file():
        model = yield from _original(about, device)
    else:
        about = about | {"source": looked_up(about["source"])}
        with suppress(WorkbenchError, OSError):
            if Source(about["source"]).at_hand(WEIGHTS):
                model = yield from _original(about, device)
    copied = model is None
    if model is None:
        model = replace((yield from open_model(packed, device, about["precision"])), name=str(about["name"]))
    edits = apply_patch(model, folder / EDITS, any_weights=copied).edits if (folder / EDITS).is_file() else ()
    if dtype not in ("auto", model.precision) and not model.in_training:
        model = replace((yield from open_model(model.source, device, dtype)), name=model.name)

    if copied or not own or about.get("notes_apart"):
        notes = (packed if packed.is_dir() else folder) / NOTES
        if not notes.is_file():
            write_notes(notes, checked_notes(about["notes"], "its notes"))
        model = replace(model, own_notes=notes)
    if copied or (folder / MEASURED).is_dir():  # which nothing vouches for
        same_precision = model.precision == about["precision"]
        model = replace(model, own_cache=folder / (MEASURED if same_precision else f"{MEASURED}-{model.precision}"))
    for each in about.get("dictionaries", ()):
        model = model.with_dictionary(_dictionary(each, folder))
    values = read_tensors(folder / INTERVENTIONS) if (folder / INTERVENTIONS).is_file() else {}
    changes = [_intervention(each, values.get(str(n))) for n, each in enumerate(about["interventions"])]
    return model.with_edits(edits).with_interventions(changes)


def _intervention(stored: dict[str, Any], value: Tensor | None) -> Intervention:
    if "unit" in stored:  # as the first release wrote it
        unit, held = Unit(**stored["unit"]), stored["held"]
        return Intervention(
            unit.site, "set" if held else "scale", stored["level"], held and torch.tensor(held), unit.index
        )
    positions, name = stored["positions"] and tuple(stored["positions"]), str(stored.get("name", ""))
    return Intervention(stored["site"], stored["operation"], stored["amount"], value, stored["index"], positions, name)
