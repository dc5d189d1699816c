"""The trigger index, a unit's page, search and steering. Each test runs on neurons and on features."""

import random

import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference, random_dictionary
from workbench import WorkbenchError, core, inspection
from workbench.core.events import drain
from workbench.core.inspection import triggers
from workbench.core.inspection.reference_text import reference_text
from workbench.core.inspection.views import Indexed
from workbench.core.model.edits import Edit, Update
from workbench.core.model.sites import Unit


@pytest.fixture(params=["neuron", "feature"])
def kind(request):
    return request.param


@pytest.fixture
def model(tiny):
    return tiny.with_dictionary(random_dictionary("blocks.1.resid_pre"))


@pytest.fixture
def text(tmp_path, monkeypatch):
    monkeypatch.setattr(triggers, "_BATCH_TOKENS", 500)
    rng = random.Random(0)
    (path := tmp_path / "corpus.txt").write_text("".join(rng.choices("abcdefghijklmnop", k=48 * 70)))
    return path


def coefficients(model, text, unit):
    return inspection.activation(model, text, unit.site)[0, :, unit.index]


def rows_of(path):
    return [path.read_text()[at : at + 48] for at in range(0, 48 * 63, 48)]


def test_triggers_are_the_peaks_of_different_passages_with_every_token_measured(model, kind, text):
    changed = inspection.intervene(
        model.with_edits([Edit((Update(0, torch.ones(1, 128), torch.randn(1, 32)),))]), "L0.H0*0"
    )
    inspection.index_triggers(changed, text)  # of the base weights all the same
    rows, site = rows_of(text), Unit(kind, 1, 0).site
    everything = torch.cat([inspection.activation(model, row, site) for row in rows])[:, 1:]
    for index in range(0, 64, 5):
        page, (peaks, columns) = inspection.neuron_page(model, "", Unit(kind, 1, index)), everything[..., index].max(1)
        best = [row for row in peaks.argsort(descending=True)[:10].tolist() if peaks[row] > 0]
        assert [each.place for each in page.triggers] == [48 * row + 1 + int(columns[row]) for row in best]
        for low, high, found in [(0, 1, page.triggers), *((x.low, x.high, x.triggers) for x in page.bands)]:
            for each in found:
                row, column = divmod(each.place - each.at, 48)
                assert (
                    "".join(each.tokens)
                    == each.before + each.token + each.after
                    == rows[row][column:][: len(each.tokens)]
                )
                expected = [0, *everything[row, :, index].tolist()][column:][: len(each.tokens)]
                assert each.coefficients == pytest.approx(expected, abs=1e-4)
                assert low - 1e-4 < each.coefficient / peaks.max() < high + 1e-4
        assert sum(count for _, count in page.histogram) == page.indexed_tokens == 47 * 63
        beyond = sum(count for edge, count in page.histogram if edge >= 0.375)
        assert abs(beyond - (everything[..., index] >= 0.375).sum()) <= 1  # one may round across the edge
    if kind == "neuron":
        assert inspection.findings(model).active[1] == pytest.approx(float((everything > 0).float().mean()), abs=1e-3)


def test_an_index_that_was_stopped_goes_on_in_another_process_to_the_same_end(model, tiny_folder, text, monkeypatch):
    monkeypatch.setattr(triggers, "_REPORT_SECONDS", 0)
    job = core.index_triggers(model, text)
    next(each for each in job if isinstance(each, Indexed) and each.tokens > 1000)
    job.close()
    again, read = workbench.load(tiny_folder, device="cpu"), []
    with monkeypatch.context() as counting:
        counting.setattr(triggers, "_peaks", lambda x, real=triggers._peaks: read.append(len(x)) or real(x))
        resumed = inspection.index_triggers(again, text)
    assert sum(read) == 2 * (resumed.read - 30)  # two layers
    monkeypatch.setenv("WORKBENCH_HOME", str(text.parent / "elsewhere"))
    whole = inspection.index_triggers(workbench.load(tiny_folder, device="cpu"), text)
    assert torch.equal(resumed.places, whole.places)
    assert torch.equal(resumed.counts, whole.counts)


def test_without_a_corpus_samples_grow_and_start_in_many_ways(tiny):
    few, more = (inspection.index_triggers(tiny, tokens=each).tokens for each in (2000, 9000))
    assert (few, more) == (41 * 47, 187 * 47)
    text = inspection.index_triggers(tiny).text
    assert len({bytes(row[:8].astype("uint16")) for row in text.rows(0, 64)}) > 55


def test_the_summary_names_what_a_planted_feature_fires_on_and_its_coverage_is_near_the_truth(tiny, text):
    planted = random_dictionary("blocks.0.resid_pre", k=0)
    tokens = tiny.network.token_table[list(b"abcdefghijklmnop")]
    # With the positions projected out, these read only whether the token is c, or c or d.
    wanted = torch.zeros(16, 2).index_put((torch.tensor([2, 2, 3]), torch.tensor([0, 1, 1])), torch.tensor([1, 1, 0.5]))
    tiny.network.position_table.zero_()
    planted.encoder[:2], planted.encoder_bias[:2] = torch.linalg.lstsq(tokens, wanted).solution.T, -0.01
    model = tiny.with_dictionary(planted)
    inspection.index_triggers(model, text)
    page = inspection.neuron_page(model, "abc", inspection.unit("L0.F0"))
    assert page.summary.startswith("Fires on c")
    assert "100% of its 32 strongest passages, and about 100% of its activity" in page.coverage
    assert {str(x.unit) for x in inspection.search(model, ["ac", "cb"], ["aa", "ab", "bb"], "feature")[:6]} >= {"L0.F0"}


