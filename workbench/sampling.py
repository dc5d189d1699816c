"""The Python API around sampling. Text is drawn by `workbench.sample` and `workbench.chat`."""

from workbench import core
from workbench.core.events import blocking
from workbench.core.sampling.options import SampleOptions
from workbench.core.sampling.tree import SampleTree

__all__ = ["SampleOptions", "SampleTree"]

sample_job = core.sample  # for use inside another job
distribution = core.distribution
compare = blocking(core.compare_samples)
chat_ids = core.chat_ids
