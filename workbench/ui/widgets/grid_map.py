"""A heat map that takes its axes from what it shows."""

from workbench.core.circuits.views import Grid
from workbench.ui.theme import theme
from workbench.ui.widgets.heat_map import BAR_AXIS_WIDTH, BAR_WIDTH, HeatMap


class GridMap(HeatMap):
    _with_bar = True

    def __init__(self, signed: bool = False) -> None:
        super().__init__("", "", "", signed=signed)

    def restyle(self) -> None:
        self._place_bar()  # first, since a hidden axis takes no width
        super().restyle()

    def _place_bar(self) -> None:
        """A figure stands alone, so it always has its own."""
        shown = self._with_bar or theme.in_figure
        self._bar.setVisible(shown)
        self._bar.setFixedWidth(theme.px(BAR_WIDTH) + theme.px(BAR_AXIS_WIDTH) + 2 if shown else 0)
        self.plotItem.layout.activate()

    def show_grid(self, grid: Grid, top: float | None = None, with_bar: bool = True) -> None:
        """Maps that share a `top` need only one colour bar."""
        down, across, value = grid.axes
        self.set_axes(across, down, value, slanted="token" in across)
        self._with_bar = with_bar
        self._place_bar()
        self.set_matrix(grid.values, grid.rows, grid.columns, top or grid.top, grid.texts)
