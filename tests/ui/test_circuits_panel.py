import json
import shlex
import sys

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtTest import QTest

import workbench
from workbench import circuits, workspaces
from workbench.cli.main import main

PROMPT, CONTRAST = "the <b>cat", "the <b>dog"
ASKED = circuits.behavior(PROMPT, CONTRAST, '"x"', '"y"')


@pytest.fixture
def panel(app, tiny_folder):
    app.open_model(tiny_folder)
    app.state.set_prompt(PROMPT)
    panel = app.panel("Circuits")
    for box, text in ((panel.form.contrast, CONTRAST), (panel.form.answer, '"x"'), (panel.form.rival, '"y"')):
        app.type(box, text)
    app.settle()
    return panel


def turn_to(app, panel, page):
    panel.pages.setCurrentWidget(page)
    app.settle()
    return page


@pytest.fixture
def copied(app, panel, monkeypatch, capsys):
    """What the command that the panel offers prints."""

    def run():
        app.click(panel.copy)
        monkeypatch.setattr(sys, "argv", [*shlex.split(QGuiApplication.clipboard().text()), "--json"])
        with pytest.raises(SystemExit):
            main()
        return json.loads(capsys.readouterr().out)

    return run


def test_a_head_is_found_followed_and_opened_by_clicks(app, panel, tiny, copied):
    expected = circuits.patch(tiny, ASKED)
    np.testing.assert_allclose(panel.patching.map.values, expected.exact, atol=1e-5)
    np.testing.assert_allclose(copied()["heads"], expected.exact, atol=1e-5)
    row, head = next((n, x.part.unit) for n, x in enumerate(expected.ranked) if x.part.layer)
    app.click_row(panel.patching.table, row)
    app.click(panel.patching.paths)
    app.settle()
    paths = circuits.paths(tiny, ASKED, head)
    np.testing.assert_allclose(panel.paths.maps[1].values, paths.key.exact, atol=1e-5)
    assert copied()["effects"][0]["part"] == str(paths.ranked[0].part)
    assert turn_to(app, panel, panel.weights).result.head == head
    assert copied()["copied"] == panel.weights.result.copied
    app.click(turn_to(app, panel, panel.patching).open_chosen)
    assert app.window.docks.shown == ["Attention"]


def test_no_page_keeps_an_answer_to_an_earlier_question(app, panel, tiny):
    turn_to(app, panel, panel.graph)
    app.panel("Tokens")
    app.state.set_prompt("the <b>cow")
    app.panel("Circuits")
    now = circuits.patch(tiny, circuits.behavior("the <b>cow", CONTRAST, '"x"', '"y"'))
    assert panel.graph.graph.outset.metric == pytest.approx(now.outset.metric, abs=1e-5)
    np.testing.assert_allclose(turn_to(app, panel, panel.patching).map.values, now.exact, atol=1e-5)
    app.type(panel.form.contrast, "the <b>cow")
    app.settle()
    assert "same as the prompt" in panel.patching.message.text()
    assert not (panel.patching.map.isVisible() or panel.copy.isEnabled())


def test_a_click_on_a_token_noises_it(app, panel, tiny, copied):
    panel.form.contrast.clear()
    app.settle()
    assert panel.patching.result.outset.against == "the mean"
    app.click(panel.form.tokens.viewport(), panel.form.tokens.box(2).center())
    app.settle()
    expected = circuits.patch(tiny, circuits.behavior(PROMPT, "", '"x"', '"y"', noise=[2])).exact
    np.testing.assert_allclose([panel.patching.map.values, copied()["heads"]], [expected] * 2, atol=1e-5)


def test_slots_and_a_file_give_intervals(app, panel, tmp_path, copied):
    app.click(panel.form.many)
    app.type(panel.form.slots, "cat, dog = cat, dog, hen")
    QTest.keyClick(panel.form.slots, Qt.Key.Key_Return)
    app.settle()
    assert panel.patching.result.outset.count == copied()["count"] == 6
    assert "±" in str(panel.patching.table.rows[0][1])
    (tmp_path / "pairs.csv").write_text("prompt,contrast,note\nab,ac,1\nde,df,2\n")
    app.type(panel.form.file.box, str(tmp_path / "pairs.csv"))
    QTest.keyClick(panel.form.file.box, Qt.Key.Key_Return)
    app.settle()
    assert panel.patching.result.outset.count == copied()["count"] == 2
    assert "note" in panel.form.notes.text()


def test_a_graph_is_named_grouped_knocked_out_and_comes_back_in_a_workspace(app, panel, tiny, tmp_path, copied):
    page = turn_to(app, panel, panel.graph)
    page.slider.setValue(3)
    for row in (0, 1):
        app.click_row(page.table, row)
        app.type(page.group, "<b>pair")
    app.type(page.name, "mover")
    app.click(page.out)
    app.settle()
    left = circuits.knock_out(tiny, ASKED, page.graph, [each.id for each in page.graph.nodes[:2]])
    assert f"to {left.metric:.2f}" in page.knockout.text()
    assert copied()["knockout"]["metric"] == pytest.approx(left.metric, abs=1e-5)

    def marked():
        return [[each[x] for x in ("id", "name", "group", "knocked_out")] for each in page.graph.records()]

    before = marked()
    app.window.save_workspace(str(tmp_path / "lab.workbench"), workspaces.Extras())
    app.settle()
    app.click(page.bring_back)
    page.slider.setValue(1)
    panel.form.contrast.clear()
    turn_to(app, panel, panel.patching)
    app.window.open_workspace(str(tmp_path / "lab.workbench"))
    app.settle()
    assert page.isVisible()
    assert marked() == before

    box = next(x for x in page.canvas.drawing.boxes if len(x.nodes) == 1 and x.nodes[0].part.kind == "head")
    app.click(page.canvas, page.canvas.centre_of(box).toPoint())
    part, selection = box.nodes[0].part, app.state.selection
    assert (selection.layer, selection.head, selection.token) == (part.layer, part.index, part.position)
    assert app.window.docks.shown == ["Attention"]


def test_a_damaged_state_is_named_and_one_of_an_unknown_panel_is_kept(app, panel, tiny, tmp_path):
    view = workspaces.View(prompt="ab", states={"Circuits": {"results": 3}, "Mine": {"a": 1}})
    app.window.open_workspace(str(workspaces.save(tmp_path / "lab.workbench", view, tiny, workspaces.Extras())))
    app.settle()
    assert "Circuits is damaged" in app.window.error.message.text()
    assert app.window.docks.states()["Mine"] == {"a": 1}


def test_an_edit_shows_against_its_base_and_a_run_across_its_checkpoints(app, panel, fact_run, copied):
    app.open_model(fact_run.folder)
    panel.form.examples.menu().actions()[0].trigger()
    assert turn_to(app, panel, panel.formation).result.steps == copied()["steps"]
    page = turn_to(app, panel, panel.two)
    app.choose(page.other, page.other.itemText(2))
    assert list(page.result.origin) == copied()["origin"]
    subject = " ".join(app.state.prompt.split()[:2])
    app.state.show(
        workbench.edit(app.state.model, app.state.prompt, subject=subject, target="x", layer=1, force=True).model
    )
    app.settle()
    app.choose(page.other, page.other.itemText(0))
    assert "enters in layer 1" in page.summary.text()
