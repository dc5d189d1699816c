"""A head's weights, two models, and a run's checkpoints."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference, save_tiny
from workbench import WorkbenchError, circuits, training
from workbench.core.text.fact_files import read_facts


def test_qk_ov_and_composition_are_the_products_of_transformers_matrices(tiny, tiny_folder):
    reference = load_reference(tiny_folder).transformer
    centring = torch.eye(32) - 1 / 32

    def matrices(layer, head):
        block, rows = reference.h[layer], slice(8 * head, 8 * head + 8)
        q, k, v = (centring @ (block.ln_1.weight[:, None] * x[:, rows]) for x in block.attn.c_attn.weight.split(32, 1))
        return q @ k.T, v @ block.attn.c_proj.weight[rows]

    found, (qk, ov) = circuits.head_weights(tiny, "abca", circuits.unit("L1.H2")), matrices(1, 2)
    for name, reader in (("Q", qk), ("K", qk.T), ("V", ov)):
        written = [matrices(0, head)[1] @ centring for head in range(4)]
        expected = [float((each @ reader).norm() / each.norm() / reader.norm()) for each in written]
        np.testing.assert_allclose(found.grids[f"{name}-composition"].values[0], expected, rtol=1e-3)

    first, block, x = *reference.h, reference.wte.weight[list(b"abc")]
    q, k, v = (each[:, 16:24] for each in block.attn.c_attn(block.ln_1(x + first.mlp(first.ln_2(x)))).split(32, 1))
    scores = q @ k.T / 8**0.5
    np.testing.assert_allclose(found.grids["QK"].values, scores - scores.mean(1, keepdim=True), atol=1e-4)
    logits = v @ block.attn.c_proj.weight[16:24] @ centring * reference.ln_f.weight @ reference.wte.weight[:257].T
    np.testing.assert_allclose(found.grids["OV"].values, (logits - logits.mean(1, keepdim=True))[:, 97:100], atol=1e-3)


def test_two_models_differ_from_the_edited_layer_at_the_subjects_last_token(fact_run):
    model = fact_run.model
    for fact, layer in zip(read_facts(fact_run.folder / "facts.json")[::150], (0, 1, 0), strict=False):
        edited = workbench.edit(
            model, fact.prompt, subject=fact.subject, target=fact.new_answer, layer=layer, force=True
        )
        found = circuits.differences(edited.model, model, fact.prompt)
        up_to_subject = fact.prompt[: fact.prompt.index(fact.subject) + len(fact.subject)]
        assert found.origin == (layer, len(model.encode(up_to_subject)) - 1)
        weights = found.grids["weights"]
        assert [(i, weights.columns[j]) for i, j in zip(*weights.values.nonzero(), strict=True)] == [(layer, "down")]
        assert not found.grids["attention"].values[: layer + 1].any()
        assert all(part.layer > layer for part, _, _ in found.neurons)
    assert circuits.differences(model, model, fact.prompt).origin is None


def test_distances_agree_with_transformers(tiny, tiny_folder, tmp_path):
    edited = workbench.edit(tiny, "the cat sat", subject="cat", target="x", steps=3, force=True).model
    folders, ids = (workbench.export(edited, tmp_path / "edited"), tiny_folder), torch.tensor([list(b"a cat")])
    ours, theirs = (load_reference(x)(ids, output_hidden_states=True, output_attentions=True) for x in folders)
    grids = circuits.differences(edited, tiny, "a cat").grids
    x, y = ours.hidden_states[1][0], theirs.hidden_states[1][0]
    np.testing.assert_allclose(grids["residual"].values[0], (x - y).norm(dim=1) / y.norm(dim=1), atol=1e-4)
    x, y = (each.logits[0].log_softmax(-1) for each in (ours, theirs))
    np.testing.assert_allclose(grids["lens"].values[1], (x.exp() * (x - y)).sum(1), atol=1e-4)
    moved = (ours.attentions[1][0] - theirs.attentions[1][0]).clamp(min=0).sum(-1).amax(-1)
    np.testing.assert_allclose(grids["attention"].values[1], moved, atol=1e-4)


def test_models_of_different_shapes_are_refused(tiny, tmp_path):
    save_tiny("llama", tmp_path / "llama")
    with pytest.raises(WorkbenchError, match="kv_heads, 4 against 2"):
        circuits.differences(tiny, workbench.load(tmp_path / "llama"), "a")


def test_a_circuit_forms_across_checkpoints(fact_run, tiny):
    model = fact_run.model
    asked = circuits.Behavior((circuits.examples(model)["fact"].pair,))
    found = circuits.formation(model, asked, circuits.checkpoints_of(model))
    assert found.metric[-1] - found.contrast_metric[-1] > 3 * abs(found.metric[0] - found.contrast_metric[0])
    then = circuits.patch(training.open_checkpoint(fact_run.folder, found.steps[2]), asked)
    expected = {str(each.part): each.value for each in then.ranked}
    assert found.records()[2] == pytest.approx(
        {"step": found.steps[2], "metric": then.outset.metric, "contrast_metric": then.outset.contrast_metric}
        | {head: expected[head] for head in found.effects},
        abs=1e-3,
    )
    with pytest.raises(WorkbenchError, match="no checkpoints"):
        circuits.formation(tiny, asked, circuits.checkpoints_of(tiny))


def test_results_show_themselves_in_a_notebook_and_give_plain_records(tiny):
    asked, head = circuits.behavior("<a&", "<b&"), circuits.unit("L1.H0")
    results = (
        circuits.patch(tiny, asked, "residual"),
        circuits.paths(tiny, asked, head),
        circuits.head_weights(tiny, "<a&", head),
        circuits.differences(tiny, tiny, "<a&"),
    )
    for result in results:
        assert ElementTree.fromstring(f"<div>{result._repr_html_()}</div>").findall(".//td")
        assert json.loads(json.dumps(result.records(), allow_nan=False)) == result.records()
