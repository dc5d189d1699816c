import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from workbench import WorkbenchError, inspection


@pytest.fixture
def panel(app, tiny_folder):
    app.open_model(tiny_folder)
    app.state.set_prompt("a <b>")
    return app.panel("Walkthrough")


def go_to(panel, kind):
    panel.go([each.kind for each in panel.steps].index(kind))
    return panel.steps[panel.place]


def test_the_arrow_keys_reach_every_step_at_every_zoom(app, panel, tiny):
    expected = [*inspection.walk_through(tiny, "a <b>").steps, *inspection.learning_steps(tiny, "a <b>")]
    for step in expected:
        assert (panel.heading.text(), panel.sentence.text()) == (step.title, step.sentence)
        for key in (Qt.Key.Key_Down, Qt.Key.Key_Up, Qt.Key.Key_Up, Qt.Key.Key_Down):
            QTest.keyClick(panel, key)
            panel.zoom.currentWidget().repaint()
        QTest.keyClick(panel, Qt.Key.Key_Right)
        app.until(lambda: not panel.has_job("learning"))
    assert not panel.next.isEnabled()
    app.type(panel.answer, '"z"')
    app.settle()
    assert panel.steps[panel.place].kind == "update"
    assert "“z”" in panel.sentence.text()


def test_a_number_shows_its_working_and_another_head_keeps_the_step(app, panel, tiny):
    panel.zoom.setCurrentWidget(panel.numbers)
    go_to(panel, "scores")
    panel.picker.layer.setValue(1)
    panel.picker.index.setValue(2)
    app.settle()
    panel.numbers.repaint()
    view = inspection.attention(tiny, "a <b>", inspection.unit("L1.H2"))
    np.testing.assert_allclose(panel.numbers.step.values, view.queries @ view.keys.T, atol=1e-4)
    QTest.mouseMove(panel.numbers, panel.numbers.sheet.box(3, 1).center().toPoint())
    assert f"{view.product(3, 1).sum():.3g} ←".replace("-", "−") in panel.working.text()
    app.click(panel.link)
    assert app.window.docks.shown == ["Attention"]


def test_writing_on_grows_the_cache(app, panel):
    before = go_to(panel, "cache").values
    app.click(panel.write_on)
    app.settle()
    after = panel.steps[panel.place].values
    assert len(after) > len(before)
    np.testing.assert_allclose(after[: len(before)], before, atol=1e-5)


def test_a_step_is_stored_and_restored_by_its_name(app, panel):
    panel.restore_state({"zoom": "Numbers", "step": "norm (Output)"})
    assert (panel.numbers.step.title, panel.numbers.step.stage) == ("Norm", "output")
    assert panel.stored_state() == {"zoom": "Numbers", "step": "Norm (output)"}
    app.panel("Attention")
    panel.restore_state({"step": "Gradients"})
    app.panel("Walkthrough")
    assert panel.heading.text() == panel.origin().settings["step"] == "Gradients"
    panel.restore_state({"step": "Rotate Q"})
    assert "no step “Rotate Q”" in panel.sentence.text()
    with pytest.raises(WorkbenchError, match="step cannot be 'Soft max'"):
        panel.restore_state({"step": "Soft max"})


def test_the_current_step_stays_in_view_and_legible_in_a_narrow_panel(app, panel):
    app.window.docks.show_panel("Tokens", beside=True)
    app.settle()
    for kind in ("residual", "softmax", "attention-sum"):
        go_to(panel, kind)
        panel.stage.repaint()
        box = panel.stage.boxes[panel.place]
        assert panel.stage.rect().contains(box.toRect())
        assert box.width() > 70
        assert panel.stage.label_at(box.center().toPoint())[0] == panel.heading.text()
