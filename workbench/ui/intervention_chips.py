"""The header's row of interventions."""

from PySide6.QtWidgets import QWidget

from workbench.core.model.interventions import Intervention
from workbench.ui.state import State
from workbench.ui.widgets.basics import button, label, row
from workbench.ui.widgets.token_strip import Chip, TokenStrip


class InterventionChips(QWidget):
    """Each is two chips: its name, which opens it, and a cross, which removes it."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._shown: tuple[Intervention, ...] = ()
        self.strip = TokenStrip(lines=1, arrows_choose=False)
        self.setLayout(
            row(
                label("interventions", "muted"),
                (self.strip, 1),
                button("Remove all", "Let every head and neuron go.", self._clear, "quiet"),
            )
        )
        self.strip.chosen.connect(self._click)
        state.model_changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        self._shown, chips = self._state.model.interventions if self._state.model else (), []
        for each in self._shown:
            text = f"{each.unit} {'×' if each.held is None else 'pinned at'} {each.level:g}"
            chips += [Chip(text, "Open it.", -0.5), Chip("✕", f"Remove the intervention on {each.unit}.", -0.2)]
        self.strip.set_chips(chips)
        self.setVisible(bool(chips))

    def _click(self, chip: int) -> None:
        (self._state.release if chip % 2 else self._state.open_unit)(self._shown[chip // 2].unit)

    def _clear(self) -> None:
        for each in self._shown:
            self._state.release(each.unit)
