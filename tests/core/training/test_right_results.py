"""Runs one step away from the usual ones: other line lengths, bases, sizes and outcomes."""

import json
import random
import subprocess
import sys
from dataclasses import asdict, dataclass, replace

import numpy as np
import pytest
import torch

import workbench
from workbench import WorkbenchError, evaluation, training, tuning
from workbench.core.events import Notice
from workbench.core.model.config import ModelConfig
from workbench.core.model.memo import Memo
from workbench.core.model.networks import network_with
from workbench.core.model.transformer import Transformer
from workbench.core.training.batches import batch_at
from workbench.core.training.scaling import Law, Point, fit
from workbench.core.tuning.fact_records import fact_records

SMALL = {"layers": 1, "width": 32, "context": 16, "batch": 4}


def sorting(path, lines):
    """Lines of 16 characters, none of them a space."""
    rng = random.Random(0)
    numbers = ["".join(rng.choices("0123456789", k=7)) for _ in range(lines)]
    path.write_text("".join(f"{each}>{''.join(sorted(each))}\n" for each in numbers), newline="")
    return path


def records(path, listed):
    path.write_text(json.dumps(listed))
    return path


@pytest.mark.parametrize("line", [4, 16, 64, 65])
def test_windows_start_everywhere_in_a_line_and_cover_the_text(line, corpus):
    recipe = replace(training.plan(corpus, training.TrainOptions(steps=1, **SMALL)).recipe, context=64, batch=2000)
    windows = batch_at(np.arange(128_100), recipe, 0).numpy()
    assert np.bincount(windows[:, 0] % line, minlength=line).max() < 3 * 2000 / line
    assert len(np.unique(windows)) > 0.95 * 128_100


@pytest.mark.slow
def test_the_loss_is_the_same_whether_or_not_the_line_length_divides_the_context(tmp_path):
    path = sorting(tmp_path / "sort.txt", 8000)
    even, odd = (workbench.train(path, tmp_path / str(n), steps=400, context=n).val_loss for n in (64, 65))
    assert even < odd + 0.03 < 1.2


def test_a_model_without_a_space_is_scored_pinned_and_tuned(tmp_path):
    events, controls = [], training.Controls(pins=(("21>", "12"),))
    path = sorting(tmp_path / "sort.txt", 200)
    model = workbench.train(path, tmp_path / "run", steps=4, controls=controls, on_event=events.append, **SMALL).model
    ids = model.encode("21>12")
    expected = model.logits([ids[:-1]])[0, -2:].log_softmax(-1)[[0, 1], ids[-2:]].sum().item()
    assert not [each for each in events if isinstance(each, Notice)]
    assert training.read_history(tmp_path / "run").best.answers["21> → 12"] == pytest.approx(np.exp(expected), rel=1e-4)
    path = records(tmp_path / "task.json", [{"prompt": "21>", "answer": "12"}, {"prompt": "3>", "answer": "3"}])
    for options in (evaluation.TaskOptions(shots=1), evaluation.TaskOptions()):
        result = evaluation.run_task(model, evaluation.read_task(path, options), options)
    assert result.outcomes[0].answer_log_probability == pytest.approx(expected, abs=1e-4)
    assert workbench.tune(model, path, tmp_path / "tuned", steps=1, keep="last").kept_step == 1


def test_going_on_validates_at_the_recipes_context(tiny, corpus, tmp_path, monkeypatch):
    lengths, forward = set(), Transformer.forward
    monkeypatch.setattr(
        Transformer, "forward", lambda self, ids, *more: lengths.add(ids.shape[1]) or forward(self, ids, *more)
    )
    run = workbench.train(corpus, tmp_path / "run", base=tiny, steps=2, context=8)
    assert (max(lengths), run.context, run.model.network.config.context) == (8, 8, 48)


@pytest.mark.parametrize("method", ["classify", "reward"])
def test_going_on_from_a_run_with_a_head(method, tiny, corpus, tmp_path):
    listed = [
        {"prompt": f"q{n}", **({"label": n % 2} if method == "classify" else {"ranking": ["a", "b"]})} for n in range(4)
    ]
    headed = workbench.tune(tiny, records(tmp_path / "a.json", listed), tmp_path / "head", method=method, steps=1).model
    run = workbench.train(corpus, tmp_path / "run", base=headed, steps=4)
    assert (run.kept_step, run.model.network.config.outputs) == (4, None)


