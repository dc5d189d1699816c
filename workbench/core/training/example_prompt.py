"""A prompt that shows a model at work, for a window that has none yet."""

from contextlib import suppress

from workbench.core.errors import WorkbenchError
from workbench.core.model.model import Model
from workbench.core.text.task_sets import HELD_OUT, read_problems
from workbench.core.training.run_folder import RunFolder

_ENGLISH, _TOKENS = "When Mary and John went to the store, John gave a drink to", 24


def example_prompt(model: Model) -> str:
    """For a run, one of its problems or facts, or the start of its held-out text: it may know no English."""
    if model.run_folder:
        with suppress(WorkbenchError, OSError):  # a tuning run keeps no such text
            run = RunFolder(model.run_folder)
            if (held_out := run.path / HELD_OUT).is_file():
                return read_problems(held_out, 1)[0].prompt
            if facts := run.facts():
                return facts[0].prompt
            return model.tokenizer.decode(run.split().validation[:_TOKENS].tolist()).strip().partition("\n")[0]
    return _ENGLISH
