import re
from pathlib import Path

from PySide6.QtWidgets import QLabel

from tests.core.model.test_sites import designed
from workbench.core.model.config import LayerDesign
from workbench.core.model.folder import save_model
from workbench.core.plugins import PanelEntry
from workbench.inspection import Intervention
from workbench.ui import panels
from workbench.ui.docks import Docks


def test_the_rail_holds_nineteen_panels_in_their_groups(app, qtbot):
    entries = [*app.window.docks._kinds.values(), *(PanelEntry(name, "", None, "Use") for name in "ABCD")]
    docks = Docks(entries, app.state)
    qtbot.addWidget(docks)
    layout = docks.rail.widget().layout()
    shown = [layout.itemAt(n).widget() for n in range(layout.count() - 1)]
    assert [each.text() for each in shown if isinstance(each, QLabel)] == [
        "TEXT",
        "TRAIN",
        "LOOK INSIDE",
        "CHANGE",
        "USE",
    ]
    assert [each.text() for each in shown[2:5]] == ["TRAIN", "Train", "Tune"]
    assert len(docks.buttons) == 19
    assert docks.rail.sizeHint().height() < 660  # what 720 leaves between the menus and the status bar


def test_a_panel_says_what_it_needs_of_a_model(app, tiny, tiny_folder, tmp_path):
    save_model(designed(tiny, layer_pattern=(LayerDesign("bidirectional"),)), tmp_path / "encoder")
    app.open_model(tmp_path / "encoder")
    app.state.set_prompt("abc")
    attention = app.panel("Attention")
    app.settle()
    assert attention.view.pattern[0, 2] > 0
    sample = app.panel("Sample")
    app.settle()
    assert "Sample needs a model that predicts each token" in "".join(
        x.text() for x in sample.error.findChildren(QLabel)
    )
    app.open_model(tiny_folder)
    assert sample.error.isHidden()
    assert sample.shown.candidates


def test_any_intervention_has_a_chip_that_removes_it(app, tiny):
    app.state.show(tiny.with_interventions([Intervention("embed", "scale", 2.0, positions=(0, 1))]))
    strip = app.window.header.interventions.strip
    assert strip.chips[0].text == "embed scale 2 at 0, 1"
    strip.chosen.emit(1)
    assert not app.state.model.interventions


def test_no_page_imports_its_panel():
    """import-linter would miss it, as it passes over imports that are only for types."""
    sources = {path: path.read_text("utf-8") for path in Path(panels.__file__).parent.glob("*/*.py")}
    assert len(sources) > 20
    assert [name for name, text in sources.items() if re.search(r"panels\.\w+\.panel\b", text)] == []
