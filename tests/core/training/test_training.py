import errno
import json
import os
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

import workbench
from tests.support import load_reference, shared
from workbench import WorkbenchError, core, training
from workbench.core.evaluation.ngram import trigram_loss
from workbench.core.events import Waiting, drain
from workbench.core.model import tensor_files
from workbench.core.model.networks import network_with
from workbench.core.training import scaling
from workbench.core.training.batches import batch_at
from workbench.core.training.history import differences
from workbench.core.training.optimizer import Optimizer
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Controls, Metrics, Snapshot, TrainOptions
from workbench.core.training.run_folder import RunFolder
from workbench.core.training.step import orthogonalize
from workbench.core.training.trainer import Trainer, initial_weights

SMALL = {"steps": 20, "layers": 1, "width": 32, "context": 16, "batch": 4, "dropout": 0.1}


def last_state(folder):
    return tensor_files.read_tensors(max((folder / "checkpoints").glob("step-*")))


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
    assert right >= 297
    assert fact_run.recall >= 0.995  # the last prompt or two turn on the processor's rounding


def test_every_other_window_of_the_fact_world_is_read_line_by_line(fact_run):
    run, model = RunFolder(fact_run.folder), fact_run.model
    recipe, ids, losses = run.recipe(), run.split().train, []
    for row, window in enumerate(batch_at(ids, recipe, 0)):
        ends = [n + 1 for n, token in enumerate(window[:-2].tolist()) if model.tokenizer.decode([token]) == "\n"]
        logits = torch.cat([model.logits(line[None])[0] for line in window[:-1].tensor_split(ends if row % 2 else [])])
        losses.append(float(torch.nn.functional.cross_entropy(logits, window[1:])))
    trainer = Trainer(recipe, ids, Ranks(torch.device("cpu")), False, model.merged_weights())
    assert trainer.step()[0] == pytest.approx(np.mean(losses), rel=1e-5)


@pytest.mark.slow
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


def test_a_run_killed_halfway_through_a_checkpoint_resumes_to_the_same_weights(corpus, tmp_path, straight):
    script = f"""
import psutil, sys, workbench
from workbench.core.model import tensor_files
save = tensor_files.save_file
def die_halfway(tensors, path, metadata):
    save(tensors, path, metadata)
    if "step-000010" in path.name:
        path.write_bytes(path.read_bytes()[:999])
        psutil.Process().kill()
tensor_files.save_file = die_halfway
workbench.train(*sys.argv[1:], device="cpu", **{SMALL})
"""
    assert subprocess.run([sys.executable, "-c", script, corpus, tmp_path / "run"]).returncode
    assert RunFolder(tmp_path / "run").checkpoints() == [2, 4, 6, 8]
    workbench.load(tmp_path / "run")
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
        drain(
            core.train(
                corpus,
                tmp_path / "run",
                TrainOptions(**SMALL),
                device="cpu",
                controls=Controls(snapshots=True, prompts=("the", "é")),
            ),
            meddle,
        )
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
    same = {name: recipe.flat[name] for name in (*SMALL, "weight_decay")}
    assert_same_run(timed, workbench.train(corpus, tmp_path / "again", device="cpu", **same).folder)


def test_orthogonalize_keeps_singular_vectors_and_levels_their_values():
    for shape in [(2, 16, 64), (2, 64, 16)]:
        matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        left, _, right = torch.linalg.svd(matrices, full_matrices=False)
        middle = left.mT @ orthogonalize(matrices) @ right.mT
        torch.testing.assert_close(middle, torch.eye(16).expand(2, -1, -1), atol=0.35, rtol=0)


