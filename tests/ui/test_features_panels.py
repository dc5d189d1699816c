import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

import workbench
from workbench import inspection, workspaces
from workbench.core.inspection import passages
from workbench.core.text.corpus import Corpus
from workbench.ui.panels import text_source
from workbench.ui.panels.memory import triggers

PROMPT = "the <b>cat"


@pytest.fixture(autouse=True)
def _tiny_is_open(app, tiny_folder):
    app.open_model(tiny_folder)
    app.state.set_prompt(PROMPT)


def indexed(app):
    app.until(lambda: triggers.INDEX_JOB not in app.state.bridge.tasks)
    app.settle()


def test_memory_indexes_by_itself_and_a_trigger_explains_itself(app, tiny):
    panel = app.panel("Memory")
    indexed(app)
    assert [row[0] for row in panel.table.rows] == [
        x.unit for x in inspection.memories(tiny, PROMPT, by="effect").fired
    ]
    page, unit = panel.neuron.triggers, panel.neuron.page.unit
    tiny = app.state.model  # which has the index
    expected = inspection.neuron_page(tiny, PROMPT, unit)
    assert [x.place for x in page.table.triggers[:10]] == [x.place for x in expected.triggers] != []
    assert panel.neuron.summary.text() == expected.summary
    app.click_row(page.table, 1)
    app.settle()
    assert page.causes.without == pytest.approx(inspection.causes(tiny, unit, expected.triggers[1]).without, abs=1e-4)
    feeder = page.causes.feeders[0][0]
    app.click(page.feeders.viewport(), page.feeders.box(0).center())
    assert app.window.docks.shown == ["Attention" if feeder.kind == "head" else "Memory"]


def test_one_click_gets_real_text_and_a_failure_keeps_the_samples(app, hub, tmp_path, monkeypatch):
    for module in (text_source, passages):
        monkeypatch.setattr(module, "PUBLIC_TEXT", "hf:test/pile:train")
    page = app.panel("Memory").neuron.triggers
    indexed(app)
    app.click(page.real)
    indexed(app)
    assert "no data set" in app.window.docks.panels["Memory"].error.message.text()
    assert "samples" in page.indexed.text()
    (tmp_path / "pile").mkdir()
    (tmp_path / "pile" / "train.jsonl").write_text("".join(f'{{"text": "{n} real words"}}\n' for n in range(99)))
    app.click(page.real)
    indexed(app)
    assert "pile" in page.indexed.text()
    assert not page.real.isVisible()
    assert "pile" in inspection.index_triggers(app.state.model, tokens=500).text.name  # now the default


def test_search_and_notes(app, tiny):
    panel = app.panel("Memory")
    panel.tabs.setCurrentWidget(search := panel.search)
    app.type(search.words, "x")
    app.settle()
    assert search.table.rows[0][0] == inspection.search(tiny, "x")[0].unit
    search.way.setCurrentIndex(2)
    app.settle()
    app.click_row(search.table, 0)
    app.settle()
    panel.neuron.note.setPlainText("my\n<b>note")
    unit = inspection.promoters(tiny, PROMPT, "x")[1][0].unit
    assert inspection.notes(tiny) == {unit: "my\n<b>note"}
    assert panel.notes.rows == [(unit, "my <b>note")]
    assert search.table.model().index(0, 0).data() == f"{unit} ✎"
    panel.tabs.setCurrentIndex(4)
    indexed(app)
    app.click(panel.measure)
    app.settle()
    assert panel.findings.curves["memories active"].y == inspection.findings(app.state.model).active.tolist()


def test_a_dictionary_is_trained_paused_resumed_browsed_and_steered_by(app, corpus, tmp_path):
    app.state.set_corpus(Corpus.of(corpus))
    panel = app.panel("Features")
    panel.source.setCurrentIndex(text_source.CHOSEN)
    panel.form.boxes["steps"].setText("400")
    app.click(panel.start)
    app.click(panel.pause)
    app.until(lambda: "Paused" in str([x.progress for x in app.state.bridge.tasks.values()]))
    app.click(panel.pause)
    app.until(lambda: panel.history)
    app.click(panel.start)
    app.settle()
    if not app.state.model.dictionaries:  # unless it was quicker than the click
        app.click_row(panel.shelf.earlier, 0)
        app.settle()
    assert panel.plot.curves["loss recovered"].x[-1] == 400
    assert "explains" in panel.shelf.about.text()

    app.click(panel.shelf.browse)
    indexed(app)
    page = app.window.docks.panels["Memory"].neuron
    assert (page.page.unit.kind, bool(page.page.triggers)) == ("feature", True)
    assert "unexplained" in page.coverage.text()
    app.click_row(app.window.docks.panels["Memory"].table, 0)
    page.tabs.setCurrentWidget(control := page.control)
    app.choose(control.mode, "Steer")
    control.slider.setValue(15)
    app.settle()
    assert list(map(str, app.state.model.interventions)) == [f"{page.page.unit}+3"]
    app.state.show(workbench.edit(app.state.model, PROMPT, subject="cat", target="x", steps=2, force=True).model)
    app.window.save_workspace(str(tmp_path / "lab"), workspaces.Extras())
    app.settle()
    assert workspaces.load(tmp_path / "lab")[1].identity() == app.state.model.identity()
    app.click(app.panel("Features").shelf.remove)
    assert not (app.state.model.dictionaries or app.state.model.interventions)
    assert app.panel("Memory").neuron.page.unit.kind == "neuron"


def test_a_direction_is_found_shades_the_prompt_and_steers_a_sample_beside_a_plain_one(app, tiny):
    panel = app.panel("Directions")
    app.click(panel.example)
    app.settle()
    found = inspection.directions(
        tiny, *(x.toPlainText().splitlines() for x in (panel.having, panel.lacking)), "cheerful"
    )
    assert panel.plot.curves["with shuffled labels"].y == found.control.tolist()
    panel.control.slider.setValue(-10)
    app.type(panel.control.positions, "2-")
    QTest.keyClick(panel.control.positions, Qt.Key.Key_Return)
    app.settle()
    panel.layer.setValue(1)
    app.settle()
    expected = inspection.steer(tiny, found.pick(layer=1), -2, tuple(range(2, 48)))
    assert [(x.site, str(x)) for x in app.state.model.interventions] == [("blocks.1.resid_post", "cheerful-2@2-47")]
    shades = inspection.shade(expected, PROMPT, found.pick(layer=1)).amounts[1:] / 2
    np.testing.assert_allclose([x.shade for x in panel.text.chips[1:]], shades.clip(-1, 1), atol=1e-4)
    app.click(panel.control.compare)
    app.settle()
    compare = app.window.docks.panels["Sample"].compare
    steered, plain = (each.sample for each in compare.result)
    assert plain.ids == workbench.sample(tiny, PROMPT, seed=steered.seed).ids
    assert f"to {inspection.steering_cost(expected)[1]:,.1f}" in compare.cost.text()
