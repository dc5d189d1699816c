"""The Python API for workspace files."""

from workbench import core
from workbench.core.events import blocking
from workbench.core.workspace import Extras, View

__all__ = ["Extras", "View"]

save = blocking(core.save_workspace)
import_notes = core.import_notes
load = blocking(core.open_workspace)
