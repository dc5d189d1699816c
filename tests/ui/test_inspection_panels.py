import numpy as np
import pytest
from PySide6.QtTest import QTest

import workbench
from tests.support import designed
from workbench import inspection
from workbench.core.model.sites import Unit
from workbench.core.training.design import Design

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
    np.testing.assert_allclose(panel.map.values, np.where(np.tri(len(PROMPT)), expected, np.nan), atol=1e-5)
    QTest.mouseMove(panel.text.viewport(), panel.text.box(4).center())
    np.testing.assert_allclose([panel.text.shade(n) for n in range(len(PROMPT))], expected[4], atol=1e-5)


def test_attention_opens_on_the_head_that_adds_most_until_one_is_chosen(app, tiny):
    def leading(answer):
        heads = inspection.contributions(tiny, PROMPT, answer=answer).heads
        return Unit("head", *map(int, np.unravel_index(heads.argmax(), heads.shape)))

    panel = app.panel("Attention")
    assert panel.view.head == leading("")
    app.state.set_answer(other := next(each for each in "xyzuvw" if leading(each) != leading("")))
    app.settle()
    assert panel.view.head == leading(other)
    assert other in panel.reason.text()

    app.state.select_unit(Unit("neuron", layer := 1 - leading("").layer, 5))
    app.state.set_answer("")
    app.settle()
    assert (panel.view.head.layer, app.state.selection.unit) == (layer, Unit("neuron", layer, 5))

    app.click(panel.grid, panel.grid.cell(0, 1).center().toPoint())
    app.state.set_prompt("another")
    app.settle()
    assert panel.view.head == Unit("head", 0, 1)
    assert panel.reason.isHidden()


def test_a_sliding_window_is_masked_in_every_picture_of_a_model_whose_logit_cannot_be_split(app, tiny):
    app.state.show(designed(tiny, **vars(Design(preset="gpt-1", window=3).config(272, 48, 2, 64))))
    panel = app.panel("Attention")
    assert (panel.view.head, panel.error.isHidden()) == (Unit("head", 0, 0), True)
    app.state.select(layer=1, head=0)
    app.settle()
    masked = np.tri(len(PROMPT)) == np.tri(len(PROMPT), k=-3)
    for picture in (panel.map, panel.lines):
        np.testing.assert_array_equal(np.isnan([row[1:] for row in list(picture.picture.numbers())[1:]]), masked)
    thumbnail = [row[3:] for row in panel.grid.picture.numbers() if row[:2] == (1, 0)]
    np.testing.assert_array_equal(np.isnan(thumbnail), masked)
    assert len(list(panel.ranking.picture.numbers())) == 1 + 3


def test_an_intervention_holds_everywhere_until_its_chip_is_removed(app, tiny):
    panel, header = app.panel("Attention"), app.window.header
    before, head = header.prediction.likeliest, panel.view.head
    panel.details.setCurrentWidget(panel.control)
    app.click(panel.control.zero)
    app.settle()
    assert panel.view.head == head
    app.state.open_unit(Unit("neuron", 1, 5))
    app.settle()
    neuron = app.window.docks.panels["Memory"].neuron
    neuron.tabs.setCurrentWidget(neuron.control)
    app.choose(neuron.control.mode, "Pin")
    neuron.control.slider.setValue(50)
    app.settle()
    level = app.state.model.interventions[1].amount
    expected = inspection.intervene(inspection.intervene(tiny, f"{head}*0"), f"L1.N5={level}")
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
