import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

import workbench
from tests.support import TINY, load_reference, save_tiny, worst_kl
from workbench import WorkbenchError
from workbench.core.model import devices

IDS = torch.randint(256, (2, 40), generator=torch.Generator().manual_seed(0))
TEXT = "The Eiffel Tower is in Paris. It was built in 1889 by Gustave Eiffel's firm,\n\n and it's 330 m tall. " * 3


@pytest.mark.parametrize("name", TINY)
def test_a_family_reads_and_writes_what_transformers_does(name, tmp_path):
    expected = save_tiny(name, tmp_path / "in")(IDS).logits
    model = workbench.load(tmp_path / "in", device="cpu")
    torch.testing.assert_close(model.logits(IDS), expected, atol=1e-4, rtol=1e-4)
    exported = load_reference(workbench.export(model, tmp_path / "out"))
    torch.testing.assert_close(exported(IDS).logits, expected)


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_hub_models_match_transformers(name):
    model = workbench.load(name, device="cpu", dtype="fp32")
    ids = model.encode(TEXT)
    assert ids == AutoTokenizer.from_pretrained(name)(TEXT).input_ids
    reference = load_reference(name)
    assert worst_kl(reference(torch.tensor([ids])).logits, model.logits([ids])) < 1e-4
    for beams in (1, 3):
        expected = reference.generate(torch.tensor([ids[:5]]), max_new_tokens=6, num_beams=beams, do_sample=False)
        assert (
            workbench.sample(model, ids[:5], max_tokens=6, beams=beams, temperature=0).ids == expected[0, 5:].tolist()
        )


def test_sharded_folder(tmp_path):
    expected = save_tiny("qwen3", tmp_path, max_shard_size="20KB")(IDS).logits
    shards = sorted(tmp_path.glob("model-*.safetensors"))
    assert len(shards) > 2
    assert worst_kl(expected, workbench.load(tmp_path, device="cpu").logits(IDS)) < 1e-8
    shards[1].unlink()
    with pytest.raises(WorkbenchError, match=shards[1].name):
        workbench.load(tmp_path)


def test_a_trained_model_exports_with_the_same_logits_and_ids(fact_run, corpus, tmp_path):
    by_character = workbench.train(corpus, tmp_path / "run", steps=20, tokenizer="char", device="cpu")
    for n, (model, text) in enumerate(
        [(fact_run.model, "Ada  was born in Zürich .\n"), (by_character.model, " a  cat .\n")]
    ):
        folder = workbench.export(model, tmp_path / f"export-{n}")
        ids, tokenizer = model.encode(text), AutoTokenizer.from_pretrained(folder)
        assert tokenizer(text).input_ids == ids
        assert tokenizer.decode(ids) == text
        expected = load_reference(folder)(torch.tensor([ids])).logits
        torch.testing.assert_close(model.logits([ids]), expected, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(workbench.load(folder, device="cpu").logits([ids]), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "módel copy")


def reconfigure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model_type": "t5"}, "'t5' is not supported"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ({"scale_attn_weights": False}, "scale_attn_weights"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"auto_map": {"AutoModel": "mine.Model"}}, "auto_map"),
        ({"activation_function": "mish"}, "mish"),
        ({"n_layer": 3}, "h.2.ln_1.weight is missing"),
        ({"n_layer": 1}, "no place for"),
        ({"n_layer": "two"}, "n_layer"),
        ({"n_positions": 64}, "wpe.weight"),
        ({"n_embd": 2**16, "n_layer": 96}, "too big for memory"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(folder, changes, reason):
    reconfigure(folder, **changes)
    with pytest.raises(WorkbenchError, match=reason):
        workbench.load(folder)


def test_notes_in_a_config_are_ignored(folder, tiny):
    reconfigure(folder, unsloth_version="1", trained_by="me", attention_dropout=0.1, use_alibi=False)
    assert torch.equal(workbench.load(folder, device="cpu").logits(IDS), tiny.logits(IDS))


@pytest.mark.parametrize(
    "changes",
    [{"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}, {"use_sliding_window": True}],
)
def test_unsupported_attention_is_refused(tmp_path, changes):
    save_tiny("qwen2", tmp_path)
    reconfigure(tmp_path, **changes)
    with pytest.raises(WorkbenchError, match=r"yarn|use_sliding_window"):
        workbench.load(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_or_missing_file_is_named(folder, name):
    path = folder / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(WorkbenchError, match=f"{name} is damaged"):
        workbench.load(folder)
    path.unlink()
    with pytest.raises(WorkbenchError, match=f"has no {name}"):
        workbench.load(folder)


def test_a_tied_config_with_its_own_head_is_refused(folder):
    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    save_file({**tensors, "lm_head.weight": torch.zeros(272, 32)}, folder / "model.safetensors")
    with pytest.raises(WorkbenchError, match="ties the head"):
        workbench.load(folder)


def test_export_never_overwrites(tiny, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(WorkbenchError, match="already exists"):
        workbench.export(tiny, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_precision_falls_to_what_fits_and_can_be_chosen(tiny_folder, tiny, monkeypatch):
    assert workbench.load(tiny_folder, device="cpu", dtype="float16").placement == "cpu · fp16"
    monkeypatch.setattr(devices, "free_bytes", lambda _: tiny.network.config.parameters * 3)
    halved = workbench.load(tiny_folder, device="cpu")
    assert halved.placement == "cpu · bf16"
    assert worst_kl(tiny.logits(IDS), halved.logits(IDS)) < 0.05
    with pytest.raises(WorkbenchError, match="too big"):
        workbench.load(tiny_folder, device="cpu", dtype="fp32")


def test_the_device_check_passes_a_sound_device_and_fails_one_that_cannot_compute():
    assert devices.device_fault("cpu") is None
    assert "a small test fails" in devices.device_fault("meta")
