"""A LoRA run's adapter, in the form that peft loads."""

import json
from dataclasses import replace
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.model.hub_config import write_hub_config
from workbench.core.model.hub_weights import in_hub_terms, write_weights
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_tensors, write_tensors
from workbench.core.storage import atomic_folder, write_json
from workbench.core.training.history import read_history
from workbench.core.training.run_folder import EXAMPLES, RunFolder
from workbench.core.tuning.parts import LORA_SCALE


def export_peft(model: Model, folder: str | Path) -> Job[Path]:
    """Of the checkpoint that the run opens as."""
    history = read_history(model.run_folder) if model.run_folder else None
    tuning = (history and history.recipe.tuning) or {}
    if not history or tuning.get("part") != "lora" or history.recipe.model.outputs:
        raise WorkbenchError(f"{model.name} is not a run that was tuned with LoRA and no task head.")
    if model.updates or json.loads((history.folder / EXAMPLES).read_bytes())["base_edited"]:
        raise WorkbenchError("An adapter cannot hold edits. Export the whole model for transformers.")
    if model.in_training or not history.kept_step:
        raise WorkbenchError("Open the run itself, once a checkpoint of it is better than its base.")
    yield Progress(f"Exporting {model.name}")
    stored, tensors = read_tensors(RunFolder(history.folder).checkpoint(history.kept_step)), {}
    for name in [each.removesuffix(".lora_A") for each in stored if each.startswith("blocks.") and each.endswith("_A")]:
        # Every change of layout acts on a matrix's rows, so it acts on B alone.
        config, ups = in_hub_terms(history.recipe.model, {f"{name}.weight": stored[f"{name}.lora_B"]})
        family, _ = write_hub_config(replace(config, outputs=None))
        for theirs, up in write_weights(ups, family, config).items():
            module = f"base_model.model.{theirs.removesuffix('.weight')}"
            tensors[f"{module}.lora_A.weight"] = stored[f"{name}.lora_A"].clone()
            tensors[f"{module}.lora_B.weight"] = (up.T if family.layout == "transposed" else up).clone()
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": history.recipe.base,
        "r": tuning["rank"],
        "lora_alpha": round(LORA_SCALE * tuning["rank"]),
        "target_modules": sorted({name.split(".")[-3] for name in tensors}),
        "fan_in_fan_out": family.layout == "transposed",
    }
    with atomic_folder(Path(folder)) as scratch:
        write_tensors(scratch / "adapter_model.safetensors", tensors)
        write_json(scratch / "adapter_config.json", settings)
        model.tokenizer.save(scratch)
    return Path(folder).resolve()
