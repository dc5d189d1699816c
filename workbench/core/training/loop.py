"""The one training loop."""

import math
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Protocol

from torch import Tensor

from workbench.core.errors import WorkbenchError, explain, is_out_of_memory
from workbench.core.events import Fallback, Job, Notice, Progress, Waiting, relabel
from workbench.core.model.folder import WEIGHTS, open_model, save_model
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_tensors, write_tensors
from workbench.core.model.transformer import Transformer
from workbench.core.text.json_tokenizer import JsonTokenizer, load_json_tokenizer
from workbench.core.training.ranks import Ranks, whole
from workbench.core.training.recipe import Controls, Metrics, Plan, Recipe, Snapshot
from workbench.core.training.run_folder import RunFolder

MOST_STEPS_BETWEEN = 500
_SNAPSHOT_SECONDS, _SNAPSHOT_STEPS = 4.0, 10  # both must pass, so that looking stays cheap beside training
_TASK_SNAPSHOT_SECONDS = 1.0  # such a run is over in seconds


def model_of(
    run: RunFolder, recipe: Recipe, network: Transformer, step: int, tokenizer: JsonTokenizer | None = None
) -> Model:
    tokenizer = tokenizer or load_json_tokenizer(run.path / "tokenizer.json", run.path.name)
    usual_ends = tokenizer.end_ids if recipe.documents > 1 or recipe.base else ()
    return Model(
        name=f"{run.path.name}, step {step}",
        source=str(run.path),
        network=network,
        tokenizer=tokenizer,
        end_ids=usual_ends if recipe.end_ids is None else tuple(recipe.end_ids),
        run_folder=run.path,
        step=step,
        in_training=True,
    )


Scores = dict[str, float] | None


class Learner(Protocol):
    """Weights, their data and their objective: all that differs between kinds of run."""

    recipe: Recipe
    steps_done: int
    ranks: Ranks
    checkpoints: int  # how many a run has, at least
    mid_update: bool  # a step failed after it had begun to change the state, which is then of no step
    fallback: str | None  # something to tell the user, once

    def state(self) -> dict[str, Tensor]: ...

    def restore(self, state: dict[str, Tensor], steps_done: int) -> None: ...

    def step(self) -> tuple[float, float, Scores]:
        """One update. Returns the batch's loss, the gradient's norm, and any other figures."""

    def validate(self, model: Model) -> Job[tuple[float, Scores]]: ...

    def probe(self, model: Model, metrics: Metrics, controls: Controls) -> Job[Metrics]: ...


class Keeper(Protocol):
    """What a run makes: a model, or a model with a dictionary."""

    def current(self) -> Model: ...

    def save(self, model: Model) -> None: ...


class NetworkLearner(Learner, Protocol):
    def snapshot(self) -> Transformer: ...


class ModelKeeper:
    def __init__(self, run: RunFolder, trainer: NetworkLearner) -> None:
        self._run, self._trainer = run, trainer
        self._tokenizer = load_json_tokenizer(run.path / "tokenizer.json", run.path.name)

    def current(self) -> Model:
        trainer = self._trainer
        return model_of(self._run, trainer.recipe, trainer.snapshot(), trainer.steps_done, self._tokenizer)

    def save(self, model: Model) -> None:
        save_model(model, self._run.path)


