"""What holds for a run of either kind, pretraining or tuning."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.model.devices import choose_device, device_for
from workbench.core.model.model import Model
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Controls, Recipe, Trained, TrainOptions
from workbench.core.training.run_folder import RunFolder
from workbench.core.training.runs import AnyCorpus, check_resumable, create_run, pretrain, pretrained_checkpoint
from workbench.core.training.trainer import uses_bf16
from workbench.core.tuning.runs import resume_tuning, tuned_checkpoint


def train(
    corpus: AnyCorpus | None,
    out: str | Path,
    options: TrainOptions,
    *,
    resume: bool = False,
    recipe: Recipe | str | Path | None = None,
    base: Model | None = None,
    controls: Controls | None = None,
    shard: bool = False,
    device: str = "auto",
    dtype: str = "auto",
) -> Job[Trained]:
    """Train on a corpus or `facts`. Yields the Plan, then Metrics for each step and, if asked, Snapshots.

    A `recipe` is followed in place of `options`. Cancelling saves a checkpoint, from which `resume` goes on
    as if nothing had happened.
    """
    run, ranks = RunFolder(out), Ranks((yield from device_for(device)), shard)
    bf16, seconds = uses_bf16(dtype, ranks.device), None
    if ranks.is_main and not resume:
        seconds = yield from create_run(run, corpus, options, recipe, base, ranks.device, bf16)
    ranks.wait()
    recipe = run.recipe()
    if recipe.features:
        raise WorkbenchError(f"{run.path} trains a dictionary. Go on with `train-features --resume`.")
    if resume:
        check_resumable(recipe, corpus, options)
    if recipe.tuning:
        tuned = yield from resume_tuning(out, options.learning_rate, options.steps, controls, device, dtype)
        return Trained(tuned.model, run.path, tuned.steps, tuned.val_loss, recipe.model.context, None, tuned.kept_step)
    changes = options if resume else TrainOptions()
    return (yield from pretrain(run, ranks, bf16, controls or Controls(), seconds, changes))


def open_checkpoint(folder: str | Path, step: int, device: str = "auto") -> Model:
    run = RunFolder(folder)
    return (tuned_checkpoint if run.recipe().tuning else pretrained_checkpoint)(run, step, choose_device(device))


def checkpoints_of(model: Model) -> dict[int, Callable[[], Model]]:
    """For each checkpoint of the model's run, a function that opens it."""
    steps = RunFolder(model.run_folder).checkpoints() if model.run_folder else []
    return {step: partial(open_checkpoint, str(model.run_folder), step, str(model.network.device)) for step in steps}
