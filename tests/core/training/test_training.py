import errno
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import workbench
from tests.support import shared
from workbench import WorkbenchError, core
from workbench.core.events import drain
from workbench.core.model import tensor_files
from workbench.core.model.transformer import Transformer
from workbench.core.training.optimizer import Optimizer, orthogonalize
from workbench.core.training.recipe import Metrics, Snapshot, TrainOptions
from workbench.core.training.run_folder import RunFolder
from workbench.core.training.trainer import Trainer, initial_weights

SMALL = {"steps": 20, "layers": 1, "width": 32, "context": 16, "batch": 4, "dropout": 0.1}


def last_state(folder):
    (path,) = (folder / "checkpoints").glob("step-*")
    return tensor_files.read_tensors(path)


def assert_same_run(one, other):
    torch.testing.assert_close(last_state(one), last_state(other), atol=0, rtol=0)
    losses = [
        [json.loads(line)["loss"] for line in (f / "metrics.jsonl").read_text().splitlines()] for f in (one, other)
    ]
    assert losses[0] == losses[1]


@pytest.fixture
def straight(corpus, tmp_path):
    return workbench.train(corpus, tmp_path / "straight", device="cpu", **SMALL).folder


def test_the_fact_world_is_learned(fact_run):
    facts = json.loads((fact_run.folder / "facts.json").read_text())
    right = 0
    for rewrite in (fact["requested_rewrite"] for fact in facts):
        prompt = rewrite["prompt"].format(rewrite["subject"])
        said = workbench.sample(fact_run.model, prompt, max_tokens=1, temperature=0).text
        right += said == f" {rewrite['target_true']['str']}"
    assert len(facts) == 300
    assert min(right / 300, fact_run.recall) >= 0.98


def test_shakespeare_reaches_nanogpts_loss(tmp_path):
    assert workbench.train(shared("corpora/shakespeare.txt"), tmp_path / "run", steps=360).val_loss < 1.88


def test_val_loss_covers_the_whole_last_tenth(corpus, tmp_path):
    run = workbench.train(corpus, tmp_path / "run", device="cpu", **SMALL)
    text = corpus.read_text()
    ids, losses = run.model.encode(text[int(len(text) * 0.9) :]), []
    for start in range(0, len(ids) - 1, 16):
        window = ids[start : start + 17]
        losses += [
            -row[token]
            for row, token in zip(run.model.logits([window[:-1]])[0].log_softmax(-1), window[1:], strict=True)
        ]
    assert len(losses) == len(ids) - 1
    assert run.val_loss == pytest.approx(np.mean(losses), rel=1e-5)


def test_a_cancelled_run_opens_and_resumes_to_the_same_weights(corpus, tmp_path, straight):
    job = core.train(corpus, tmp_path / "run", TrainOptions(**SMALL), device="cpu")
    next(event for event in job if isinstance(event, Metrics) and event.step == 10)
    job.close()
    assert last_state(tmp_path / "run")["optimizer.steps"] == 10
    assert workbench.sample(workbench.load(tmp_path / "run"), "the", max_tokens=3).text
    workbench.train(corpus, tmp_path / "run", resume=True, device="cpu")
    assert_same_run(straight, tmp_path / "run")


def test_a_killed_run_resumes_to_the_same_weights(corpus, tmp_path, straight):
    script = f"""
import os, sys, workbench
workbench.train(*sys.argv[1:], device="cpu", on_event=lambda e: getattr(e, "step", 0) == 10 and os._exit(9), **{SMALL})
"""
    assert subprocess.run([sys.executable, "-c", script, corpus, tmp_path / "run"]).returncode == 9
    workbench.train(corpus, tmp_path / "run", resume=True, device="cpu")
    assert_same_run(straight, tmp_path / "run")


def test_looking_at_a_run_does_not_change_it_nor_it_the_callers_random_state(corpus, tmp_path, straight):
    def meddle(event):
        if isinstance(event, Snapshot):
            workbench.sample(event.model, "the")
            workbench.inspect(event.model, "the")
            event.model.network.token_table.zero_()
        torch.manual_seed(5)
        torch.set_grad_enabled(False)

    with torch.enable_grad():
        drain(core.train(corpus, tmp_path / "run", TrainOptions(**SMALL), device="cpu", snapshots=True), meddle)
    assert_same_run(straight, tmp_path / "run")
    state = torch.get_rng_state()
    workbench.train(corpus, tmp_path / "again", **SMALL)
    assert torch.equal(state, torch.get_rng_state())


