import json

import pytest
import torch
from transformers import AutoTokenizer

import workbench
from tests.support import load_reference
from workbench import WorkbenchError, training, tuning
from workbench.core.text.task_sets import HELD_OUT, TRAINED_ON, read_problems
from workbench.core.training.run_folder import RunFolder
from workbench.core.tuning import grpo
from workbench.core.tuning.rollouts import step_seed
from workbench.core.tuning.tuner import Tuner


def by_luck(response, answer=None):
    """A rule under which a model with random weights is right half the time."""
    return sum(response.encode()) % 2 == 0


def test_the_loss_equals_trls(tiny, tiny_folder, tmp_path, monkeypatch):
    import trl
    from datasets import Dataset

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    monkeypatch.setattr(grpo, "is_right", by_luck)
    # The prompts are equally long, since trl pads on the left, which shifts the positions of GPT-2.
    (file := tmp_path / "a.json").write_text(json.dumps([{"prompt": f"q{n}", "answer": "y"} for n in range(9)]))
    options = {"method": "grpo", "steps": 2, "batch": 3, "group": 4, "learning_rate": 0.003, "beta": 0.5}
    run = workbench.tune(tiny, file, tmp_path / "run", **options)
    tuner = Tuner(RunFolder(run.folder), torch.device("cpu"))
    old, new = (training.open_checkpoint(run.folder, step, "cpu") for step in (1, 2))
    policy, updated = (load_reference(workbench.export(x, tmp_path / str(x.step))) for x in (old, new))

    attempts, batch = tuner.objective.attempts, tuner.batch_at(5)
    drawn, rewards = attempts(old.network, batch, 4, step_seed(0, 5))
    for response in drawn.responses[::3]:  # lengths must differ, or all ways to average over tokens agree
        response[1:] = tiny.end_ids
    monkeypatch.setattr(tuner.objective, "attempts", lambda *_: (drawn, rewards))
    rounds = tuner.objective.rounds(old.network, batch, 5)
    ours = [next(rounds).value.item()]
    old.network.load_state_dict(new.network.state_dict())  # the update between the two rounds
    ours.append(next(rounds).value.item())

    settings = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": [], "beta": 0.5}
    prompts = [{"prompt": tiny.tokenizer.decode(each)} for each in drawn.prompts]
    trainer = trl.GRPOTrainer(
        policy,
        lambda **_: rewards.flatten().tolist(),
        trl.GRPOConfig(
            tmp_path / "trl", per_device_train_batch_size=12, num_generations=4, num_iterations=2, **settings
        ),
        train_dataset=Dataset.from_list(prompts),
        processing_class=AutoTokenizer.from_pretrained(tmp_path / "1", pad_token="<|endoftext|>"),
        rollout_func=lambda *_: {"prompt_ids": drawn.prompts, "completion_ids": drawn.responses, "logprobs": None},
    )
    trainer.ref_model.load_state_dict(load_reference(tiny_folder).state_dict())
    trainer.model.eval()
    with torch.no_grad():
        inputs = trainer._generate_and_score_completions(prompts)
        theirs = [trainer.compute_loss(trainer.model, inputs).item()]
        trainer.model.load_state_dict(updated.state_dict())
        theirs.append(trainer.compute_loss(trainer.model, inputs).item())
    assert inputs["advantages"].any()
    assert trainer._metrics["eval"]["clip_ratio/region_mean"][-1] > 0
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize(
    ("response", "answer", "right"),
    [
        (" 123", "123", True),
        ("1234", "123", False),
        ("123\nand more", "123", True),
        ("", "123", False),
        ("Another way.\n#### 18", "Nine twice.\n#### 18", True),
        ("Nine twice.\n#### 19", "Nine twice.\n#### 18", False),
    ],
)
def test_an_answer_is_checked(response, answer, right):
    assert grpo.is_right(response, answer) == right


def test_it_learns_the_models_own_task_and_keeps_it(tmp_path):
    pairs = [{"prompt": f"{a}{b}{c}>", "answer": a} for a in "123" for b in "123456" for c in "123456"]
    (file := tmp_path / "first.json").write_text(json.dumps(pairs))
    start = workbench.train(file, tmp_path / "start", task=True, steps=3, device="cpu").model
    seen = tuning.preview(start, "task", tuning.TuneOptions(method="grpo"))
    first = read_problems(start.run_folder / TRAINED_ON)[0]
    assert [label for label, counts in seen.tokens[0] if counts][:-1] == [first.answer]
    assert seen.validation == len(read_problems(start.run_folder / HELD_OUT))
    tuned = workbench.tune(start, "task", tmp_path / "tuned", method="grpo", steps=20)
    assert tuned.scores["accuracy"] > tuned.scores["accuracy before"] + 0.15
    assert read_problems(tuned.folder / HELD_OUT) == read_problems(start.run_folder / HELD_OUT)


def test_bad_input(tiny, tmp_path):
    with pytest.raises(WorkbenchError, match="was not trained on a task"):
        workbench.tune(tiny, "task", tmp_path / "run", method="grpo")
    with pytest.raises(WorkbenchError, match="Beta must be above 0 for dpo"):
        tuning.TuneOptions(method="dpo", beta=0)
