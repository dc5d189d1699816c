"""When a circuit forms: one behavior, measured at each checkpoint of a run."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from workbench.core.circuits.behavior import Behavior
from workbench.core.circuits.cases import cases_of
from workbench.core.circuits.maps import patch_cases, patches_of
from workbench.core.circuits.patching import exact_effects
from workbench.core.circuits.runs import runs_of
from workbench.core.circuits.views import Formation
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.model import Model

_HEADS = 4


def formation(model: Model, behavior: Behavior, checkpoints: Mapping[int, Callable[[], Model]]) -> Job[Formation]:
    """The heads and the answer are those of `model`. Yields the Formation as it grows."""
    if not checkpoints:
        raise WorkbenchError("This model has no checkpoints. Open a run.")
    cases = yield from cases_of(model, behavior)
    effects = yield from relabel(patch_cases(model, cases, behavior.against, "heads", False), "Finding the heads")
    heads = [each.part for each in effects.ranked[:_HEADS]]
    steps, rows = list[int](), []
    for step, opened in checkpoints.items():
        yield Progress("Measuring checkpoints", len(steps), len(checkpoints))
        earlier, figures = opened(), []
        # Noise is added to each checkpoint's own embeddings.
        own = (yield from relabel(cases_of(earlier, behavior), None)) if behavior.noise else cases
        for case, final in zip(own, cases, strict=True):
            runs = yield from runs_of(earlier, replace(case, target=final.target))
            patched = yield from exact_effects(runs, patches_of(cases[0], "heads", runs, heads))
            figures.append([runs.metric, runs.contrast_metric, *patched])
        steps.append(step)
        rows.append(np.mean(figures, 0))
        metric, contrast_metric, *curves = np.transpose(rows).tolist()
        yield (found := Formation([*steps], metric, contrast_metric, dict(zip(map(str, heads), curves, strict=True))))
    return found