class Loop:
    def __init__(self, run: RunFolder, trainer: Learner, controls: Controls, keeper: Keeper) -> None:
        self._run, self._trainer, self._controls = run, trainer, controls
        self._snapshot, self._save = keeper.current, keeper.save
        self._writes = trainer.ranks.is_main
        self._best, self._began = math.inf, 0.0
        recipe = trainer.recipe  # a task's held-out loss may rise for long before it falls
        self._keeps_last = (recipe.tuning or {}).get("keep") == "last" or bool(recipe.features or recipe.task)
        self._unwritten: Metrics | None = None

    def run(self, plan: Plan, learning_rate: float | None, steps: int | None) -> Job[None]:
        """Go on from the last checkpoint, with this peak rate and length if they are given."""
        trainer, controls = self._trainer, self._controls
        with self._run.writing() if self._writes else nullcontext():
            yield from self._restore()
            self._change(learning_rate, steps)
            yield replace(plan, recipe=trainer.recipe)
            snapshot_at = 0.0, 0
            try:
                while trainer.steps_done < trainer.recipe.last_step:
                    yield from self._obey()
                    yield from self._step()
                    yield Progress("Training", trainer.steps_done, trainer.recipe.last_step)
                    if (
                        controls.snapshots
                        and time.perf_counter() > snapshot_at[0]
                        and trainer.steps_done > snapshot_at[1]
                    ):
                        pause = _TASK_SNAPSHOT_SECONDS if trainer.recipe.task else _SNAPSHOT_SECONDS
                        snapshot_at = time.perf_counter() + pause, trainer.steps_done + _SNAPSHOT_STEPS
                        yield Snapshot(self._snapshot())
            except GeneratorExit:
                if trainer.ranks.count == 1:  # ranks would not all stop at the same step
                    self._save_on_the_way_out()
                raise
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                remedy = explain(error)
            else:
                return
            self._save_what_is_left(str(remedy))  # out here, where the failed step's tensors are no longer held

    def _save_what_is_left(self, remedy: str) -> None:
        if self._trainer.ranks.count == 1 and not self._trainer.mid_update:
            with suppress(RuntimeError, MemoryError):
                self._save_on_the_way_out()
        saved = self._run.checkpoints()
        raise WorkbenchError(f"{remedy} The run can be resumed from step {saved[-1] if saved else 0:,}.")

    def _restore(self) -> Job[None]:
        run, trainer = self._run, self._trainer
        if steps := run.checkpoints():
            stored = read_tensors(run.checkpoint_path(steps[-1]))
            if {name: each.shape for name, each in stored.items()} != {
                name: each.shape for name, each in trainer.state().items()
            }:
                raise WorkbenchError(f"The checkpoints in {run.path} do not match its recipe.")
            trainer.restore(stored, steps[-1])
        history = run.metrics()[0][: trainer.steps_done]  # later lines are about to be made again
        has_model = (run.path / WEIGHTS).is_file()
        trainer.ranks.wait()
        if self._writes:
            run.write_metrics(history)
        if has_model and (trainer.recipe.base or any(each.val_loss is not None for each in history)):
            # The history cannot say how good it is: it may be the run's start, or worse than a branch's parent.
            kept = yield from open_model(run.path, str(trainer.ranks.device), "fp32")
            self._best, _ = yield from relabel(trainer.validate(kept), None)
        elif not has_model and (trainer.steps_done or trainer.recipe.base):  # a branch's start is the one to beat
            yield from self._validate(self._snapshot())
        self._began = time.perf_counter() - (history[-1].seconds if history else 0)

    def _change(self, learning_rate: float | None, steps: int | None) -> None:
        trainer = self._trainer
        if (changed := trainer.recipe.changed(trainer.steps_done, learning_rate, steps)) is not trainer.recipe:
            trainer.recipe = changed
            if self._writes:
                self._run.write_recipe(changed)

    def _obey(self) -> Job[None]:
        controls, trainer = self._controls, self._trainer
        if controls.paused:
            paused_at = time.perf_counter()
            yield Snapshot(self._snapshot())
            while controls.paused:
                yield Waiting("Paused")
            self._began += time.perf_counter() - paused_at
        steps = controls.steps
        if steps and steps <= trainer.steps_done:
            yield Notice(f"The run is already past step {steps:,}, so its length stays as it was.")
            steps = controls.steps = None
        self._change(controls.learning_rate, steps)

    def _step(self) -> Job[None]:
        trainer = self._trainer
        rate, steps = trainer.recipe.rate(trainer.steps_done), trainer.recipe.at(trainer.steps_done).steps
        loss, norm, scores = trainer.step()
        seconds = round(time.perf_counter() - self._began, 5)
        metrics = Metrics(trainer.steps_done, self._finite(loss), rate, self._finite(norm), seconds, scores=scores)
        at_checkpoint = (steps - trainer.steps_done) % min(
            MOST_STEPS_BETWEEN, math.ceil(steps / trainer.checkpoints)
        ) == 0
        if at_checkpoint:
            self._unwritten = metrics
            loss, scores = yield from self._validate(model := self._snapshot())
            metrics = self._unwritten = replace(metrics, val_loss=self._finite(loss), val_scores=scores)
            metrics = yield from trainer.probe(model, metrics, self._controls)
        self._record(metrics)
        if at_checkpoint:
            self._save_checkpoint()
        yield metrics
        if trainer.fallback:
            told, trainer.fallback = trainer.fallback, None
            yield Fallback(told)

    def _record(self, metrics: Metrics) -> None:
        self._unwritten = None
        if self._writes:
            self._run.append_metrics(metrics)

    def _save_on_the_way_out(self) -> None:
        if self._unwritten:
            self._record(self._unwritten)
        if self._trainer.steps_done:
            self._save_checkpoint()
            if self._best == math.inf:  # so that the folder opens
                self._save(self._snapshot())

    def _save_checkpoint(self) -> None:
        """Weights and optimizer in one file. Others are thinned only once it is whole."""
        state = {name: whole(tensor).cpu() for name, tensor in self._trainer.state().items()}
        if self._writes and all(tensor.isfinite().all() for tensor in state.values()):
            write_tensors(self._run.checkpoint_path(self._trainer.steps_done), state)
            self._run.thin_checkpoints(self._trainer.recipe.checkpoint_mb)

    def _validate(self, model: Model) -> Job[tuple[float, Scores]]:
        """Estimate the validation loss. The best weights so far become the folder's model, or the last."""
        loss, scores = yield from relabel(self._trainer.validate(model), None)
        if loss < self._best or (self._keeps_last and math.isfinite(loss)):
            self._best = loss
            if self._writes:
                self._save(model)
        return loss, scores

    def _finite(self, value: float) -> float:
        if not math.isfinite(value):
            kept = "The best checkpoint before that is kept. " if self._best < math.inf else ""
            raise WorkbenchError(
                f"The loss or its gradient became {value} at step {self._trainer.steps_done}, so the run stopped. "
                f"{kept}Try a lower learning rate."
            )
        return value
