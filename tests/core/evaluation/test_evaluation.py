import json
import math
import random
import shutil

import numpy as np
import pytest
import tokenizers
import torch
from scipy.stats import binomtest
from transformers import AutoTokenizer

import workbench
from tests.support import awkward_text, load_reference, shared
from workbench import WorkbenchError, evaluation, inspection
from workbench.core.evaluation.results import Rate
from workbench.core.model.transformer import Transformer
from workbench.evaluation import TaskOptions, TextOptions, read_task


def run(model, source, **options):
    return evaluation.run_task(model, read_task(source, TaskOptions(**options)), TaskOptions(**options))


def write(path, *records):
    path.write_text(
        "\n".join(each if isinstance(each, str) else json.dumps(each) for each in records), encoding="utf-8"
    )
    return path


@pytest.mark.parametrize(("name", "shots"), [("piqa", 0), ("copa", 2), ("lambada_openai", 0)])
def test_log_likelihoods_match_a_plain_transformers_loop(name, shots):
    path, hub = shared(f"tasks/{name}.jsonl"), "EleutherAI/pythia-70m" if shots else "openai-community/gpt2"
    reference, tokenizer = load_reference(hub), AutoTokenizer.from_pretrained(hub)
    outcomes = run(workbench.load(hub, dtype="fp32"), path, limit=3, shots=shots).outcomes
    for outcome, record in zip(
        outcomes, map(json.loads, path.read_text(encoding="utf-8").splitlines()[:3]), strict=True
    ):
        assert outcome.prompt.endswith(record.get("query") or record["context"])
        expected = []
        for choice in record.get("choices") or [record["continuation"]]:
            prompt, answer = tokenizer.encode(outcome.prompt), tokenizer.encode(f" {choice}")
            logs = reference(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
            expected.append(logs[range(len(answer)), answer].sum().item())
        assert outcome.log_probabilities == pytest.approx(expected, abs=0.05 if shots else 1e-3)


def test_shots_never_hold_the_question_and_random_labels_change_only_labels(tmp_path):
    path = write(tmp_path / "t.jsonl", *({"text": f"q{n}", "label": "ab"[n % 2]} for n in range(6)))
    task = read_task(path, TaskOptions(template="<{text}>"))
    true, shuffled = (task.prompts(TaskOptions(shots=4, random_labels=flag)) for flag in (False, True))
    for n, prompt in enumerate(true):
        *shots, own = prompt.split("\n\n")
        assert (len(shots), own, prompt.count(own)) == (4, f"<q{n}>", 1)
        assert all(each[-1] == "ab"[int(each[2]) % 2] for each in shots)
    assert true != shuffled
    assert [each.replace("b", "a") for each in true] == [each.replace("b", "a") for each in shuffled]


def test_bad_rows_are_named_and_long_ones_counted(tiny, tmp_path):
    good = {"query": "a", "choices": ["b", "cc"], "gold": 1}
    rows = good, "{", {**good, "gold": 2}, {**good, "query": "x" * 60}, {**good, "gold": "cc"}, {**good, "gold": "B"}
    result = run(tiny, write(tmp_path / "t.jsonl", *rows))
    assert ([each.split(":")[0] for each in result.problems], result.too_long) == (["line 2", "line 3"], ["line 4"])
    assert [each.answer for each in result.outcomes] == ["cc"] * 3
    one, other = result.outcomes[0].log_probabilities
    assert (result.outcomes[0].right, result.outcomes[0].right_normalized) == (other > one, other / 2 > one)


def test_labels_as_spreadsheets_write_them(tmp_path):
    task = read_task(write(tmp_path / "t.csv", "text,label", "a,1.0", "b,0", "c,#N/A", "d,NaN"), TaskOptions())
    assert ([each.answer for each in task.examples.items], len(task.examples.problems)) == (["1", "0"], 2)
    listed = json.dumps([{"query": "a", "choices": ["b", "c"], "gold": 1.0}], indent=1)
    assert read_task(write(tmp_path / "t.jsonl", listed), TaskOptions()).examples.items[0].answer == "c"


def test_any_columns_can_be_picked(tmp_path):
    path = write(tmp_path / "t.csv", "Quiz", "Frage;Eins;Zwei;Richtig", "2+2 {x};3;4;4")
    with pytest.raises(WorkbenchError, match="no header"):
        read_task(path, TaskOptions())
    task = read_task(path, TaskOptions(columns={"prompt": "frage", "choices": "Eins,Zwei", "answer": "Richtig"}))
    assert (task.prompts(TaskOptions()), task.examples.items[0].answer) == (["2+2 {x}"], "4")


def test_the_fact_task_across_checkpoints_kinds_and_an_edit(fact_run):
    model, options = fact_run.model, TaskOptions(limit=30)
    assert run(model, "facts", limit=30, kind="short answer").rate().value == 1
    points = evaluation.checkpoint_curve(evaluation.checkpoints_of(model), read_task("facts", options), options)
    assert points[0].result.log_probability < -1 < -0.1 < points[-1].result.log_probability
    edited = workbench.edit(model, "Mira Mardale was born in", subject="Mira Mardale", target="Rome").model
    flips = evaluation.flipped(run(model, "facts", limit=30), run(edited, "facts", limit=30))
    assert [(one.said, other.said) for one, other in flips] == [("London", "Rome")]


def test_sst2_opens_and_bag_of_words_beats_the_majority():
    options = TaskOptions(train=str(shared("tasks/sst2_train.tsv")))
    task = read_task(shared("tasks/sst2_dev.tsv"), options)
    assert (len(task.pool), task.examples.items[0].answer) == (6920, "positive")
    majority, near, logistic = evaluation.baselines(task).values()
    assert (majority.right, majority.count) == (444, 872)
    assert 0.6 < near.value < logistic.value < 0.85


def test_intervals_are_wilsons():
    for right, count in ((0, 5), (3, 10), (90, 91)):
        assert Rate(right, count).interval == pytest.approx(
            binomtest(right, count).proportion_ci(method="wilson"), abs=1e-4
        )


@pytest.mark.parametrize(("window", "stride"), [(48, 24), (10, 1), (7, 7), (48, 5)])
def test_perplexity_equals_a_token_by_token_loop(tiny, tiny_folder, tmp_path, window, stride):
    text, reference = "Zoé sat on the mat, and then she ran off to the sea. " * 2, load_reference(tiny_folder)
    ids, nats = list(text.encode()), 0
    for at in range(1, len(ids)):
        stop = min(len(ids), window + 1 + stride * max(0, math.ceil((at - window) / stride)))
        nats -= (
            reference(torch.tensor([ids[max(0, stop - window - 1) : at]])).logits[0, -1].log_softmax(-1)[ids[at]].item()
        )
    found = evaluation.text_score(tiny, write(tmp_path / "t.txt", text), TextOptions(window=window, stride=stride))
    assert (found.perplexity, found.bits_per_byte) == pytest.approx(
        (np.exp(nats / 107), nats / 107 / np.log(2)), rel=1e-4
    )


def test_any_text_round_trips_near_its_cross_entropy(tiny):
    rng = random.Random(0)
    for text in ("", "\r\n", *(awkward_text(rng) for _ in range(4))):
        packed = evaluation.compress(tiny, text)
        assert evaluation.decompress(tiny, packed.data) == text
        assert len(packed.data) - packed.header_bytes <= 1.01 * packed.cross_entropy_bytes + 8
    ids = [256, *b"hello there"]
    bits = -tiny.logits([ids[:-1]])[0, :, :257].log_softmax(-1)[range(11), ids[1:]].sum() / np.log(2)
    assert evaluation.compress(tiny, "hello there").cross_entropy_bytes == pytest.approx(float(bits) / 8, rel=1e-4)


def test_a_compressed_file_is_refused_and_never_garbled(tiny, tiny_folder, tmp_path, monkeypatch):
    data = evaluation.compress(tiny, "the cat sat on the mat").data
    with pytest.raises(WorkbenchError, match="another model"):
        evaluation.decompress(inspection.intervene(tiny, "L0.H0*0"), data)
    with pytest.raises(WorkbenchError, match="cannot be restored"):
        evaluation.decompress(tiny, data[:33] + bytes([data[33] ^ 255]) + data[34:])
    real = Transformer.unembed
    monkeypatch.setattr(Transformer, "unembed", lambda *given: real(*given) * (1 + 1e-6))
    with pytest.raises(WorkbenchError, match="arithmetic differs from"):
        evaluation.decompress(tiny, data)

    folder = shutil.copytree(tiny_folder, tmp_path / "nfc")
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.normalizer = tokenizers.normalizers.NFC()
    backend.save(str(folder / "tokenizer.json"))
    with pytest.raises(WorkbenchError, match="would alter"):
        evaluation.compress(workbench.load(folder), "e\u0301")
