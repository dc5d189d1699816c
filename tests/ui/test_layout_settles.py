import random

from PySide6.QtWidgets import QSplitterHandle
from shiboken6 import isValid

from workbench.ui.theme import theme
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.curves import CurvePlot


def test_a_long_prompt_comes_to_rest_at_any_width(app):
    words = random.Random(0).choices(["a", "of", "the", "Lisbon", "afterwards", "if", "fjord"], k=45)
    app.state.set_prompt(" ".join(words))
    for width in range(1000, 1400, 2):
        app.window.resize(width, 720)
        assert not app.flickering(), width


def test_a_restyle_deletes_no_widget_from_under_qt(app):
    app.window.resize(1280, 720)
    columns = app.panel("Train").findChild(Columns)
    wide = columns.count()
    for scale in (1.5, 1.0):
        handles = app.window.findChildren(QSplitterHandle)
        theme.apply("light", scale)
        assert all(map(isValid, handles))
        app.settle()
        assert (columns.count() < wide) == (scale > 1)


def test_a_restyle_leaves_an_axis_in_its_own_units(app):
    plot = CurvePlot("layer", "probability")
    plot.setParent(app.window)
    plot.show_all(y_end=0.2)
    axis = plot.plotItem.getAxis("left")
    theme.apply("dark", 1.0)
    theme.apply("light", 1.0)
    assert axis.tickStrings([0.1], axis.autoSIPrefixScale * axis.scale, 0.1) == ["0.1"]
