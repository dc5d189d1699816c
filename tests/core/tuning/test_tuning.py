import hashlib
import json
from itertools import combinations

import pytest
import torch
from torch.nn import functional
from transformers import AutoTokenizer

import workbench
from tests.core.sampling.test_engines import with_graph
from tests.support import load_reference, save_tiny, worst_kl
from workbench import WorkbenchError, inspection, training, tuning
from workbench.core.events import Notice
from workbench.core.training.recipe import Metrics
from workbench.core.training.run_folder import RunFolder
from workbench.core.tuning.objectives import flat
from workbench.core.tuning.ppo import advantages, clipped_loss
from workbench.core.tuning.tuner import Tuner

RECORDS = [
    {
        "prompt": f"q{n * 37}",
        "response": "yes" * (1 + n % 2),
        "ranking": ["yes", "so" * (1 + n % 3), "no"],
        "label": n % 2,
    }
    for n in range(20)
]


@pytest.fixture
def records(tmp_path):
    (tmp_path / "records.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    return tmp_path / "records.jsonl"


@pytest.fixture
def midway(tiny, tiny_folder, records, tmp_path):
    """A few steps into a run: its loss on a batch, and transformers' view of the same weights and of the base."""

    def start(method, source=records, **options):
        run = workbench.tune(
            tiny, source, tmp_path / "run", method=method, steps=3, learning_rate=0.01, batch=4, **options
        )
        tuner = Tuner(RunFolder(run.folder), torch.device("cpu"))
        model = training.open_checkpoint(run.folder, 3, "cpu")
        policy = load_reference(workbench.export(model, tmp_path / "export"))
        batch = tuner.batch_at(5)
        return (
            tuner.objective.loss(model.network, batch).value.item(),
            batch,
            model,
            policy,
            load_reference(tiny_folder),
        )

    return start


def test_sft_counts_the_response_alone(midway):
    loss, batch, model, policy, _ = midway("sft", part="lora")
    rows, counted = flat(batch)
    assert model.tokenizer.decode([rows[0][n] for n in counted[0]]) in (" yes<|endoftext|>", " yesyes<|endoftext|>")
    width = max(map(len, rows))
    labels = [
        [row[n] if n in places else -100 for n in range(width)] for row, places in zip(rows, counted, strict=True)
    ]
    ids = torch.tensor([(row + [0] * width)[:width] for row in rows])
    assert loss == pytest.approx(policy(ids, labels=torch.tensor(labels)).loss.item(), rel=1e-4)


@pytest.mark.parametrize("method", ["dpo", "kto", "reward"])
def test_preference_losses_equal_trls(method, midway, tmp_path, monkeypatch):
    import trl
    from datasets import Dataset
    from transformers import GPT2ForSequenceClassification

    monkeypatch.setattr(Dataset, "shuffle", lambda self, **_: self)  # KTO pairs each prompt with its neighbour's answer
    loss, batch, model, policy, base = midway(method)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "export", pad_token="<|endoftext|>")
    texts = [
        [model.tokenizer.decode(part) for part in (x.prompt, *(row[len(x.prompt) :] for row in x.rows))] for x in batch
    ]
    settings = {
        "output_dir": tmp_path / "trl",
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "report_to": [],
    }
    settings |= {"per_device_train_batch_size": 4}
    if method == "dpo":
        data = [dict(zip(("prompt", "chosen", "rejected"), each, strict=True)) for each in texts]
        trainer = trl.DPOTrainer(
            policy, base, trl.DPOConfig(**settings), train_dataset=Dataset.from_list(data), processing_class=tokenizer
        )
    elif method == "kto":
        data = [
            {"prompt": p, "completion": c, "label": x.label == "good"} for (p, c), x in zip(texts, batch, strict=True)
        ]
        trainer = trl.KTOTrainer(
            policy, base, trl.KTOConfig(**settings), train_dataset=Dataset.from_list(data), processing_class=tokenizer
        )
    else:
        data = [
            {"chosen": p + one, "rejected": p + other} for p, *ranked in texts for one, other in combinations(ranked, 2)
        ]
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
        policy = GPT2ForSequenceClassification.from_pretrained(tmp_path / "export", num_labels=1, pad_token_id=0)
        policy.score.weight.data = model.network.task_head.weight.data
        trainer = trl.RewardTrainer(
            policy, trl.RewardConfig(**settings), train_dataset=Dataset.from_list(data), processing_class=tokenizer
        )
    trainer.model.eval()
    with torch.no_grad():
        expected = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    assert loss == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize(
    "layout", [("text",), ("premise", "hypothesis"), ("sentence1", "sentence2"), ("query", "choices")]
)
def test_task_heads_follow_gpt_1(layout, midway, tmp_path):
    values = [[f"a{n}", ["b", f"c{n}"] if "choices" in layout else "bb"] for n in range(20)]
    listed = [{**dict(zip(layout, each, strict=False)), "label": n % 2} for n, each in enumerate(values)]
    (tmp_path / "task.json").write_text(json.dumps(listed))
    loss, batch, model, policy, _ = midway("classify", tmp_path / "task.json")
    table = torch.cat([policy.transformer.wte.weight, model.network.markers.flip(0)])
    task, language = [], []
    for example in batch:
        assert [(row[0], row.count(-2), row[-1]) for row in example.rows] == [(-1, len(layout) - 1, -3)] * len(
            example.rows
        )
        hidden = [policy.transformer(inputs_embeds=table[row][None])[0][0] for row in example.rows]
        outputs = model.network.task_head(torch.stack([each[-1] for each in hidden]))
        logits = outputs[:, 0] if "choices" in layout else outputs.sum(0)
        task.append(functional.cross_entropy(logits, torch.tensor(int(example.label[-1]))))
        for row, states in zip(example.rows, hidden, strict=True):
            language += [-policy.lm_head(states[n - 1]).log_softmax(0)[x] for n, x in enumerate(row) if x >= 0]
    assert len(batch[0].rows) == (1 if layout[0] in ("text", "premise") else 2)
    assert loss == pytest.approx((torch.stack(task).mean() + 0.5 * torch.stack(language).mean()).item(), rel=1e-4)
    texts = ["a1", "b", "c"] if "choices" in layout else ["a1", "bb"][: len(layout)]
    assert sum(tuning.judge(model, texts).values()) == pytest.approx(1)


