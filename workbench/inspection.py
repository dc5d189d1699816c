"""The Python API for looking inside a model. Each function runs the core job of its name to its end."""

from workbench import core
from workbench.core.events import blocking
from workbench.core.inspection.text_sets import read_text_sets
from workbench.core.model.interventions import Intervention
from workbench.core.model.sites import Unit
from workbench.core.text.prompts import Input

__all__ = ["Input", "Intervention", "read_text_sets"]

unit = Unit.parse
activation = core.activation
save_note = core.save_note
attention = blocking(core.attention)
head_scores = blocking(core.head_scores)
memories = blocking(core.memories)
promoters = blocking(core.promoters)
index_triggers = blocking(core.index_triggers)
neuron_page = blocking(core.neuron_page)
findings = blocking(core.findings)
lens = blocking(core.lens)
token_surprise = blocking(core.token_surprise)
contributions = blocking(core.contributions)
intervene = blocking(core.intervene)
shifts = blocking(core.shifts)
walk_through = blocking(core.walk_through)
learning_steps = blocking(core.learning_steps)
search = blocking(core.search_units)
similar = blocking(core.similar_units)
causes = blocking(core.trigger_causes)
notes = core.notes_of
directions = blocking(core.find_directions)
open_direction = core.open_direction
shade = blocking(core.shade)
steer = core.steer
steering_cost = blocking(core.steering_cost)
