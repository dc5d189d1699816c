"""The Python API for runs, beside `workbench.train`."""

from workbench import core
from workbench.core.events import blocking
from workbench.core.training.design import Design
from workbench.core.training.experiment_results import read_experiment
from workbench.core.training.history import read_history
from workbench.core.training.recipe import Controls, TrainOptions

__all__ = [
    "Controls",
    "Design",
    "TrainOptions",
    "accuracy_by_length",
    "attempts",
    "baselines",
    "branch",
    "experiment",
    "open_checkpoint",
    "plan",
    "read_experiment",
    "read_history",
    "scaling_law",
    "spectrum",
]

plan = blocking(core.plan_run)
experiment = blocking(core.run_experiment)
scaling_law = blocking(core.scaling_law)
baselines = core.run_baselines
attempts = blocking(core.task_attempts)
accuracy_by_length = blocking(core.accuracy_by_length)
spectrum = core.embedding_spectrum
branch = core.branch
open_checkpoint = core.open_checkpoint
