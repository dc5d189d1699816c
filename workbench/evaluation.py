"""The Python API for measuring a model."""

from workbench import core
from workbench.core.evaluation.options import TextOptions
from workbench.core.evaluation.results import flipped
from workbench.core.evaluation.tasks import TaskOptions, read_task
from workbench.core.events import blocking

__all__ = ["TaskOptions", "TextOptions", "flipped", "read_task"]

text_score = blocking(core.text_score)
compress = blocking(core.compress)
decompress = blocking(core.decompress)
run_task = blocking(core.run_task)
shots_curve = blocking(core.shots_curve)
checkpoint_curve = blocking(core.checkpoint_curve)
checkpoints_of = core.checkpoints_of
baselines = blocking(core.classification_baselines)
