"""The header's row of interventions."""

from PySide6.QtWidgets import QWidget

from workbench import core
from workbench.ui.noted import marked
from workbench.ui.state import State
from workbench.ui.widgets.basics import button, label, row
from workbench.ui.widgets.token_strip import Chip, TokenStrip


class InterventionChips(QWidget):
    """Each is two chips: its name, which opens it, and a cross, which removes it."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._shown: tuple[core.Intervention, ...] = ()
        self.strip = TokenStrip(lines=1, arrows_choose=False)
        self.setLayout(
            row(
                label("interventions", "muted"),
                (self.strip, 1),
                button("Remove all", "Remove every intervention.", self._clear, "quiet"),
            )
        )
        self.strip.chosen.connect(self._click)
        state.model_changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        self._shown, chips = self._state.model.interventions if self._state.model else (), []
        for each in self._shown:
            dial = f"{marked(each.unit)} {'×' if each.operation == 'scale' else 'pinned at'} {each.amount:g}"
            chips += [Chip(dial if each.is_dial else str(each), "Open it." * bool(each.unit), -0.5)]
            chips += [Chip("✕", "Remove this intervention.", -0.2)]
        self.strip.set_chips(chips)
        self.setVisible(bool(chips))

    def _click(self, chip: int) -> None:
        if chip % 2:
            self._state.release(self._shown[chip // 2])
        elif unit := self._shown[chip // 2].unit:
            self._state.open_unit(unit)

    def _clear(self) -> None:
        for each in self._shown:
            self._state.release(each)