def test_the_distillation_loss(midway, corpus):
    loss, batch, model, student, teacher = midway("distill", corpus, temperature=2, teacher_weight=0.7, limit=20)
    ids = torch.tensor(flat(batch)[0])
    taught, learnt = ((each(ids).logits[:, :-1] / 2).softmax(-1) for each in (teacher, student))
    gap = (taught * (taught / learnt).log()).sum(-1).mean()
    assert loss == pytest.approx((0.7 * 4 * gap + 0.3 * student(ids, labels=ids).loss).item(), rel=1e-4)
    assert model.network.config.layers == 1


def test_ppos_parts_equal_their_definitions():
    rewards, values, new, old = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    expected, running = [], 0
    for n in reversed(range(6)):
        running = rewards[n] + (values[n + 1] if n < 5 else 0) - values[n] + 0.95 * running
        expected.insert(0, running)
    torch.testing.assert_close(advantages(rewards, values), torch.stack(expected))
    terms = [
        gain * (min(r, 1.2) if gain > 0 else max(r, 0.8)) for r, gain in zip((new - old).exp(), rewards, strict=True)
    ]
    torch.testing.assert_close(clipped_loss(new, old, rewards), -torch.stack(terms).mean())


def test_ppo_raises_the_reward_under_its_kl_target(fact_run, tmp_path):
    result = workbench.tune(
        fact_run.model, "facts", tmp_path / "run", method="ppo", steps=10, max_tokens=2, target_kl=2, lm_weight=0.1
    )
    before = json.loads((result.folder / "before.json").read_bytes())["val_scores"]
    assert result.scores["reward"] > before["reward"] + 0.2
    assert 0 < result.scores["KL"] < 2


def test_ppo_takes_a_reward_model(tiny, records, tmp_path):
    judge = workbench.tune(tiny, records, tmp_path / "judge", method="reward", steps=10)
    scores = tuning.judge(judge.model, ["q1", "no", "yes"])
    assert scores["yes"] > scores["no"]
    workbench.tune(tiny, records, tmp_path / "run", method="ppo", steps=1, max_tokens=3, reward=str(judge.folder))
    with pytest.raises(WorkbenchError, match="not a reward model"):
        workbench.tune(tiny, records, tmp_path / "other", method="ppo", reward=str(tmp_path / "run"))


def test_a_resumed_run_that_does_harm_keeps_its_start(tiny, records, tmp_path):
    good = workbench.tune(tiny, records, tmp_path / "good", steps=30, batch=4).model
    harmful = workbench.tune(good, records, tmp_path / "run", steps=1, batch=4, learning_rate=1.0)
    resumed = workbench.train(None, harmful.folder, resume=True, steps=5, learning_rate=0.002)
    losses = [each.val_loss for each in training.read_history(harmful.folder).validated]
    assert json.loads((harmful.folder / "before.json").read_bytes())["val_loss"] < min(losses) < losses[0]
    torch.testing.assert_close(resumed.model.network.state_dict(), good.network.state_dict())


