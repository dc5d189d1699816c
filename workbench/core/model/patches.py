"""A model's edits as one small safetensors file, which fits only the weights that they were made on."""

import json
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.model.edits import Edit, Statement, Update
from workbench.core.model.kept_weights import keep_weights, with_kept_weights
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_metadata, read_tensors, write_tensors

_PARTS = ("keys", "values", "guarded")


def save_patch(model: Model, path: str | Path) -> Path:
    """For a run, the weights that the edits were made on are kept in its folder."""
    if not model.edits:
        raise WorkbenchError(f"{model.name} has no edits to save.")
    keep_weights(model)
    write_patch(model, Path(path))
    return Path(path).resolve()


def write_patch(model: Model, path: Path) -> None:
    tensors = {
        f"{place}.{update.layer}.{part}": tensor.clone()
        for place, edit in enumerate(model.edits)
        for update in edit.updates
        for part in _PARTS
        if (tensor := getattr(update, part)) is not None
    }
    listed = [
        {"label": each.label, "variant": each.variant, "on": each.on, "layers": each.layers, "facts": each.statements}
        for each in model.edits
    ]
    about = {"base": model.source, "fingerprint": model.fingerprint(), "edits": json.dumps(listed)}
    write_tensors(path, tensors, about)


def apply_patch(model: Model, path: str | Path, any_weights: bool = False) -> Model:
    """The model with the patch's edits after its own. Those that it has already are not added twice.

    An unedited run that has trained on since goes back to the weights that the patch was made on.
    """
    about, tensors = read_metadata(Path(path)), read_tensors(Path(path))
    if not {"base", "fingerprint", "edits"} <= about.keys():
        raise WorkbenchError(f"{path} is not a patch of edits.")
    fitting = model if any_weights else with_kept_weights(model, about["fingerprint"])
    if fitting is None or (fitting is not model and model.edits):
        remedy = "Open that model." if fitting is None else "Open the run again, and load the patch first."
        raise WorkbenchError(
            f"{path} was made on {about['base']}, and {model.name} has other weights or another precision. {remedy}"
        )
    model = fitting

    def update(place: int, layer: int) -> Update:
        found = {part: tensors.pop(f"{place}.{layer}.{part}", None) for part in _PARTS}
        made = Update(layer, **{part: model.tensor(x).float().clone() for part, x in found.items() if x is not None})
        config, rank = model.network.config, len(made.keys)
        if type(layer) is not int or not 0 <= layer < config.layers:
            raise ValueError(f"it edits layer {layer}, and the model has {config.layers}")
        guarded = made.keys if made.guarded is None else made.guarded
        shapes = made.keys.shape, made.values.shape, guarded.shape[1:]
        if shapes != ((rank, config.mlp_width), (rank, config.width), (config.mlp_width,)):
            raise ValueError("its factors have the wrong shape")
        if not all(each.isfinite().all() for each in (made.keys, made.values, guarded)):
            raise ValueError("its factors hold values that are not finite numbers")
        return made

    try:
        edits = [
            Edit(
                tuple(update(place, layer) for layer in each["layers"]),
                str(each["label"]),
                str(each["variant"]),
                tuple(Statement(*map(str, fact)) for fact in each["facts"]),
                bool(each["on"]),
            )
            for place, each in enumerate(json.loads(about["edits"]))
        ]
        if tensors:
            raise ValueError(f"{min(tensors)} belongs to none of its edits")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise WorkbenchError(f"{path} is damaged: {error}.") from error
    present = {edit.digest for edit in model.edits}
    return model.with_edits([*model.edits, *(edit for edit in edits if edit.digest not in present)])
