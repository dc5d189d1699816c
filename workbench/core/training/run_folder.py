"""A run folder: a model folder that holds the best weights so far, plus all that is needed to go on. No torch here."""

import json
import re
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import tomli_w

from workbench.core.errors import WorkbenchError
from workbench.core.storage import (
    CONFIG,
    FORMAT_VERSION,
    RECIPE,
    atomic_folder,
    check_version,
    read_json_object,
    require_inside,
    write_text,
)
from workbench.core.text.fact_files import FACTS_FILE, read_facts
from workbench.core.text.facts import Fact
from workbench.core.text.task_sets import TASK_FILES
from workbench.core.text.token_store import SPLIT_FILES, Split
from workbench.core.training.recipe import Metrics, Recipe
from workbench.core.training.task_rows import SPANS

_METRICS = "metrics.jsonl"
START = "start.safetensors"  # the weights of the model that the run goes on from
EXAMPLES, BEFORE, REWARD_WEIGHTS = "examples.json", "before.json", "reward.safetensors"  # of a tuning run
_TEXTS = (*SPLIT_FILES, FACTS_FILE, EXAMPLES, *TASK_FILES, SPANS)
_MATERIAL = (*_TEXTS, "tokenizer.json", "tokenizer_config.json", START, BEFORE, REWARD_WEIGHTS)  # a branch's
RECORD = (*_TEXTS, _METRICS)  # what the panels read of a run, beside its model and recipe


def read_recipe(path: Path) -> Recipe:
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        check_version(stored, path)
        return Recipe.from_dict({name: value for name, value in stored.items() if name != "format_version"})
    except (ValueError, TypeError, KeyError) as error:
        raise WorkbenchError(f"{path} is not a valid recipe: {error}.") from error


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()

    def write_recipe(self, recipe: Recipe) -> None:
        write_text(self.path / RECIPE, tomli_w.dumps({"format_version": FORMAT_VERSION, **recipe.to_dict()}))

    def share_recipe(self, out: Path) -> None:
        """Copy it for other people, with each path cut down to its last name."""
        RunFolder(out).write_recipe(Recipe.from_dict(_without_paths(self.recipe().to_dict())))

    def recipe(self) -> Recipe:
        if not (self.path / RECIPE).is_file():
            raise WorkbenchError(f"{self.path} is not a run folder: it has no {RECIPE}.")
        return read_recipe(self.path / RECIPE)

    def split(self) -> Split:
        return Split.open(self.path)

    def facts(self) -> list[Fact]:
        return read_facts(self.path / FACTS_FILE) if (self.path / FACTS_FILE).is_file() else []

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep any other process from training this run. The lock goes with the process."""
        from filelock import FileLock, Timeout

        for name in (".lock", "checkpoints"):
            require_inside(self.path / name, self.path)
        lock = FileLock(self.path / ".lock", timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout as error:
            raise WorkbenchError(f"{self.path} is being trained by another process.") from error
        try:
            yield
        finally:
            lock.release()

    def copy_to(self, out: Path, recipe: Recipe, step: int = 0) -> None:
        """Make a new run on the same tokens, which starts from this one's checkpoint at `step`, or afresh."""
        with atomic_folder(out) as scratch:
            copy = RunFolder(scratch)
            for name in _MATERIAL:
                if (self.path / name).is_file():
                    shutil.copyfile(self.path / name, scratch / name)
            if step:
                copy.checkpoint_path(step).parent.mkdir()
                shutil.copyfile(self.checkpoint(step), copy.checkpoint_path(step))
                copy.write_metrics(self.metrics()[0][:step])
                recipe = replace(recipe, changes=tuple(each for each in recipe.changes if each.step < step))
            copy.write_recipe(recipe)

    def append_metrics(self, metrics: Metrics) -> None:
        with (self.path / _METRICS).open("ab") as lines:
            lines.write(_line(metrics).encode())

    def write_metrics(self, history: list[Metrics]) -> None:
        write_text(self.path / _METRICS, "".join(map(_line, history)))

    def metrics(self, offset: int = 0) -> tuple[list[Metrics], int]:
        """The whole lines from a byte offset on, and the offset after them."""
        history: list[Metrics] = []
        if (self.path / _METRICS).is_file():
            with (self.path / _METRICS).open("rb") as lines:
                lines.seek(offset)
                for line in lines:
                    try:
                        history.append(Metrics(**json.loads(line[: line.index(b"\n")])))
                    except (ValueError, TypeError):  # still being written, or cut short by a power failure
                        break
                    offset += len(line)
        return history, offset

    def kept_step(self) -> int | None:
        """The step whose weights the folder opens as. Folders of the first release leave that to their losses."""
        if not (self.path / CONFIG).is_file():
            return None
        if type(step := read_json_object(self.path / CONFIG).get("step")) is int:
            return step
        losses = {0: read_json_object(self.path / BEFORE)["val_loss"]} if (self.path / BEFORE).is_file() else {}
        losses |= {each.step: each.val_loss for each in self.metrics()[0] if each.val_loss is not None}
        return min(losses, key=losses.__getitem__, default=None)

    def metrics_identity(self) -> int:
        """Changes when a resume rewrites the file."""
        return (self.path / _METRICS).stat().st_ino if (self.path / _METRICS).is_file() else 0

    def checkpoint_path(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:06d}.safetensors"

    def checkpoint(self, step: int) -> Path:
        if step not in (steps := self.checkpoints()):
            raise WorkbenchError(f"{self.path.name} has no checkpoint at step {step}; it has {steps}.")
        return self.checkpoint_path(step)

    def checkpoints(self) -> list[int]:
        matches = (re.fullmatch(r"step-(\d+)\.safetensors", path.name) for path in self.path.glob("checkpoints/*"))
        return sorted(int(match[1]) for match in matches if match)

    def thin_checkpoints(self, megabytes: float) -> None:
        """Delete those whose loss leaves the smallest gaps, until the rest fit. The latest always stays."""
        steps = self.checkpoints()
        room = max(1, int(megabytes * 1e6 // self.checkpoint_path(steps[-1]).stat().st_size))
        while len(steps) > room:
            gaps = [after - before for before, after in zip([0, *steps], steps[1:], strict=False)]
            with suppress(PermissionError):  # Windows: it is being looked at, and can go next time
                self.checkpoint_path(steps.pop(gaps.index(min(gaps)))).unlink()


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items()}
    if isinstance(value, str):  # a corpus of several files joins their paths with plus signs
        return " + ".join(Path(each).name if Path(each).is_absolute() else each for each in value.split(" + "))
    return value


def _line(metrics: Metrics) -> str:
    return json.dumps({name: value for name, value in asdict(metrics).items() if value is not None}) + "\n"
