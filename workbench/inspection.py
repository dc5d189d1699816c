"""The Python API for looking inside a model. Each function runs the core job of its name to its end."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from workbench import core
from workbench.core.events import Job, drain
from workbench.core.model.interventions import Unit

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(job: Callable[P, Job[T]]) -> Callable[P, T]:
    @wraps(job)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        return drain(job(*arguments, **options))

    return run


unit = Unit.parse
save_note = core.save_note
attention = _blocking(core.attention)
head_scores = _blocking(core.head_scores)
memories = _blocking(core.memories)
promoters = _blocking(core.promoters)
index_triggers = _blocking(core.index_triggers)
neuron_page = _blocking(core.neuron_page)
findings = _blocking(core.findings)
lens = _blocking(core.lens)
token_surprise = _blocking(core.token_surprise)
contributions = _blocking(core.contributions)
intervene = _blocking(core.intervene)
shifts = _blocking(core.shifts)
