"""The Python API for dictionaries of features. Their pages, search and steering are in `workbench.inspection`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench import core
from workbench.core.events import blocking, drain
from workbench.core.features.options import FeatureOptions
from workbench.core.text.corpus import Corpus
from workbench.core.training.recipe import Controls

load = blocking(core.open_dictionary)
read = blocking(core.read_dictionary)
save = core.save_dictionary


def train(
    model: "core.Model",
    corpus: Corpus | str | Path | None,
    out: str | Path,
    site: str = "",
    *,
    resume: bool = False,
    controls: Controls | None = None,
    on_event: Callable[[object], None] | None = None,
    **options: Any,
) -> "core.Model":
    """The model with a new dictionary. Options are as on the command line: seconds=, kind=, size=, k=..."""
    job = core.train_features(model, corpus, out, site, FeatureOptions(**options), resume=resume, controls=controls)
    return drain(job, on_event)
