"""The Python API for circuits. Each function runs a core job to its end."""

from workbench import core
from workbench.core.circuits.behavior import Behavior, Pair, behavior, read_pairs
from workbench.core.events import blocking
from workbench.core.model.sites import Unit

__all__ = ["Behavior", "Pair", "behavior", "read_pairs"]

unit = Unit.parse
examples = core.circuit_examples
checkpoints_of = core.checkpoints_of
patch = blocking(core.patch_effects)
paths = blocking(core.path_effects)
graph = blocking(core.circuit_graph)
knock_out = blocking(core.knock_out)
head_weights = blocking(core.head_weights)
differences = blocking(core.differences)
formation = blocking(core.formation)