@pytest.mark.parametrize("part", ["all", "lora", "adapters", "prefix"])
def test_each_part_learns_folds_into_a_model_and_resumes_exactly(part, records, tmp_path):
    save_tiny("qwen3", tmp_path / "base")
    digest, base = hashlib.sha256((tmp_path / "base/model.safetensors").read_bytes()), workbench.load(tmp_path / "base")
    whole = workbench.tune(base, records, tmp_path / "whole", part=part, steps=6, batch=4)
    assert whole.val_loss < json.loads((whole.folder / "before.json").read_bytes())["val_loss"]

    def interrupt(event):
        if isinstance(event, Metrics) and event.step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workbench.tune(base, records, tmp_path / "cut", part=part, steps=6, batch=4, on_event=interrupt)
    resumed = workbench.train(None, tmp_path / "cut", resume=True)
    torch.testing.assert_close(resumed.model.network.state_dict(), whole.model.network.state_dict(), atol=0, rtol=0)
    assert hashlib.sha256((tmp_path / "base/model.safetensors").read_bytes()).digest() == digest.digest()

    tuner, ids = Tuner(RunFolder(whole.folder), torch.device("cpu")), torch.tensor([[1, 2, 3, 4]])
    tuner.step()
    assert worst_kl(tuner.trainable.network(ids), tuner.snapshot()(ids)) < 1e-8
    counted = sum(x.numel() for x in tuner.trainable.parameters.values() if x.ndim > 1)
    assert counted == next(each.trainable for each in tuning.costs(base.network.config, 8) if each.part == part)
    if part == "prefix":
        model, patterns = with_graph(whole.model), []
        hooked = model.logits(ids, model.call(hooks={"blocks.1.attn.pattern": patterns.append}))
        assert worst_kl(model.logits(ids), hooked) < 1e-8
        torch.testing.assert_close(
            inspection.attention(model, "\1\2\3\4", inspection.unit("L1.H3")).pattern, patterns[0][0, 3].numpy()
        )
        texts = [workbench.sample(model, "ab", seed=0, max_tokens=9, engine=each).ids for each in ("torch", "onnx")]
        assert texts[0] == texts[1]


@pytest.mark.parametrize("family", ["gpt2", "pythia", "qwen3"])
def test_peft_loads_the_adapter_and_the_export_chats(family, records, tmp_path):
    from peft import PeftModel

    reference = save_tiny(family, tmp_path / "base")
    model = workbench.tune(workbench.load(tmp_path / "base"), records, tmp_path / "run", part="lora", steps=4).model
    ids = torch.tensor([[1, 2, 3, 4]])
    assert worst_kl(reference(ids).logits, model.logits(ids)) > 1e-3
    adapted = PeftModel.from_pretrained(reference, workbench.export(model, tmp_path / "adapter", "peft"))
    assert worst_kl(adapted(ids).logits, model.logits(ids)) < 1e-8
    theirs, messages = (
        AutoTokenizer.from_pretrained(workbench.export(model, tmp_path / "whole")),
        [{"role": "user", "content": "a"}],
    )
    assert theirs.apply_chat_template(messages, add_generation_prompt=True, tokenize=False) == "Q: a\nA:"


def test_bad_records_are_named_before_the_first_step(tiny, tmp_path):
    good = [{"instruction": f"q{n}", "chosen": "a", "rejected": "b"} for n in range(3)]
    bad = [{"instruction": "q", "chosen": "a"}, {**good[0], "rejected": "a "}, {**good[0], "chosen": "a" * 99}]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, good + bad)))
    events = []
    workbench.tune(tiny, tmp_path / "pairs.jsonl", tmp_path / "run", method="dpo", steps=1, on_event=events.append)
    told = [each.text for each in events if isinstance(each, Notice)]
    assert isinstance([each for each in events if isinstance(each, Notice | Metrics)][3], Metrics)
    for text, reason in zip(
        told, ("4: rejected is missing", "5: two of the answers are equal", "6: it has"), strict=True
    ):
        assert f"line {reason}" in text


def test_every_answer_of_a_conversation_counts(tiny, tmp_path):
    turns = [
        {"from": who, "value": text}
        for who, text in zip(("system", "human", "gpt", "human", "gpt"), "sabcd", strict=True)
    ]
    (tmp_path / "chats.json").write_text(json.dumps([{"conversations": turns}]))
    seen = tuning.preview(tiny, tmp_path / "chats.json", tuning.TuneOptions(validation=str(tmp_path / "chats.json")))
    assert "".join(label for label, counts in seen.tokens[0] if counts) == "·b<|endoftext|>·d<|endoftext|>"
