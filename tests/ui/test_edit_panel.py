import numpy as np
import pytest
from PySide6.QtCore import Qt

from workbench import editing


def test_locate_rewrite_switch_off_patch_and_score(app, fact_run, tmp_path):
    app.open_model(fact_run.folder)
    panel = app.panel("Edit")
    app.click_row(panel.facts.table, 0)
    fact = app.state.fact
    app.click(panel.trace)
    app.settle()
    expected = editing.trace(app.state.model, fact.prompt, fact.subject)
    np.testing.assert_allclose(panel.locate.map.values, expected.maps["residual"], atol=1e-6)
    panel.locate.map.cell_chosen.emit(1, 0)
    assert panel.settings.options().layer == 0

    app.click(panel.rewrite)
    app.settle()
    assert app.next_token == f"·{fact.new_answer}"
    assert {row[-1] for row in panel.report.probes.table.rows if row[0] != "Reversed"} == {
        "✓ follows",
        "✓ stays",
        "✓ no new repeats",
    }
    assert panel.report.worst.text().startswith("No harm was found")
    assert panel.side.currentWidget() is panel.kept_trace
    np.testing.assert_allclose(panel.locate.small_map.values, expected.maps["residual"], atol=1e-6)
    assert panel.locate.reason.text().endswith("Layer 0 was changed: you chose it.")
    assert panel.report.drawing.subjects.values[0][0] == fact.subject
    panel.side.setCurrentWidget(panel.history)
    panel.history.save_to(str(tmp_path / "patch"))
    for step, answer in (
        (lambda: panel.history.list.item(0).setCheckState(Qt.CheckState.Unchecked), fact.answer),
        (lambda: panel.history.list.item(0).setCheckState(Qt.CheckState.Checked), fact.new_answer),
        (lambda: app.click(panel.history.undo), fact.answer),
        (lambda: app.click(panel.history.redo), fact.new_answer),
        (lambda: app.click(panel.history.undo), fact.answer),
        (lambda: panel.history.load_from(str(tmp_path / "patch")), fact.new_answer),
        (lambda: app.click(panel.history.undo), fact.answer),
    ):
        step()
        app.settle()
        assert app.next_token == f"·{answer}"

    page = panel.fact_file
    panel.pages.setCurrentWidget(page)
    app.type(page.extent.boxes["limit"], "2")
    for action in (page.score, page.keep):
        app.click(action)
        app.settle()
    assert [(each.variant, each.after["efficacy"].value) for each in page.rows] == [
        ("rank-one (default)", 100),
        ("memit", 100),
    ]
    assert app.state.model.edits[0].label == "2 facts from facts.json"


@pytest.mark.slow
def test_one_click_protects_a_harmed_subject_and_redoes_the_edit(shared_home, app):
    app.open_model("openai-community/gpt2")
    panel, other = app.panel("Edit"), "The official language of East Germany is"
    app.state.set_prompt("The official language of Germany is")
    app.type(panel.settings.subject, "Germany")
    app.type(panel.settings.target, "Korean")
    panel.settings.own.setPlainText(f"{other} -> stay")
    app.click(panel.rewrite)
    app.settle()
    verdicts = lambda: [each.verdict for each in panel.report.moved.probes[:2]]  # noqa: E731
    assert verdicts() == ["✓ follows", "✗ leaks"]
    assert panel.report.worst.text().startswith("The edit leaks")

    app.click(panel.report.protect)
    app.settle()
    edited, protected = panel.report.moved.probes[:2]
    assert (edited.verdict, protected.said_after) == ("✓ follows", protected.said_before)
    assert "East Germany" in panel.settings.protect.text()
    assert len(app.state.model.edits) == 1
