import json
import re

import numpy as np
import pytest
import torch

import workbench
from workbench import WorkbenchError, training
from workbench.core.text.task_sets import HELD_OUT, TASKS, TRAINED_ON, read_problems, with_calls_answered
from workbench.core.training.run_folder import RunFolder

TINY = {"layers": 1, "width": 32, "device": "cpu"}


def truth(task, prompt):
    if task == "sorting":
        return "".join(digit * prompt.count(digit) for digit in "123456789")
    if task == "copying":
        return prompt.partition(">")[0].partition(prompt[-1])[2]
    total = sum(map(int, prompt[:-1].split("+")))
    return str(total % 97 if task == "modular-addition" else total)


@pytest.mark.parametrize("task", TASKS)
def test_a_built_in_task_is_right_seeded_and_leaks_no_prompt(task):
    problems = TASKS[task].problems(0.25, seed=1)
    trained_on, held_out = ({each.prompt for each in side} for side in (problems.train, problems.held_out))
    assert not trained_on & held_out
    assert len(held_out) / len(trained_on | held_out) == pytest.approx(0.25, abs=0.001)
    assert problems.held_out == TASKS[task].problems(0.25, seed=1).held_out
    assert all(len(each.prompt) > max(map(len, held_out)) for each in problems.longer[:20])
    for prompt, answer in problems.held_out[:500] + problems.longer:
        assert re.split("[> ]", with_calls_answered(answer))[-1] == truth(task, prompt)
        assert all(int(a) + int(b) + int(c) == int(d) for a, b, c, d in re.findall(r"(\d)\+(\d)\+(\d)=(\d+)", answer))


@pytest.fixture
def task_file(tmp_path):
    words = [f"{a}{b}{'x' * n}" for a in "abcd" for b in "efgh" for n in range(3)]
    (tmp_path / "own.csv").write_text("Question;Answer\n" + "".join(f"{x}?;{x[1] * len(x)}\n" for x in words))
    return tmp_path / "own.csv"


def answer_nats(model, problems):
    """One problem at a time, with no padding."""
    nats = []
    for prompt, answer in problems:
        asked, answered = model.encode(prompt), [*model.tokenizer.encode(answer), *model.end_ids]
        logs = model.logits([asked + answered[:-1]])[0, len(asked) - 1 :].log_softmax(-1)
        nats += (-logs[range(len(answered)), answered]).tolist()
    return np.mean(nats)


def test_the_loss_is_on_answers_alone_and_accuracy_is_that_of_greedy_decoding(task_file, tmp_path):
    run = workbench.train(task_file, tmp_path / "run", task=True, held_out=0.5, steps=30, **TINY)
    trained_on, held_out = (read_problems(run.folder / name) for name in (TRAINED_ON, HELD_OUT))
    assert (len(trained_on), len(held_out), RunFolder(run.folder).recipe().batch) == (24, 24, 24)
    step_21 = RunFolder(run.folder).metrics()[0][20]
    assert step_21.loss == pytest.approx(answer_nats(training.open_checkpoint(run.folder, 20), trained_on), abs=1e-4)
    assert run.val_loss == pytest.approx(answer_nats(run.model, held_out), abs=1e-4)
    right = [workbench.sample(run.model, x, temperature=0, max_tokens=5).text == y for x, y in held_out]
    assert 0 < run.accuracy == pytest.approx(np.mean(right))
    assert [each.right for each in training.attempts(run.model) if each.held_out] == right
    by_length = training.accuracy_by_length(run.model)
    assert by_length.lengths == [3, 4, 5]
    assert np.average(by_length.accuracy, weights=by_length.counts) == pytest.approx(run.accuracy)


def test_a_task_run_branches_repeats_and_goes_on_from_a_model(task_file, tmp_path, tiny):
    run = workbench.train(task_file, tmp_path / "run", task=True, steps=8, batch=5, **TINY)
    training.branch(run.folder, 3, tmp_path / "branch")
    (tmp_path / "recipe.toml").write_bytes((run.folder / "recipe.toml").read_bytes())
    repeats = [
        workbench.train(None, tmp_path / "branch", resume=True, device="cpu"),
        workbench.train(None, tmp_path / "beside", recipe=run.folder / "recipe.toml", device="cpu"),
        workbench.train(None, tmp_path / "alone", recipe=tmp_path / "recipe.toml", device="cpu"),
    ]
    assert {each.model.fingerprint() for each in repeats} == {run.model.fingerprint()}
    further = workbench.train(task_file, tmp_path / "further", task=True, base=tiny, steps=8, device="cpu")
    losses = training.read_history(further.folder).columns["loss"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("records", "options", "reason"),
    [
        ([{"prompt": "a", "answer": "b"}] * 3, {}, "two different prompts"),
        ([{"prompt": f"{n}" * 2000, "answer": "b"} for n in range(3)], {}, "1,023 tokens"),
        ([{"prompt": f"{n}" * 9, "answer": "b"} for n in range(3)], {"context": 4}, "more than the context"),
        ([{"text": "no answers here"}], {}, "prompt"),
    ],
)
def test_a_task_that_cannot_be_trained_is_refused(records, options, reason, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(records))
    with pytest.raises(WorkbenchError, match=reason):
        workbench.train(tmp_path / "a.json", tmp_path / "run", task=True, steps=2, **options)
    assert not (tmp_path / "run").exists()


def test_the_spectrum_finds_a_planted_wave(tmp_path):
    model = workbench.train("modular-addition", tmp_path / "run", steps=1, batch=8, **TINY).model
    angles, (u, v) = torch.arange(97)[:, None] * 2 * torch.pi * 11 / 97, torch.linalg.qr(torch.randn(32, 2))[0].T
    model.network.token_table[:97] = 5 + 3 * (angles.cos() * u + angles.sin() * v)
    found = training.spectrum(model)
    assert (found.frequency, found.shares[10]) == (11, pytest.approx(1))
    assert np.linalg.norm(found.circle, axis=1) == pytest.approx(3, abs=1e-4)


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_task_on_an_accelerator(cuda, dtype, task_file, tmp_path):
    run = workbench.train(task_file, tmp_path / "run", task=True, steps=6, layers=1, width=32, dtype=dtype)
    assert run.model.network.device.type == "cuda"
    assert len(training.attempts(run.model)) == 45
    assert training.accuracy_by_length(run.model).lengths
