"""A run's weights move on as it trains. Those that saved edits were made on stay in its folder."""

import os
from dataclasses import replace
from pathlib import Path

from workbench.core.model.memo import Memo
from workbench.core.model.model import Model
from workbench.core.model.networks import network_with
from workbench.core.model.tensor_files import read_metadata, read_tensors, write_tensors
from workbench.core.storage import require_inside


def _path(folder: Path, fingerprint: str) -> Path:
    return folder / "kept" / f"{fingerprint}.safetensors"


def keep_weights(model: Model) -> None:
    """A folder that cannot be written to cannot be trained on either."""
    folder = model.run_folder
    if folder and os.access(folder, os.W_OK) and not (path := _path(folder, model.fingerprint())).is_file():
        require_inside(path, folder)
        write_tensors(path, model.network.state_dict(), {"step": "" if model.step is None else str(model.step)})


def with_kept_weights(model: Model, fingerprint: str) -> Model | None:
    """The model itself if it has this fingerprint, or else its run as it stood then, if that was kept."""
    if model.fingerprint() == fingerprint:
        return model
    folder = model.run_folder
    if not (folder and fingerprint.isalnum() and (path := _path(folder, fingerprint)).is_file()):
        return None
    weights = {name: each.to(model.network.device) for name, each in read_tensors(path).items()}
    step = int(stored) if (stored := read_metadata(path).get("step", "")).isdecimal() else None
    then = replace(
        model.base,
        name=f"{folder.name}, {'as it was' if step is None else f'step {step}'}",
        network=network_with(model.network.config, weights),
        step=step,
        in_training=True,
        own_cache=None,
        memo=Memo(),
    )
    return then if then.fingerprint() == fingerprint else None
