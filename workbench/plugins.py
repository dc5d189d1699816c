"""The API for plugins, without Qt or torch. `workbench.panels` has what a panel is made of."""

from workbench.core.events import Job, Progress, drain
from workbench.core.hub import in_background
from workbench.core.plugins import Plugin
from workbench.core.settings import Checked, one_of, setting

__all__ = ["Checked", "Job", "Plugin", "Progress", "drain", "in_background", "one_of", "setting"]
