"""Opening and saving model folders: config.json, model.safetensors and tokenizer.json."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.hub import Source
from workbench.core.model.config import ModelConfig
from workbench.core.model.devices import choose_dtype, device_for
from workbench.core.model.families import Family
from workbench.core.model.hub_config import read_hub_config, write_hub_config
from workbench.core.model.hub_weights import in_hub_terms, read_weights, write_weights
from workbench.core.model.model import Model
from workbench.core.model.networks import TASK_HEAD, network_with
from workbench.core.model.notes import NOTES, read_notes, write_notes
from workbench.core.model.tensor_files import read_tensors, write_tensors
from workbench.core.storage import (
    CONFIG,
    FORMAT_VERSION,
    RECIPE,
    atomic_folder,
    check_version,
    read_json_object,
    require_unused,
    write_json,
)
from workbench.core.text.json_tokenizer import load_json_tokenizer

WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_OWN_TYPE = "lm-workbench"


def open_model(name: str | Path, device: str = "auto", dtype: str = "auto") -> Job[Model]:
    """Open a hub name, a model folder or a run folder. What cannot run is refused before its weights come."""
    source = Source(name)
    config_path = yield from source.require(CONFIG)
    stored_config = read_json_object(config_path)
    family, config = _read_config(stored_config, config_path)
    where = yield from device_for(device)
    precision = choose_dtype(dtype, where, config.parameters)

    if not source.at_hand(WEIGHTS) and not source.at_hand(_SHARD_INDEX):
        for optional in ("tokenizer_config.json", "chat_template.jinja", "generation_config.json"):
            yield from source.find(optional)
    tokenizer_path = yield from source.require("tokenizer.json")
    stored: dict[str, Tensor] = {}
    for path in (yield from _weight_files(source)):
        stored |= read_tensors(path, mapped=family is not None)  # a run replaces its weights as it improves
    tokenizer = load_json_tokenizer(tokenizer_path, source.short_name)
    if tokenizer.vocab_size > config.vocab_size:
        raise WorkbenchError(
            f"tokenizer.json has {tokenizer.vocab_size:,} tokens, but the model only {config.vocab_size:,}."
        )

    weights = {}
    for key, tensor in read_weights(stored, family, config):
        weights[key] = tensor.to(where, precision)
        yield Progress(f"Opening {source.short_name}", len(weights), len(stored))
    generation = source.at_hand("generation_config.json")
    return Model(
        name=source.short_name,
        source=source.name,
        network=network_with(config, weights),
        tokenizer=tokenizer,
        end_ids=_end_ids(config, stored_config, read_json_object(generation) if generation else {}),
        run_folder=source.folder if source.folder and source.at_hand(RECIPE) else None,
        step=step if family is None and type(step := stored_config.get("step")) is int else None,
    )


def _read_config(stored: dict[str, Any], path: Path) -> tuple[Family | None, ModelConfig]:
    try:
        if stored.get("model_type") != _OWN_TYPE:
            return read_hub_config(stored)
        check_version(stored, path)
        return None, ModelConfig.from_dict(stored["design"])
    except (KeyError, TypeError, ValueError) as error:
        raise WorkbenchError(f"{path} is damaged: {error}.") from error


def _weight_files(source: Source) -> Job[list[Path]]:
    if not source.at_hand(_SHARD_INDEX) and (whole := (yield from source.find(WEIGHTS))):
        return [whole]
    index = yield from source.find(_SHARD_INDEX)
    if index is None:
        raise WorkbenchError(
            f"{source.name} has no {WEIGHTS}. Pickled weights (.bin, .pt) can run code and are never read."
        )
    weight_map = read_json_object(index).get("weight_map")
    if not isinstance(weight_map, dict) or any(Path(str(n)).name != n for n in weight_map.values()):
        raise WorkbenchError(f"{index} is damaged: its weight_map should name files beside it.")
    paths = []
    for shard in sorted(set(weight_map.values())):
        paths.append((yield from source.require(shard)))
    return paths


def _end_ids(config: ModelConfig, *settings: dict[str, Any]) -> tuple[int, ...]:
    stated = [each.get("eos_token_id") for each in settings]
    ids = [one for each in stated for one in (each if isinstance(each, list) else [each])]
    return tuple(dict.fromkeys(one for one in ids if isinstance(one, int) and 0 <= one < config.vocab_size))


def save_model(model: Model, folder: Path) -> None:
    """Write a model in our own layout, which holds every design. The config goes last: it marks a model."""
    model.tokenizer.save(folder)
    write_tensors(folder / WEIGHTS, model.merged_weights())
    stored = {"model_type": _OWN_TYPE, "format_version": FORMAT_VERSION, "eos_token_id": model.end_ids}
    write_json(folder / CONFIG, {**stored, "step": model.step, "design": asdict(model.network.config)})


def require_hub_design(model: Model) -> None:
    if model.network.config.prefix:
        raise WorkbenchError("transformers has no place for a tuned prefix. Export this model as ONNX.")
    write_hub_config(in_hub_terms(replace(model.network.config, outputs=None), {})[0])


def export_transformers(model: Model, folder: str | Path) -> Job[Path]:
    """Write a new folder that stock transformers loads, with the edits folded into the weights."""
    folder = Path(folder)
    require_unused(folder)
    yield Progress(f"Exporting {model.name}")
    require_hub_design(model)
    config, weights = in_hub_terms(replace(model.network.config, outputs=None), model.merged_weights())
    head = {name: weights.pop(name) for name in list(weights) if name.startswith(TASK_HEAD)}
    family, stored = write_hub_config(config)
    stored["dtype"] = str(weights["token_table"].dtype).removeprefix("torch.")
    stored["eos_token_id"] = list(model.end_ids) if len(model.end_ids) > 1 else next(iter(model.end_ids), None)
    stored["bos_token_id"] = next(iter(model.tokenizer.start_ids or model.end_ids), None)
    with atomic_folder(folder) as scratch:
        write_tensors(scratch / WEIGHTS, write_weights(weights, family, config))
        if head:
            write_tensors(scratch / "task_head.safetensors", head)
        model.tokenizer.save(scratch)
        write_json(scratch / CONFIG, stored)
        if notes := read_notes(model):
            write_notes(scratch / NOTES, notes)
    return folder.resolve()
