"""The one training loop."""

import math
import time
from dataclasses import asdict, replace
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.loss import mean_loss
from workbench.core.evaluation.recall import check_answers
from workbench.core.events import Job, Progress, drain, relabel
from workbench.core.model.devices import choose_device
from workbench.core.model.folder import RECIPE, open_model, save_model
from workbench.core.model.model import Model
from workbench.core.storage import require_unused
from workbench.core.text.corpus import Corpus
from workbench.core.training.planning import corpus_name, plan, prepare
from workbench.core.training.recipe import Metrics, Recipe, Snapshot, Started, Trained, TrainOptions
from workbench.core.training.run_folder import RunFolder
from workbench.core.training.trainer import Trainer, rate_scale, uses_bf16

_VALIDATIONS, _MOST_STEPS_BETWEEN = 8, 250
_VALIDATION_BATCHES = 8
_SNAPSHOT_SECONDS = 1.5


def train(
    corpus: Corpus | str | Path,
    out: str | Path,
    options: TrainOptions,
    *,
    resume: bool = False,
    device: str = "auto",
    dtype: str = "auto",
    snapshots: bool = False,
) -> Job[Trained]:
    """Train on a file, a folder or `facts`. Yields Started, Metrics for each step and, if asked, Snapshots.

    Cancelling saves a checkpoint, from which `resume` goes on as if nothing had happened.
    """
    run, where = RunFolder(Path(out)), choose_device(device)
    bf16 = uses_bf16(dtype, where)
    if resume:
        recipe = _resumed_recipe(run, corpus_name(corpus), options)
        trainer = Trainer(recipe, run.split().train, where, bf16)
        run.restore_checkpoint(trainer)
        if trainer.steps_done > recipe.steps:
            raise WorkbenchError(f"The run is at step {trainer.steps_done}, past the {recipe.steps} asked for.")
        run.write_recipe(recipe)
    else:
        if (run.path / RECIPE).exists():
            raise WorkbenchError(f"{run.path} already holds a run. Resume it, or choose another folder.")
        require_unused(run.path)
        material = yield from prepare(corpus, options)
        recipe = yield from plan(material, options, where, bf16)
        trainer = Trainer(recipe, material.split.train, where, bf16)
        run.create(recipe, material.tokenizer, material.split, material.facts)
    history = run.rewind_metrics(trainer.steps_done)
    yield Started(recipe, f"{where} · {'bf16' if bf16 else 'fp32'}", history)
    yield from _Loop(run, trainer, history).run(snapshots)

    best = yield from open_model(run.path, device, "fp32")
    val_loss = yield from relabel(mean_loss(best, run.split().validation), "Validating")
    questions = [(p, fact.answer) for fact in run.facts() for p in (fact.prompt, *fact.paraphrases)]
    fits = [q for q in questions if len(best.encode(" ".join(q))) <= recipe.context]
    answers = yield from check_answers(best, fits)
    recall = sum(answer.is_top for answer in answers) / len(questions) if questions else None
    return Trained(best, run.path, recipe.steps, val_loss, recipe.context, recall)


def _resumed_recipe(run: RunFolder, corpus: str, options: TrainOptions) -> Recipe:
    """The stored recipe, with more steps if they are asked for. Any other change is refused."""
    recipe = run.recipe()
    if recipe.corpus != corpus and Path(recipe.corpus).name != Path(corpus).name:  # it may have moved
        raise WorkbenchError(f"This run trains on {recipe.corpus}, not {corpus}.")
    for name, value in asdict(options).items():
        if name != "steps" and value is not None and value != getattr(recipe, name, value):
            raise WorkbenchError(f"This run's {name} is {getattr(recipe, name)}, and a resume cannot change it.")
    return replace(recipe, steps=options.steps or recipe.steps)


class _Loop:
    def __init__(self, run: RunFolder, trainer: Trainer, history: list[Metrics]) -> None:
        self._run, self._trainer = run, trainer
        self._tokenizer, self._validation = run.tokenizer(), run.split().validation
        self._best = min((m.val_loss for m in history if m.val_loss is not None), default=math.inf)
        self._began = time.perf_counter() - (history[-1].seconds if history else 0)

    def run(self, snapshots: bool) -> Job[None]:
        trainer, steps = self._trainer, self._trainer.recipe.steps
        interval = min(_MOST_STEPS_BETWEEN, math.ceil(steps / _VALIDATIONS))
        next_snapshot = 0.0
        try:
            while trainer.steps_done < steps:
                yield self._step(validate=(steps - trainer.steps_done - 1) % interval == 0)
                yield Progress("Training", trainer.steps_done, steps)
                if snapshots and time.perf_counter() > next_snapshot:
                    next_snapshot = time.perf_counter() + _SNAPSHOT_SECONDS
                    yield Snapshot(self._snapshot())
        except GeneratorExit:
            self._validate()
            self._run.save_checkpoint(trainer)
            raise

    def _step(self, validate: bool) -> Metrics:
        """No yield in here: a step, its line of metrics and its checkpoint stay together."""
        trainer = self._trainer
        scale = rate_scale(trainer.steps_done, trainer.recipe.steps)
        loss = self._finite(trainer.step())
        val_loss = self._finite(self._validate()) if validate else None
        seconds = round(time.perf_counter() - self._began, 3)
        metrics = Metrics(trainer.steps_done, loss, scale, seconds, val_loss)
        self._run.append_metrics(metrics)
        if validate:
            self._run.save_checkpoint(trainer)
        return metrics

    def _validate(self) -> float:
        """Estimate the validation loss. The best weights so far become the folder's model."""
        model = self._snapshot()
        sample = max(4096, _VALIDATION_BATCHES * self._trainer.recipe.step_tokens)
        loss = drain(mean_loss(model, self._validation, at_most=sample))
        if loss < self._best:
            self._best = loss
            save_model(model, self._run.path)
        return loss

    def _snapshot(self) -> Model:
        return Model(
            name=f"{self._run.path.name}, step {self._trainer.steps_done}",
            source=str(self._run.path),
            network=self._trainer.snapshot(),
            tokenizer=self._tokenizer,
            end_ids=self._tokenizer.end_ids if self._trainer.recipe.documents > 1 else (),
            run_folder=self._run.path,
            in_training=True,
        )

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            kept = "The best checkpoint before that is kept. " if self._best < math.inf else ""
            raise WorkbenchError(
                f"The loss became {loss} at step {self._trainer.steps_done}, so the run stopped. "
                f"{kept}Try a lower learning rate."
            )
        return loss
