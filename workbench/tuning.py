"""The Python API around tuning. A run is started by `workbench.tune`, and resumed by `workbench.train`."""

from workbench import core
from workbench.core.events import blocking
from workbench.core.tuning.judgements import FeedbackOptions
from workbench.core.tuning.options import TuneOptions, costs
from workbench.core.tuning.rankings import rankings_path, read_rankings, save_ranking
from workbench.core.tuning.stages import AssistantOptions, read_report

__all__ = [
    "AssistantOptions",
    "FeedbackOptions",
    "TuneOptions",
    "costs",
    "rankings_path",
    "read_rankings",
    "read_report",
    "save_ranking",
]

assistant = blocking(core.assistant)
preview = blocking(core.preview)
judge = core.judge
feedback = blocking(core.ai_feedback)