def test_a_nan_stops_the_run_and_the_good_checkpoint_opens(corpus, tmp_path, monkeypatch):
    step = Trainer.step

    def poisoned(trainer):
        if trainer.steps_done == 12:
            trainer.state()["head"].fill_(torch.nan)
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", poisoned)
    with pytest.raises(WorkbenchError, match="nan at step 13"):
        workbench.train(corpus, tmp_path / "run", **SMALL)
    assert workbench.inspect(workbench.load(tmp_path / "run"), "the")["logits"].isfinite().all()


def test_a_full_disk_stops_the_run_and_loses_nothing(corpus, tmp_path, monkeypatch, straight):
    def fill_disk(event):
        def half_write(_, path, __):
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")

        if isinstance(event, Metrics) and event.step == 10:
            patch.setattr(tensor_files, "save_file", half_write)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        workbench.train(corpus, tmp_path / "run", device="cpu", on_event=fill_disk, **SMALL)
    workbench.load(tmp_path / "run")
    workbench.train(corpus, tmp_path / "run", resume=True, device="cpu")
    assert_same_run(straight, tmp_path / "run")


def test_a_run_is_never_overwritten_or_changed_by_a_resume(corpus, straight):
    with pytest.raises(WorkbenchError, match="already holds a run"):
        workbench.train(corpus, straight, **SMALL)
    with pytest.raises(WorkbenchError, match="width is 32"):
        workbench.train(corpus, straight, resume=True, width=64)
    with pytest.raises(WorkbenchError, match="not facts"):
        workbench.train("facts", straight, resume=True)
    assert workbench.train(corpus, straight, resume=True, steps=25).steps == 25


def test_a_run_too_big_for_memory_is_refused_before_it_starts(corpus, tmp_path):
    with pytest.raises(WorkbenchError, match="GB are free"):
        workbench.train(corpus, tmp_path / "run", steps=1, width=8192, layers=96)
    assert not (tmp_path / "run").exists()


def test_a_time_budget_becomes_a_recipe_that_repeats_by_steps(corpus, tmp_path):
    timed = workbench.train(corpus, tmp_path / "timed", seconds=1, device="cpu").folder
    recipe = RunFolder(timed).recipe()
    same = {name: getattr(recipe, name) for name in (*SMALL, "weight_decay")}
    assert_same_run(timed, workbench.train(corpus, tmp_path / "again", device="cpu", **same).folder)


def test_orthogonalize_keeps_singular_vectors_and_levels_their_values():
    for shape in [(2, 16, 64), (2, 64, 16)]:
        matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        left, _, right = torch.linalg.svd(matrices, full_matrices=False)
        middle = left.mT @ orthogonalize(matrices) @ right.mT
        torch.testing.assert_close(middle, torch.eye(16).expand(2, -1, -1), atol=0.35, rtol=0)


def test_the_adam_half_matches_torch(tiny):
    config, generator = tiny.network.config, torch.Generator().manual_seed(0)
    network = Transformer.with_weights(config, initial_weights(config, 0)).requires_grad_()
    twin = network.token_table.detach().clone().requires_grad_()
    ours, theirs = Optimizer(network, 0.02, 0.5, 0.0), torch.optim.Adam([twin], 0.01, (0.85, 0.95), 1e-10)
    ours.rate_scale.fill_(1)
    for _ in range(4):
        for parameter in network.parameters():
            parameter.grad = torch.randn(parameter.shape, generator=generator)
        twin.grad = network.token_table.grad.clone()
        ours.step()
        theirs.step()
    torch.testing.assert_close(network.token_table, twin)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_the_captured_step_follows_the_cpu(straight):
    recipe, ids = replace(RunFolder(straight).recipe(), dropout=0.0), RunFolder(straight).split().train
    cpu, gpu = (
        Trainer(recipe, ids, torch.device("cpu"), False),
        Trainer(recipe, ids, torch.device("cuda"), True),
    )
    assert [gpu.step() for _ in range(20)] == pytest.approx([cpu.step() for _ in range(20)], abs=0.1)