def test_adamw_matches_torch(straight):
    recipe = replace(RunFolder(straight).recipe(), optimizer="adamw", weight_decay=0.5)
    config, generator = recipe.model, torch.Generator().manual_seed(0)
    network = network_with(config, initial_weights(config, 0)).requires_grad_()
    weight = network.blocks[0].mlp.up.weight
    twin = weight.detach().clone().requires_grad_()
    ours, theirs = (
        Optimizer(dict(network.named_parameters()), recipe),
        torch.optim.AdamW([twin], 0.01, (0.85, 0.95), 1e-10, 0.5),
    )
    ours.rate.fill_(0.01)
    for _ in range(4):
        for parameter in network.parameters():
            parameter.grad = torch.randn(parameter.shape, generator=generator)
        twin.grad = weight.grad.clone()
        ours.step()
        theirs.step()
    torch.testing.assert_close(weight, twin)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_the_captured_step_follows_the_cpu(straight):
    recipe, ids = replace(RunFolder(straight).recipe(), dropout=0.0), RunFolder(straight).split().train
    cpu, gpu = (
        Trainer(recipe, ids, Ranks(torch.device("cpu")), False),
        Trainer(recipe, ids, Ranks(torch.device("cuda")), True),
    )
    assert [gpu.step()[0] for _ in range(20)] == pytest.approx([cpu.step()[0] for _ in range(20)], abs=0.1)


def test_a_recipe_repeats_its_run_with_the_changes_made_on_the_way(corpus, tmp_path, straight):
    controls = Controls()

    def steer(event):
        if isinstance(event, Metrics) and event.step == 7:
            controls.learning_rate, controls.steps, controls.paused = 0.004, 26, True
        controls.paused &= not isinstance(event, Waiting)

    run = workbench.train(corpus, tmp_path / "run", controls=controls, on_event=steer, device="cpu", **SMALL)
    history = training.read_history(run.folder)
    assert (run.steps, *history.columns["learning_rate"][6:8]) == (26, 0.03, 0.004)
    assert_same_run(
        run.folder, workbench.train(None, tmp_path / "a", recipe=run.folder / "recipe.toml", device="cpu").folder
    )
    (tmp_path / "alone.toml").write_bytes((run.folder / "recipe.toml").read_bytes())
    assert_same_run(
        run.folder, workbench.train(None, tmp_path / "b", recipe=tmp_path / "alone.toml", device="cpu").folder
    )
    assert [row[0] for row in differences([history.recipe, RunFolder(straight).recipe()])] == ["steps", "changes"]


def test_a_branch_goes_on_as_its_parent_did_and_a_checkpoint_opens(straight, tmp_path):
    training.branch(straight, 10, tmp_path / "branch")
    assert torch.equal(
        training.open_checkpoint(straight, 10, "cpu").network.head, last_state(tmp_path / "branch")["head"]
    )
    assert_same_run(straight, workbench.train(None, tmp_path / "branch", resume=True, device="cpu").folder)
    with pytest.raises(WorkbenchError, match="no checkpoint at step 11"):
        training.branch(straight, 11, tmp_path / "other")


def test_checkpoints_stay_within_their_budget_and_spread_out(corpus, tmp_path):
    run = RunFolder(
        workbench.train(corpus, tmp_path / "run", **{**SMALL, "width": 64, "steps": 24}, checkpoint_mb=2).folder
    )
    assert sum(path.stat().st_size for path in run.path.glob("checkpoints/*")) <= 2e6
    assert run.checkpoints()[-1] == 24
    assert max(np.diff([0, *run.checkpoints()])) <= 10


def test_two_processes_cannot_train_one_run(straight):
    with RunFolder(straight).writing(), pytest.raises(WorkbenchError, match="another process"):
        workbench.train(None, straight, resume=True, steps=30)


