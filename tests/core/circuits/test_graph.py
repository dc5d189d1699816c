import json
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch

import workbench
from tests.hooked import Hooked, place_of
from tests.support import designed, load_reference, save_tiny
from workbench import WorkbenchError, circuits, inspection
from workbench.core.circuits.drawing import Drawing

PROMPT, CONTRAST, TOKENS = "<b>cat sat", "<b>dog sat", list(b"xy")
ASKED = circuits.behavior(PROMPT, CONTRAST, '"x"', '"y"')


def mask_of(graph, nodes, layer, name, like):
    """Where these nodes are in a site. A feed-forward layer is without its neurons that are nodes themselves."""
    mask = torch.zeros_like(like, dtype=torch.bool)
    for node in sorted(graph.ranked, key=lambda each: each.part.index is not None):
        if (place := place_of(node.part))[:2] == (layer, name):
            mask[place[2]] = node in nodes
    return mask


@pytest.mark.parametrize("family", ["gpt2", "pythia", "qwen3"])
def test_what_a_graph_explains_and_each_knock_out_are_real_runs(family, tmp_path):
    save_tiny(family, tmp_path / "model")
    model, hooked = workbench.load(tmp_path / "model", device="cpu"), Hooked(load_reference(tmp_path / "model"))
    graph, (_, source) = circuits.graph(model, ASKED), hooked.run(list(CONTRAST.encode()), TOKENS)

    def lead(nodes, kept):
        def change(layer, name, x):
            if name in ("heads", "neurons"):
                x[...] = torch.where(mask_of(graph, nodes, layer, name, x) == kept, x, source[layer, name])

        return hooked.run(list(PROMPT.encode()), TOKENS, change)[0]

    whole = lead([], False)
    for size, metric in graph.metrics.items():
        assert metric == pytest.approx(lead(graph.ranked[:size], True), abs=1e-4)
    missing = abs(whole - lead(graph.nodes, True)) / abs(whole - lead([], True))
    assert graph.explained == pytest.approx(1 - missing, abs=1e-3)
    for node in graph.ranked[:8]:
        assert node.effect == pytest.approx(lead([node], False) - whole, abs=1e-4)
    left = circuits.knock_out(model, ASKED, graph, [each.id for each in graph.ranked[:3]])
    assert left.metric == pytest.approx(lead(graph.ranked[:3], False), abs=1e-4)


@pytest.mark.parametrize("design", [{}, {"parallel": True}, {"kv_heads": 1, "prefix": 2}], ids=str)
def test_the_edges_out_of_a_node_add_up_to_its_estimate(tiny, design):
    graph = circuits.graph(designed(tiny, **design), circuits.behavior("ab", "ac", '"x"', '"y"'))
    leaving = Counter()
    for edge in graph.links:
        leaving[edge.source] += edge.weight
    for node in graph.ranked:
        assert leaving[node.id] == pytest.approx(node.estimate, abs=1e-3), node.id
    assert graph.explained_at(len(graph.ranked)) == pytest.approx(1, abs=1e-3)


def test_a_graph_is_saved_as_a_figure_in_which_text_stays_text_and_as_json(tiny, tmp_path):
    graph = circuits.graph(tiny, ASKED).resized(12)
    first, second, third = (each.id for each in graph.nodes[:3])
    graph = replace(graph, names={first: "<i>&"}, groups={second: "movers", third: "movers"})
    texts = list(ElementTree.parse(graph.save(tmp_path / "g.svg")).getroot().itertext())
    assert {"<i>&", "movers ×2", graph.summary} <= set(texts)
    stored = json.loads(graph.save(tmp_path / "g.json").read_bytes())
    known = {"answer", *map(str, graph.tokens), *(each["id"] for each in stored["nodes"])}
    assert {each[end] for each in stored["edges"] for end in ("source", "target")} <= known
    assert (stored["nodes"][0]["name"], stored["explained"]) == ("<i>&", graph.explained)
    with pytest.raises(WorkbenchError, match=r"\.svg or \.json"):
        graph.save(tmp_path / "g.gif")


@pytest.mark.parametrize("asked", [ASKED, circuits.behavior("a" * 40), circuits.behavior("abc" * 9, noise=[5])])
def test_no_box_of_a_drawing_hides_another(tiny, asked):
    graph = circuits.graph(tiny, asked)
    assert graph.nodes
    for size in graph.metrics:
        drawing = Drawing(graph.resized(size), 300, 200)
        assert [drawing.box_at(each.x, each.y) for each in drawing.boxes] == drawing.boxes
        assert all(0 < each.x < drawing.width and 0 < each.y < drawing.height for each in drawing.boxes)


def test_a_graph_refuses_an_intervention_that_it_could_not_draw(tiny):
    steered = tiny.with_interventions([inspection.Intervention("blocks.1.resid_pre", "scale", 2.0)])
    with pytest.raises(WorkbenchError, match="cannot account"):
        circuits.graph(steered, ASKED)


def test_the_fact_world_has_an_example_whose_graph_explains_it(fact_run):
    example = circuits.examples(fact_run.model)["fact"]
    graph = circuits.graph(fact_run.model, circuits.Behavior((example.pair,)))
    assert graph.outset.metric > 2 > -2 > graph.outset.contrast_metric
    assert graph.explained > 0.7
    many = circuits.patch(fact_run.model, circuits.behavior(*vars(example.pair).values(), slots=example.slots, count=8))
    assert (many.outset.count, many.outset.doubt) == (8, "")
