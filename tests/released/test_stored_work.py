"""What commit da0f8e2 stored opens with the results that it gave there. make.py wrote both."""

import json
import shutil
from pathlib import Path

import pytest

import workbench
from tests.released.make import HUB_MODELS, PROMPT, TEXT, logits
from workbench import WorkbenchError, editing, evaluation, inspection, sampling, training, tuning, workspaces
from workbench.core.text.fact_world import invent_facts

STORED = Path(__file__).parent / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_bytes())


def close(values):
    return pytest.approx(values, abs=1e-5)


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.fixture
def model():
    return workbench.load("run", device="cpu")


@pytest.mark.parametrize("name", HUB_MODELS)
def test_a_hub_models_fingerprint(name):
    assert workbench.load(name, dtype="fp32").fingerprint() == EXPECTED["fingerprints"][name]


@pytest.mark.parametrize("name", ["run", "dpo", "reward"])
def test_a_run_opens_and_goes_on(name):
    model = workbench.load(name, device="cpu")
    assert model.fingerprint() == EXPECTED["own fingerprints"][name]
    assert logits(model) == close(EXPECTED["logits"][name])
    assert logits(training.open_checkpoint(name, 1, "cpu")) == close(EXPECTED["checkpoints"][name])
    assert workbench.train(None, name, resume=True, steps=3, device="cpu").steps == 3


def test_a_branch_reads_the_batches_that_it_would_have():
    training.branch("run", 1, "resumed")
    workbench.train(None, "resumed", resume=True, device="cpu")
    assert training.read_history("resumed").columns["loss"].tolist() == close(EXPECTED["resumed losses"])


def test_a_head():
    assert tuning.judge(workbench.load("reward"), ["the cat", "a mat", "ran"]) == close(EXPECTED["judged"])


def test_a_patch(model):
    edited = editing.apply_patch(model, "patch.safetensors")
    assert [(each.label, each.on) for each in edited.edits] == [(f"{PROMPT} → mat", True), ("a mat ran → on", False)]
    assert logits(edited) == close(EXPECTED["edited"]) != logits(model)


def test_notes(model):
    assert inspection.neuron_page(model, PROMPT, inspection.unit("L0.N3")).note == "Fires on cats, naïvely"


def test_a_workspace():
    view, model = workspaces.load("lab.workbench", "cpu")
    assert view == workspaces.View(prompt=PROMPT, answer="mat", selection={"token": 2}, panels=["Edit", "Memory"])
    assert logits(model) == close(EXPECTED["steered"]) != EXPECTED["edited"]
    assert inspection.neuron_page(model, PROMPT, inspection.unit("L0.N3")).note == "Fires on cats, naïvely"


def test_a_tree(model):
    tree = sampling.SampleTree.load("tree.json")
    assert ([tree.ids(0), tree.ids(1)], tree.tokenizer) == (EXPECTED["tree"], model.tokenizer.fingerprint)


def test_a_log_is_resumed_and_not_measured_again(model):
    log, facts = Path("log.jsonl"), editing.read_fact_file("fact.csv")
    (scores,) = editing.score_each(model, facts, [editing.EditOptions()], log, force=True)
    assert scores.after["efficacy"].value == EXPECTED["efficacy"]
    assert scores.seconds_per_edit == EXPECTED["seconds an edit"]
    assert log.read_bytes() == (STORED / "log.jsonl").read_bytes()


def test_a_runs_facts():
    assert editing.read_fact_file("facts.json").items == invent_facts(people=2)


def test_rankings(model):
    seen = tuning.preview(model, "rankings.jsonl", tuning.TuneOptions(method="reward"))
    assert (seen.train, seen.validation, seen.problems, len(seen.tokens)) == (3, 1, [], 3)


def test_a_compressed_file(model):
    edited = editing.apply_patch(model, "patch.safetensors")
    try:
        assert evaluation.decompress(edited, Path("text.lmwz").read_bytes()) == TEXT
    except WorkbenchError as error:
        if "arithmetic differs from" not in str(error):
            raise
        pytest.skip("the model is recognised, but this processor rounds differently")