def test_overfitting_is_pointed_out_the_best_step_opens_and_copies_are_marked(tmp_path):
    path = tmp_path / "small.txt"
    path.write_text(content := shared("corpora/shakespeare.txt").read_text()[:1500])
    controls = Controls(prompts=("First", "First Citizen:\n", "Before we ", "All:\n"), pins=(("Before we", "proceed"),))
    run = workbench.train(path, tmp_path / "run", steps=150, dropout=0, controls=controls, device="cpu")
    history = training.read_history(run.folder)
    assert f"since step {history.best.step}" in history.overfitting
    assert torch.equal(
        run.model.network.head, training.open_checkpoint(run.folder, history.best.step, "cpu").network.head
    )
    first, last = history.validated[0], history.validated[-1]
    assert first.answers["Before we → proceed"] < 0.01 < 0.5 < last.answers["Before we → proceed"]
    assert not any(copied for _, copied in first.samples["First"])
    assert any(copied and text[:24] in content for each in last.samples.values() for text, copied in each)


def test_a_run_goes_on_from_a_hub_family_model(tiny, tiny_folder, corpus, tmp_path):
    assert "go on from a trained model" in training.plan(corpus, TrainOptions(steps=5)).summary
    before = tiny.fingerprint()
    run = workbench.train(corpus, tmp_path / "run", base=tiny, steps=30, device="cpu")
    first_batch = batch_at(RunFolder(run.folder).split().train, RunFolder(run.folder).recipe(), 0)
    expected = load_reference(tiny_folder)(first_batch[:, :-1]).logits
    loss = training.read_history(run.folder).columns["loss"][0]
    assert loss == pytest.approx(
        torch.nn.functional.cross_entropy(expected.transpose(1, 2), first_batch[:, 1:]).item(), rel=1e-4
    )
    assert run.val_loss < loss - 1
    tiny.memo.clear()
    assert tiny.fingerprint() == before
    assert load_reference(workbench.export(run.model, tmp_path / "out")).config.model_type == "gpt2"


@pytest.mark.parametrize("strategy", [[], pytest.param(["--shard"], marks=pytest.mark.slow)])
def test_two_ranks_train_as_one_process_does(corpus, tmp_path, strategy):
    settings = {**SMALL, "dropout": 0, "steps": 8}
    alone = workbench.train(corpus, tmp_path / "alone", device="cpu", **settings)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = ["-m", "workbench", "train", corpus, "--out", tmp_path / "two", "--device", "cpu", "--json", *strategy]
    loopback = next(
        name for name, found in psutil.net_if_addrs().items() if any(each.address == "127.0.0.1" for each in found)
    )
    flags = [f"--{name}={value}" for name, value in settings.items()]
    done = subprocess.run(
        [*launch, *command, *flags],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback},
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["val_loss"] == pytest.approx(alone.val_loss, abs=1e-3)
    torch.testing.assert_close(last_state(tmp_path / "two"), last_state(alone.folder), atol=2e-3, rtol=0)


def test_the_trigram_baseline_equals_a_plain_count():
    rng = np.random.default_rng(0)
    train, test = rng.integers(5, size=80), rng.integers(6, size=40)
    losses = []
    for at, token in enumerate(test):
        probability = 1 / 6
        for order in range(min(at, 2) + 1):
            after = [
                train[n + order] for n in range(80 - order) if list(train[n : n + order]) == list(test[at - order : at])
            ]
            if after:
                probability = (after.count(token) + len(set(after)) * probability) / (len(after) + len(set(after)))
        losses.append(-np.log(probability))
    assert trigram_loss(train, test, 6) == pytest.approx(np.mean(losses))


def test_a_scaling_fit_recovers_a_known_law_and_a_sweep_reports_its_miss(corpus):
    law = scaling.Law(1.2, 9.0, 0.3, 40.0, 0.4)
    points = [scaling.Point(n, d, law.loss(n, d)) for n in (2e4, 1e5, 3e5) for d in (5e4, 1e5, 2e5)]
    assert scaling.fit(points).loss(1e6, 1e6) == pytest.approx(law.loss(1e6, 1e6), abs=1e-3)
    result = training.scaling_law(corpus, TrainOptions(steps=2, context=16, batch=4, layers=1))
    assert result.predicted == scaling.fit(result.points[:9]).loss(result.points[9].parameters, result.points[9].tokens)
    assert result.actual < result.points[0].loss
