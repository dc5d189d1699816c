"""A run folder: a model folder that holds the best weights so far, plus all that is needed to go on."""

import json
import re
import shutil
import tomllib
from dataclasses import asdict
from pathlib import Path

import tomli_w

from workbench.core.errors import WorkbenchError
from workbench.core.model.folder import RECIPE
from workbench.core.model.tensor_files import read_tensors, write_tensors
from workbench.core.storage import FORMAT_VERSION, atomic_folder, check_version, write_text
from workbench.core.text.facts import FACTS_FILE, Fact, read_facts, write_facts
from workbench.core.text.json_tokenizer import JsonTokenizer, load_json_tokenizer
from workbench.core.text.token_store import SPLIT_FILES, Split
from workbench.core.training.recipe import Metrics, Recipe
from workbench.core.training.trainer import Trainer

_METRICS = "metrics.jsonl"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()

    def create(self, recipe: Recipe, tokenizer: JsonTokenizer, split: Split, facts: list[Fact]) -> None:
        with atomic_folder(self.path) as scratch:
            RunFolder(scratch).write_recipe(recipe)
            tokenizer.save(scratch)
            for name in SPLIT_FILES:  # its own copy: the cache may be cleared, and the corpus may change
                shutil.copyfile(split.folder / name, scratch / name)
            if facts:
                write_facts(scratch / FACTS_FILE, facts)

    def write_recipe(self, recipe: Recipe) -> None:
        write_text(self.path / RECIPE, tomli_w.dumps({"format_version": FORMAT_VERSION, **asdict(recipe)}))

    def recipe(self) -> Recipe:
        path = self.path / RECIPE
        if not path.is_file():
            raise WorkbenchError(f"{self.path} is not a run folder: it has no {RECIPE}.")
        try:
            stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            check_version(stored, path)
            return Recipe(**{name: value for name, value in stored.items() if name != "format_version"})
        except (ValueError, TypeError) as error:
            raise WorkbenchError(f"{path} is damaged: {error}.") from error

    def tokenizer(self) -> JsonTokenizer:
        return load_json_tokenizer(self.path / "tokenizer.json", self.path.name)

    def split(self) -> Split:
        return Split.open(self.path)

    def facts(self) -> list[Fact]:
        return read_facts(self.path / FACTS_FILE) if (self.path / FACTS_FILE).is_file() else []

    def append_metrics(self, metrics: Metrics) -> None:
        with (self.path / _METRICS).open("a", encoding="utf-8") as lines:
            lines.write(_metrics_line(metrics))

    def rewind_metrics(self, step: int) -> list[Metrics]:
        """Drop the lines after a checkpoint's step, which are about to be made again."""
        path, kept = self.path / _METRICS, []
        for line in path.read_bytes().splitlines()[:step] if path.is_file() else []:
            try:
                kept.append(Metrics(**json.loads(line)))
            except ValueError:  # cut short by a power failure
                break
        write_text(path, "".join(map(_metrics_line, kept)))
        return kept

    def _checkpoints(self) -> dict[int, Path]:
        matches = ((re.fullmatch(r"step-(\d+)", p.stem), p) for p in self.path.glob("checkpoints/*.safetensors"))
        return {int(match[1]): path for match, path in matches if match}

    def save_checkpoint(self, trainer: Trainer) -> None:
        """Weights and optimizer in one file. The one before goes only when this one is whole."""
        state = trainer.state()
        if not all(tensor.isfinite().all() for tensor in state.values()):
            return
        write_tensors(self.path / "checkpoints" / f"step-{trainer.steps_done:06d}.safetensors", state)
        for step, path in self._checkpoints().items():
            if step < trainer.steps_done:
                path.unlink()

    def restore_checkpoint(self, trainer: Trainer) -> None:
        if not (checkpoints := self._checkpoints()):
            return
        step = max(checkpoints)
        stored = read_tensors(checkpoints[step])
        for name, tensor in trainer.state().items():
            if name not in stored or stored[name].shape != tensor.shape:
                raise WorkbenchError(f"{checkpoints[step]} does not match {RECIPE}: see {name}.")
            tensor.copy_(stored[name])
        trainer.steps_done = step


def _metrics_line(metrics: Metrics) -> str:
    return json.dumps({name: value for name, value in asdict(metrics).items() if value is not None}) + "\n"
