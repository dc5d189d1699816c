"""The Python API around tuning. A run is started by `workbench.tune`, and resumed by `workbench.train`."""

from workbench import core
from workbench.core.events import blocking
from workbench.core.tuning.options import TuneOptions, costs
from workbench.core.tuning.rankings import rankings_path, save_ranking

__all__ = ["TuneOptions", "costs", "rankings_path", "save_ranking"]

preview = blocking(core.preview)
judge = core.judge
