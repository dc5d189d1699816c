"""The Python API for runs, beside `workbench.train`."""

from workbench import core
from workbench.core.events import blocking
from workbench.core.training.design import Design
from workbench.core.training.history import read_history
from workbench.core.training.recipe import Controls, TrainOptions

__all__ = [
    "Controls",
    "Design",
    "TrainOptions",
    "baselines",
    "branch",
    "open_checkpoint",
    "plan",
    "read_history",
    "scaling_law",
]

plan = blocking(core.plan_run)
scaling_law = blocking(core.scaling_law)
baselines = core.run_baselines
branch = core.branch
open_checkpoint = core.open_checkpoint
