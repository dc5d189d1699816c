"""A heat map that takes its axes from what it shows."""

from workbench.core.circuits.views import Grid
from workbench.ui.widgets.heat_map import HeatMap


class GridMap(HeatMap):
    def __init__(self, signed: bool = False) -> None:
        super().__init__("", "", "", signed=signed)

    def show_grid(self, grid: Grid, top: float | None = None, with_bar: bool = True) -> None:
        """Maps that share a `top` need only one colour bar."""
        down, across, value = grid.axes
        self.set_axes(across, down, value, slanted="token" in across)
        self._bar.setVisible(with_bar)
        self._bar.setMaximumWidth(-1 if with_bar else 0)
        self.set_matrix(grid.values, grid.rows, grid.columns, top or grid.top, grid.texts)
