"""A model's edits as one small safetensors file, which fits only the weights that they were made on."""

import json
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.model.edits import Edit, Statement, Update
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_metadata, read_tensors, write_tensors

_PARTS = ("keys", "values", "guarded")


def save_patch(model: Model, path: str | Path) -> Path:
    if not model.edits:
        raise WorkbenchError(f"{model.name} has no edits to save.")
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
    write_tensors(Path(path), tensors, about)
    return Path(path).resolve()


def apply_patch(model: Model, path: str | Path, any_weights: bool = False) -> Model:
    """The model with the patch's edits after its own. Those that it has already are not added twice."""
    about, tensors = read_metadata(Path(path)), read_tensors(Path(path))
    if not {"base", "fingerprint", "edits"} <= about.keys():
        raise WorkbenchError(f"{path} is not a patch of edits.")
    if not any_weights and about["fingerprint"] != model.fingerprint():
        raise WorkbenchError(
            f"{path} was made on {about['base']}, and {model.name} has other weights or another precision. "
            "Open that model."
        )

    def update(place: int, layer: int) -> Update:
        found = {part: tensors.get(f"{place}.{layer}.{part}") for part in _PARTS}
        made = Update(layer, **{part: model.tensor(x).float().clone() for part, x in found.items() if x is not None})
        config, rank = model.network.config, len(made.keys)
        if (made.keys.shape, made.values.shape) != ((rank, config.mlp_width), (rank, config.width)):
            raise ValueError("its factors have the wrong shape")
        return made

    try:
        edits = [
            Edit(
                tuple(update(place, layer) for layer in each["layers"]),
                each["label"],
                each["variant"],
                tuple(Statement(*fact) for fact in each["facts"]),
                each["on"],
            )
            for place, each in enumerate(json.loads(about["edits"]))
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise WorkbenchError(f"{path} is damaged: {error}.") from error
    present = {edit.digest for edit in model.edits}
    return model.with_edits([*model.edits, *(edit for edit in edits if edit.digest not in present)])
