"""The API for a plugin's panel: base classes, the shared state, and the window's own widgets."""

from workbench.core.lessons.origin import Origin
from workbench.ui.panels.base import ModelPanel, Panel
from workbench.ui.panels.corpus_picker import CorpusPicker
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.state import State
from workbench.ui.theme import theme
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import STRETCH, button, card, choice, column, heading, hint, label, row, settings_card
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control, Value, filled_later
from workbench.ui.widgets.form import Form
from workbench.ui.widgets.plots import Plot
from workbench.ui.widgets.table import Table

__all__ = [
    "STRETCH", "Bars", "Columns", "Control", "CorpusPicker", "Form", "ModelPanel", "Origin", "Panel", "Plot", "State",
    "Table", "Value", "button", "card", "choice", "column", "filled_later", "from_plain", "heading", "hint", "label",
    "row", "settings_card", "theme", "to_plain",
]  # fmt: skip