def test_search_ranks_by_the_gap_in_standard_deviations(model, kind):
    having, lacking, site = ["a cat", "the cats"], ["a dog", "the hen", "no"], Unit(kind, 1, 0).site
    have, lack = (
        torch.stack([inspection.activation(model, [256, *f" {x}".encode()], site)[0, 1:].amax(0) for x in texts])
        for texts in (having, lacking)
    )
    found = [each for each in inspection.search(model, having, lacking, kind) if each.unit.layer == 1]
    assert found
    for each in found:
        assert each.coefficient == pytest.approx(float(have[:, each.unit.index].mean()), abs=1e-4)
        assert have[:, each.unit.index].mean() > lack[:, each.unit.index].mean() - 1e-4
    assert inspection.search(model, "a cat", kind=kind)


def test_a_triggers_causes_are_real_removals_and_real_slopes(model, kind, text):
    inspection.index_triggers(model, text)
    unit = Unit(kind, 1, 5)
    trigger = max(inspection.neuron_page(model, "", unit).triggers, key=lambda each: each.place % 48)
    passage, causes = (
        text.read_text()[trigger.place // 48 * 48 : trigger.place + 1],
        inspection.causes(model, unit, trigger),
    )
    first = len(passage) - len(causes.labels)
    removed = [coefficients(model, passage[:n] + passage[n + 1 :], unit)[-1] for n in range(first, len(passage) - 1)]
    np.testing.assert_allclose(causes.without, removed, atol=1e-4)
    for feeder, share in causes.feeders[:3]:
        weaker = inspection.intervene(model, f"{feeder}*0.99@1-")
        assert (causes.coefficient - coefficients(weaker, passage, unit)[-1]) / 0.01 == pytest.approx(share, rel=0.1)


def test_similar_units_are_those_with_the_nearest_key_and_value(model, tiny_folder):
    blocks = load_reference(tiny_folder).transformer.h
    dictionary, found = model.dictionary(1), inspection.similar(model, inspection.unit("L0.N3"))
    names = [*(f"L{n}.N{i}" for n in range(2) for i in range(128)), *(f"L1.F{i}" for i in range(64))]
    keys = torch.cat([*(each.mlp.c_fc.weight.T for each in blocks), dictionary.encoder])
    values = torch.cat([*(each.mlp.c_proj.weight for each in blocks), dictionary.decoder])
    for rows, ours in ((keys, found.by_key), (values, found.by_value)):
        nearest = torch.cosine_similarity(rows, rows[3]).topk(9).indices[1:]
        assert [str(each[0]) for each in ours] == [names[n] for n in nearest]


def test_ranking_by_effect_takes_the_likeliest_token(model, kind):
    likeliest = int(model.logits([list(b"a cat")])[0, 2, :257].argmax())
    ours = inspection.memories(model, "a cat", token=2, by="effect", kind=kind)
    assert ours.answer == model.tokenizer.label(likeliest)
    assert {each.unit.kind for each in ours.fired} == {kind}


def test_steering_adds_so_many_usual_sizes_at_its_positions(model, kind):
    unit = Unit(kind, 1, 7)
    steered = inspection.intervene(inspection.intervene(model, f"{unit}+9"), f"{unit} - 2 @1-2,4")
    assert list(map(str, steered.interventions)) == [f"{unit}-2@1-2,4"]
    usual = float(steered.interventions[0].value)
    assert (
        usual >= max(coefficients(model, ids, unit)[1:].max() for ids in drain(reference_text(model)).tolist()) - 1e-3
    )
    moved = coefficients(steered, "a cat sat", unit) - coefficients(model, "a cat sat", unit)
    np.testing.assert_allclose(moved, [-2 * usual * (n in (1, 2, 4)) for n in range(9)], atol=1e-4)
    steered = inspection.intervene(model, f"{unit}+50")
    ids = [workbench.sample(steered, "a cat", max_tokens=8, seed=0, engine=x).ids for x in ("torch", "onnx", "int8")]
    assert ids[0] == ids[1] == ids[2] != workbench.sample(model, "a cat", max_tokens=8, seed=0).ids
    before, after = inspection.steering_cost(steered)
    assert before != after


@pytest.mark.parametrize(
    ("change", "cause"),
    [("L1.H0+2", "no one direction"), ("L0.F1*0", "no features"), ("L1.F64*0", "has 64"), ("L1.N1+1@4-2", "positions")],
)
def test_a_change_that_makes_no_sense_says_why(model, change, cause):
    with pytest.raises(WorkbenchError, match=cause):
        inspection.intervene(model, change)


def test_a_features_note_stays_with_its_own_dictionary(model, tiny):
    feature, neuron = inspection.unit("L1.F2"), inspection.unit("L1.N2")
    inspection.save_note(model, feature, "Two\nlines")
    inspection.save_note(model, neuron, "One")
    assert inspection.notes(model) == {feature: "Two\nlines", neuron: "One"}
    other = tiny.with_dictionary(random_dictionary("blocks.1.resid_pre", seed=1))
    assert inspection.notes(other) == inspection.notes(tiny) == {neuron: "One"}
