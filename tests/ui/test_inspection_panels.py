import numpy as np
import pytest
from PySide6.QtTest import QTest

import workbench
from workbench import inspection
from workbench.core.model.sites import Unit

PROMPT = "the <b>cat"


@pytest.fixture(autouse=True)
def _tiny_is_open(app, tiny_folder):
    app.open_model(tiny_folder)
    app.state.set_prompt(PROMPT)


def test_a_ranked_head_opens_and_hovering_shades_the_text(app, tiny):
    panel = app.panel("Attention")
    panel.overview.setCurrentIndex(1)
    app.choose(panel.kind, "previous-token")
    app.click_row(panel.ranked, 0)
    app.click(panel.weighted)
    app.settle()
    scores = inspection.head_scores(tiny)["previous-token"]
    best = Unit("head", *map(int, np.unravel_index(scores.argmax(), scores.shape)))
    expected = inspection.attention(tiny, PROMPT, best, weighted=True).pattern
    np.testing.assert_allclose(panel.map.values, expected, atol=1e-5)
    QTest.mouseMove(panel.text.viewport(), panel.text.box(4).center())
    np.testing.assert_allclose([panel.text.shade(n) for n in range(len(PROMPT))], expected[4], atol=1e-5)


def test_an_intervention_holds_everywhere_until_its_chip_is_removed(app, tiny):
    panel, header = app.panel("Attention"), app.window.header
    before = header.prediction.likeliest
    panel.details.setCurrentWidget(panel.control)
    app.click(panel.control.zero)
    app.settle()
    app.state.open_unit(Unit("neuron", 1, 5))
    app.settle()
    neuron = app.window.docks.panels["Memory"].neuron
    neuron.tabs.setCurrentWidget(neuron.control)
    app.choose(neuron.control.mode, "Pin")
    neuron.control.slider.setValue(50)
    app.settle()
    level = app.state.model.interventions[1].amount
    expected = inspection.intervene(inspection.intervene(tiny, "L0.H0*0"), f"L1.N5={level}")
    assert neuron.page.coefficients.tolist() == [level] * len(PROMPT)
    assert [row[0] for row in neuron.control.table.rows] == [row[0] for row in inspection.shifts(expected, PROMPT)]

    sample = app.panel("Sample")
    app.click(sample.start)
    app.settle()
    assert sample.text.result.ids == workbench.sample(expected, PROMPT, seed=sample.text.result.seed).ids
    assert header.prediction.likeliest != before
    for _ in range(2):
        app.click(header.interventions.strip.viewport(), header.interventions.strip.box(1).center())
    app.settle()
    assert [each.id for each in header.prediction.likeliest] == [each.id for each in before]
    assert header.interventions.isHidden()


def test_interventions_pass_to_the_next_snapshot(app, tiny):
    app.state.intervene("L0.N1*0")
    app.settle()
    app.state.keep(tiny)
    assert app.state.model.network is tiny.network
    assert list(map(str, app.state.model.interventions)) == ["L0.N1*0"]


def test_the_lens_follows_the_selection_and_a_contribution_links_to_its_head(app, tiny):
    app.state.set_prompt(PROMPT * 3)
    panel = app.panel("Prediction")
    app.type(panel.answer, "x")
    app.click(panel.text.viewport(), panel.text.box(12).center())
    app.settle()
    expected = inspection.lens(tiny, PROMPT * 3, 12, "x")
    assert panel.lens_map.texts == [row[10:20] for row in expected.top]
    assert panel.lens.answer_rank == expected.answer_rank
    panel.parts_map.cell_chosen.emit(1, 3)
    app.settle()
    assert app.window.docks.panels["Attention"].view.head == Unit("head", 1, 3)
