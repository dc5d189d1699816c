"""The models, corpora and figures that a lesson names: opening them, and adding them to its folder."""

import hashlib
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice, Progress, relabel
from workbench.core.hub import Source, hub_name
from workbench.core.lessons.figures import KeptFigure
from workbench.core.lessons.lesson import Lesson
from workbench.core.storage import CONFIG, MODEL, RECIPE, data_dir, scratch_beside
from workbench.core.text.corpus import Corpus
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.training.recipe import TrainOptions
from workbench.core.training.run_folder import RunFolder
from workbench.core.workspace import SUFFIX, Extras, View, open_workspace, read_workspace, save_workspace

if TYPE_CHECKING:
    from workbench.core.model.model import Model


def _fact_run() -> Path:
    return (data_dir() / "runs" / "facts").resolve()


def source_of(name: str) -> str:
    """The `source` that the model of this name has once it is open."""
    return str(_fact_run()) if name == FACT_WORLD else hub_name(name)


def download_needed(lesson: Lesson, name: str) -> Job[str | None]:
    """The hub name of a model that would first have to be downloaded. The user decides that, and not the lesson."""
    if name.endswith(SUFFIX):
        _, about, folder = yield from read_workspace(lesson.asset(name))
        if (folder / MODEL / CONFIG).is_file():
            return None
        name = str(about.get("source"))
    elif name == FACT_WORLD:
        return None
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or Source(name).folder:
        raise WorkbenchError(f"A lesson opens no folder of yours, and {name[:80]} is not a name on the hub.")
    weights = "model.safetensors", "model.safetensors.index.json"
    return None if any(map(Source(name).at_hand, weights)) else hub_name(name)


def lesson_model(lesson: Lesson, name: str, device: str = "auto", dtype: str = "auto") -> Job["Model"]:
    """It is downloaded if need be. The fact world's model is trained the first time."""
    yield from download_needed(lesson, name)
    if name.endswith(SUFFIX):
        if model := (yield from open_workspace(lesson.asset(name), device, dtype))[1]:
            return model
        raise WorkbenchError(f"{name} holds no model.")
    if name == FACT_WORLD:
        yield from _train_fact_model(device)
    return (yield from core.open_model(source_of(name), device, dtype))


def _train_fact_model(device: str) -> Job[None]:
    run = RunFolder(_fact_run())
    begun = (run.path / RECIPE).is_file()
    if not (begun and run.recipe().last_step in run.checkpoints()):
        job = core.train(FACT_WORLD, run.path, TrainOptions(), resume=begun, device=device)
        yield Progress(label := "Training the lesson's model, once")
        yield from relabel(job, label)


def add_model(lesson: Lesson, model: "Model") -> Job[str]:
    """A model that no hub name opens as it is goes into the lesson's folder, without the user's notes."""
    local = Path(model.source).is_absolute()
    if not (local or model.edits or model.interventions or model.dictionaries):
        return model.source
    with scratch_beside(lesson.path) as scratch:
        path = yield from save_workspace(scratch / "model", View(), model, Extras(model=local, notes=False))
        return _adopt(lesson, path, "model", SUFFIX)


def add_corpus(lesson: Lesson, corpus: Corpus | str) -> Job[str | None]:
    if isinstance(corpus, str):
        return corpus
    path = corpus.sources[0].path
    if corpus != Corpus.of(path) or not path.is_file():
        yield Notice("The view leaves the corpus to the student: a lesson carries only a single file, read as it is.")
        return None
    yield Notice(f"{path.name} is now one of the lesson's files.")
    with scratch_beside(lesson.path) as scratch:
        suffix = re.sub(r"[^\w.]", "", "".join(path.suffixes[-2:]))
        return _adopt(lesson, shutil.copyfile(path, scratch / "corpus"), "corpus", suffix)


def add_figure(lesson: Lesson, figure: KeptFigure) -> str:
    with scratch_beside(lesson.path) as scratch:
        (scratch / "figure").write_bytes(figure.png)
        return _adopt(lesson, scratch / "figure", "figure", ".png")


def _adopt(lesson: Lesson, path: Path, stem: str, suffix: str) -> str:
    """A file is named by its content, so that none replaces another."""
    with path.open("rb") as file:
        name = f"{stem}-{hashlib.file_digest(file, 'sha256').hexdigest()[:10]}{suffix}"
    path.replace(lesson.folder / name)
    return name