@pytest.mark.slow
def test_sharding_keeps_every_layers_balance_loss(corpus, tmp_path):
    norms = []
    for name, flags in (("whole", []), ("sharded", ["--shard"])):
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--nproc-per-node=2",
            "-m",
            "workbench",
        ]
        command += ["train", corpus, "--out", tmp_path / name, "--steps=2", "--layers=3", "--width=32", "--batch=4"]
        subprocess.run([*command, "--design=experts=4", "--device=cpu", *flags], check=True, capture_output=True)
        norms.append(training.open_checkpoint(tmp_path / name, 1, "cpu").network.state_dict())
    routers = [{name: x for name, x in each.items() if "router" in name} for each in norms]
    torch.testing.assert_close(*routers, atol=1e-4, rtol=1e-3)


def test_no_law_is_drawn_through_losses_that_follow_none():
    sizes = [(n, d) for n in (25_000, 100_000, 220_000) for d in (46_000, 92_000, 184_000)]
    law, rng = Law(1.5, 20, 0.35, 60, 0.4), random.Random(0)
    assert fit([Point(n, d, law.loss(n, d)) for n, d in sizes]).loss(4e5, 3e5) == pytest.approx(
        law.loss(4e5, 3e5), abs=0.01
    )
    assert fit([Point(n, d, 2.6 + 60 / d**0.4 + n / 1e6) for n, d in sizes]) is None  # larger models overfit
    assert fit([Point(n, d, 2.6 + rng.random()) for n, d in sizes]) is None


def test_an_untuned_result_says_so_and_the_last_step_can_be_kept(tiny, tmp_path):
    path = records(tmp_path / "a.json", [{"prompt": f"q{n}", "response": "yes"} for n in range(20)])
    good = workbench.tune(tiny, path, tmp_path / "good", steps=30, batch=4)
    assert f"Kept step {good.kept_step} of 30" in good.summary
    same = training.open_checkpoint(good.folder, good.kept_step)
    assert same.fingerprint() == good.model.fingerprint()
    assert training.read_history(good.folder).kept_step == good.model.step == good.kept_step

    harmful = {"steps": 2, "batch": 4, "learning_rate": 1.0}
    untuned = workbench.tune(good.model, path, tmp_path / "untuned", **harmful)
    assert (untuned.kept_step, untuned.model.fingerprint()) == (0, good.model.fingerprint())
    assert untuned.summary.startswith("The model was not tuned")
    assert workbench.tune(good.model, path, tmp_path / "last", keep="last", **harmful).kept_step == 2


def test_the_defaults_tune_a_tuned_model_on_twenty_records(fact_run, tmp_path):
    first = workbench.tune(fact_run.model, "facts", tmp_path / "a", steps=40).model
    listed = [
        {**each, "response": f"Well, {each['response']}"} for each in fact_records(tuning.TuneOptions(), True)[:20]
    ]
    second = workbench.tune(first, records(tmp_path / "a.json", listed), tmp_path / "b")
    assert 0 < second.kept_step <= second.steps < 30
    assert workbench.chat(
        second.model, [{"role": "user", "content": listed[0]["prompt"]}], temperature=0
    ).text.startswith(" Well")


def test_ppo_on_a_reward_model_tunes_the_model_that_it_came_from(fact_run, tmp_path):
    tuned = workbench.tune(fact_run.model, "facts", tmp_path / "sft", steps=4).model
    judge = workbench.tune(tuned, "facts", tmp_path / "reward", method="reward", steps=4).model
    run = workbench.tune(judge, "facts", tmp_path / "ppo", method="ppo", steps=1, learning_rate=1e-6, limit=20)
    recipe = training.read_history(run.folder).recipe
    assert (recipe.base, recipe.tuning["reward"]) == (tuned.source, judge.source)
    torch.testing.assert_close(run.model.network.state_dict(), tuned.network.state_dict(), atol=1e-4, rtol=0)
    assert "Q: " in next(iter(json.loads((run.folder / "before.json").read_bytes())["samples"]))


def test_a_new_config_field_leaves_fingerprints_alone(tiny):
    @dataclass(frozen=True, kw_only=True)
    class Later(ModelConfig):
        softcap: float | None = None

    def fingerprint(**more):
        config = Later(**asdict(tiny.network.config), **more)
        return replace(tiny, network=network_with(config, tiny.network.state_dict()), memo=Memo()).fingerprint()

    assert fingerprint() == tiny.fingerprint() != fingerprint(softcap=30.0)


def test_a_run_does_not_write_through_a_link(corpus, tmp_path):
    run = workbench.train(corpus, tmp_path / "run", steps=2, **SMALL).folder
    (run / "checkpoints").rename(home := tmp_path / "home-folder")
    (home / ".profile").touch()
    (run / "checkpoints").symlink_to(home)
    with pytest.raises(WorkbenchError, match="leads out of"):
        workbench.train(None, run, resume=True, steps=4)
    assert len(list(home.iterdir())) == 3
