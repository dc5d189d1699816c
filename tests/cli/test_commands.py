import json
import subprocess
import sys

import numpy as np
import pytest
import typer
from safetensors.torch import load_file

import workbench
from workbench import editing, inspection
from workbench.cli.main import _with_plugins, main
from workbench.core import diagnosis
from workbench.core.text.fact_files import read_facts


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["workbench", *map(str, arguments), "--json"])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, err
        return err if status else json.loads(out)

    return run


def test_train_tokenize_inspect_sample_export(run, corpus, tmp_path):
    trained = run("train", corpus, "--out", "run", "--tokenizer", "char", "--steps", 30, "--seed", 1)
    assert (trained["steps"], trained["context"]) == (30, 64)
    assert trained["val_loss"] < 1.5
    alphabet = sorted(set(corpus.read_text()))
    assert run("tokenize", "run", corpus)["ids"] == [alphabet.index(each) for each in corpus.read_text()]

    run("inspect", "run", "the cat", "--out", "seen.safetensors")
    seen = load_file(tmp_path / "seen.safetensors")
    assert [list(seen[name].shape) for name in ("ids", "logits", "blocks.1.attn.pattern", "blocks.1.mlp.post")] == [
        [7],
        [7, len(alphabet)],
        [2, 7, 7],
        [7, 256],
    ]
    assert "already exists" in run("inspect", "run", "a", "--out", "seen.safetensors", status=2)

    options = "the", "--max-tokens", 12, "--top-k", 5, "--top-p", 0.9, "--seed", 3
    sampled = run("sample", "run", *options)
    assert sampled["text"] == "".join(alphabet[token] for token in sampled["ids"])
    assert len(sampled["ids"]) == 12
    path = run("export", "run", "--format", "transformers", "--out", "exported")["path"]
    assert run("sample", path, *options)["ids"] == sampled["ids"]


def test_edit_then_sample(run, fact_run):
    fact = read_facts(fact_run.folder / "facts.json")[0]
    result = run(
        "edit",
        fact_run.folder,
        fact.prompt,
        "--subject",
        fact.subject,
        "--target",
        fact.new_answer,
        "--out",
        "new",
    )
    assert result["before"] < 0.1 < 0.8 < result["after"]
    assert run("sample", "new", fact.prompt, "--max-tokens", 1, "--temperature", 0)["text"] == f" {fact.new_answer}"


def test_an_edit_takes_probes_and_protected_subjects(run, fact_run):
    fact, *others = read_facts(fact_run.folder / "facts.json")
    other = next(each for each in others if each.subject != fact.subject)
    wish = fact.prompt, "--subject", fact.subject, "--target", fact.new_answer, "--protect", other.subject
    result = run("edit", fact_run.folder, *wish, "--probe", other.prompt, "--save-patch", "patch")
    assert other.prompt in json.dumps(result)
    assert run("diff", fact_run.folder, fact.prompt, "--patch", "patch")["origin"][0] == result["layer"]


def test_circuit_and_graph_have_the_keys_of_the_design(run, tiny_folder, tmp_path):
    asked = tiny_folder, "a cat", "--contrast", "a dog", "--answer", "x", "--rival", "y"
    found = run("circuit", *asked)
    assert np.shape(found["heads"]) == np.shape(found["estimate"]) == (2, 4)
    graph = run("graph", *asked, "--out", "g.json")
    assert (graph["metric"], graph["contrast_metric"]) == pytest.approx(
        (found["metric"], found["contrast_metric"]), abs=1e-5
    )
    assert json.loads((tmp_path / "g.json").read_bytes())["edges"] == graph["edges"]
    assert min(len(graph["nodes"]), graph["explained"], graph["seconds"], found["seconds"]) > 0
    assert run("graph", tiny_folder, "a cat")["against"] == "the mean"
    assert "no node" in run("graph", *asked, "--knock-out", "L7.H7@1", status=2)
    assert "either a PROMPT" in run("circuit", tiny_folder, status=2)


def test_features_directions_and_steering(run, tiny_folder, corpus, tmp_path):
    trained = run(
        "train-features", tiny_folder, corpus, "--site", "blocks.1.hook_resid_pre", "--out", "d", "--seconds", 1
    )
    assert {"variance_explained", "l0", "loss_recovered", "dead"} <= trained.keys()
    assert run("dictionary", tiny_folder, "d", "--out", "copy")["variance_explained"] == trained["variance_explained"]
    feature = run("search", tiny_folder, "cat", "--lacking", "mat", "--kind", "feature", "--features", "d")["neurons"][
        0
    ]
    page = run("neuron", tiny_folder, feature["unit"], "--features", "copy", "--corpus", corpus, "--note", "c")
    assert page["causes"]["coefficient"] == pytest.approx(page["triggers"][0]["coefficient"], abs=1e-4)
    assert run("notes", tiny_folder, "--features", "d")["notes"] == {feature["unit"]: "c"}
    (tmp_path / "t.csv").write_text("text,label\n" + "".join(f"{'xy'[n % 2] * 5} {n},{n % 2}\n" for n in range(16)))
    assert run("direction", tiny_folder, "t.csv", "--out", "y.safetensors", "--shade", "xy")["accuracy"] == [1, 1]
    steered = run("steer", tiny_folder, "a", "--intervene", "y.safetensors+9", "--seed", 0)
    assert steered["steered"] != steered["plain"]
    assert steered["perplexity_after"] > steered["perplexity_before"]


def test_eval_and_compression(run, fact_run, tiny_folder, corpus, tmp_path):
    assert run("eval", fact_run.folder, "facts", "--limit", 6, "--shots", 1)["examples"] == 6
    scored = run("eval", tiny_folder, corpus, "--tokens", 200, "--stride", 10)
    assert (scored["tokens"], scored["stride"], scored["perplexity"]) == (
        199,
        10,
        pytest.approx(2 ** scored["bits_per_byte"]),
    )
    (tmp_path / "a.txt").write_bytes("Zoé\r\nran".encode())
    run("compress", tiny_folder, "a.txt", "--out", "a.z")
    run("decompress", tiny_folder, "a.z", "--out", "b.txt")
    assert (tmp_path / "b.txt").read_bytes() == "Zoé\r\nran".encode()


def test_tune_and_judge(run, fact_run):
    options = "tune", fact_run.folder, "facts", "--method", "classify", "--limit", 120, "--out", "head"
    assert run(*options, "--plan")["validation"] == 12
    assert run(*options, "--steps", 10)["steps"] == 10
    assert run("judge", "head", "Ada Balara plays the harp.")["scores"].keys() == {"birthplace", "job", "instrument"}


def test_trace_and_fact_files(run, fact_run):
    facts = fact_run.folder / "facts.json"
    fact, some = read_facts(facts)[0], ("--facts", facts, "--limit", 2)
    traced = run("trace", fact_run.folder, fact.prompt, "--subject", fact.subject)
    assert [len(traced[kind][0]) for kind in ("residual", "mlp", "attention")] == [3, 3, 3]
    assert run("trace", fact_run.folder, *some)["known"] == 2
    scored = run("edit", fact_run.folder, *some, "--each", "--seed", "0,1")
    assert [scored[name] for name in ("efficacy", "paraphrase", "neighborhood", "score")] == [100] * 4
    assert [each["seed"] for each in scored["variants"]] == [0, 1]
    assert run("edit", fact_run.folder, *some, "--save-patch", "patch")["efficacy"] == 100
    run("export", fact_run.folder, "--patch", "patch", "--out", "new")
    assert run("sample", "new", fact.prompt, "--max-tokens", 1, "--temperature", 0)["text"] == f" {fact.new_answer}"
    assert "--out" in run("edit", fact_run.folder, *some, status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train missing.txt --out run", "missing.txt"),
        ("train empty.txt --out run", "empty"),
        ("train short.txt --out run", "too short"),
        ("train binary.txt --out run", "binary"),
        ("train facts --out run --steps 5 --seconds 5", "not both"),
        ("train facts --out run --resume", "not a run folder"),
        ("train facts --out short.txt", "already exists"),
        ("train facts", "--out"),
        ("sample ./no/such/folder hi", "no file or folder"),
        ("sample . hi", "has no config.json"),
        ("sample TINY hi --max-tokens many", "--max-tokens"),
        ("sample TINY hi --device tpu", "tpu"),
        ("sample TINY hi --dtype fp4", "fp4"),
        ("edit TINY hi --subject ho --target x --out new", "does not occur"),
        ("edit TINY hi --subject hi --target x --out new --layer 7", "no layer 7"),
        ("export TINY --format gguf --out new", "gguf"),
        ("tokenize cl100k_base short.txt", "save it as"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run, tmp_path, tiny_folder, arguments, cause):
    for name, data in {"empty": b"", "short": b"Hello there", "binary": bytes(range(256)) * 9}.items():
        (tmp_path / f"{name}.txt").write_bytes(data)
    message = run(*(tiny_folder if word == "TINY" else word for word in arguments.split()), status=2)
    assert cause in message
    assert message.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_the_command_line_runs_without_qt_or_transformers(tiny_folder):
    script = "import sys, runpy; sys.modules.update(PySide6=None, transformers=None); runpy.run_module('workbench')"
    done = subprocess.run([sys.executable, "-c", script, "sample", tiny_folder, "hi", "--json"], capture_output=True)
    assert json.loads(done.stdout)["ids"]


def test_text_commands(run, corpus, tmp_path):
    (tmp_path / "b.csv").write_bytes(b"n;Story\r\n1;the mat sat\r\n")
    assert bytes(run("tokenize", "bytes", "b.csv", "--column", "story")["ids"]) == b"the mat sat"
    assert bytes(run("tokenize", "bytes", "b.csv", "--raw")["ids"]) == (tmp_path / "b.csv").read_bytes()
    listed = run(
        "corpus", f"{corpus}=2", "b.csv", "--column", "story", "--filters", "max_repetition=1", "--tokenizer", "char"
    )
    assert listed["documents"] == {"kept": 1, "too short": 1}
    assert listed["train_tokens"] == 2 * int(0.9 * corpus.stat().st_size)

    assert run("train-tokenizer", corpus, "--out", "mine", "--size", 300)["curve"][-1]["bytes_per_token"] > 2.5
    replayed = run("merges", "mine", " cat")
    assert [len(step["ids"]) for step in replayed["steps"]] == [4, 3, 2, 1]
    assert run("vocabulary", "mine", "--search", " cat")["tokens"][0]["id"] == replayed["ids"][0]
    assert run("cost", "--tokenizer", "char")["tokens"][0] == [40 + 43 + 43]


def test_inspection_commands_agree_with_the_api(run, tiny_folder, tiny, corpus):
    model = inspection.intervene(tiny, "L0.H1*0")
    seen, common = workbench.inspect(model, "the cat"), (tiny_folder, "the cat", "--intervene", "L0.H1*0")
    assert run("attention", *common, "L1.H2")["pattern"][-1] == pytest.approx(
        seen["blocks.1.attn.pattern"][2, -1].tolist(), abs=1e-5
    )
    assert run("contributions", *common, "--answer", '"x"')["logit"] == pytest.approx(
        (seen["logits"][-1, 120] - seen["logits"][-1, :257].mean()).item(), abs=1e-4
    )
    assert run("memories", *common)["fired"][0]["unit"] == str(inspection.memories(model, "the cat").fired[0].unit)
    assert run("sample", *common, "--seed", 1)["ids"] == workbench.sample(model, "the cat", seed=1).ids
    looked = run("lens", *common)
    assert (len(looked["top"]), len(looked["losses"]), looked["answer_rank"][-1]) == (2, 7, 1)
    assert len(run("heads", tiny_folder)["induction"]) == len(run("findings", tiny_folder)["agreement"]) == 2
    best = run("promoters", tiny_folder, "x")["neurons"][0]["unit"]
    page = run("neuron", tiny_folder, best, "--corpus", corpus, "--tokens", 480, "--note", "mine")
    assert (page["indexed_tokens"], page["note"]) == (470, "mine")
    assert "no token 7" in run("lens", *common, "--token", 7, status=2)
    assert "does not name a head" in run("attention", *common, "L1.N2", status=2)


def test_plan_branch_and_compare_runs(run, corpus, tmp_path):
    small = corpus, "--steps", 12, "--width", 32, "--design", "preset=GPT-2, experts=2"
    assert run("train", *small, "--out", "a", "--plan")["recipe"]["model"]["experts"] == 2
    assert not (tmp_path / "a").exists()
    first = run("train", *small, "--out", "a", "--pin", "the=>cat", "--prompt", "the")
    assert run("train", "--recipe", "a/recipe.toml", "--out", "b")["val_loss"] == first["val_loss"]
    assert run("train", "--branch", "a@6", "--out", "c", "--steps", 14)["steps"] == 14
    assert run("train", corpus, "--from", "a", "--out", "d", "--steps", 2)["val_loss"] < first["val_loss"] + 0.05
    assert [each["done"] for each in run("runs", "a", "c")["runs"]] == [12, 14]
    assert "one of learned" in run("train", corpus, "--out", "e", "--design", "positions=up", status=2)


def test_the_doctor_names_a_library_of_the_wrong_version(run, monkeypatch):
    assert run("doctor")["missing"] == []
    monkeypatch.setattr(diagnosis, "requires", lambda _: ["numpy<1", "numpy<1; python_version < '3'", "torch>=2"])
    assert run("doctor")["missing"] == [f"numpy<1: {np.__version__} is installed"]


def test_saved_edits_and_special_tokens_apply_wherever_a_model_is_read(run, tiny, tiny_folder, tmp_path):
    edited = workbench.edit(tiny, "Oz is", subject="Oz", target="x", force=True).model
    patch, prompt = editing.save_patch(edited, tmp_path / "patch"), "Oz is<|endoftext|>"
    found = run("lens", tiny_folder, prompt, "--patch", patch, "--special")
    assert found["labels"][-1] == "<|endoftext|>"
    expected, unedited = (inspection.lens(each, workbench.Special(prompt)).top_probability for each in (edited, tiny))
    np.testing.assert_allclose(found["top_probability"], expected, atol=1e-5)
    assert np.abs(expected - unedited).max() > 1e-3
    assert run("sample", tiny_folder, prompt, "--special", "--max-tokens", 1)["prompt_ids"][-1] == 256


def test_options_that_should_be_everywhere_are():
    for name, command in typer.main.get_command(_with_plugins()).commands.items():
        takes = {each.name for each in command.params}
        if "model" in takes and name != "open":
            assert "patch" in takes, name
        if takes & {"file", "files", "sources", "corpus", "facts"} and name != "decompress":
            assert "encoding" in takes, name
        if "intervene" in takes:
            assert "special" in takes, name


def test_record_files_are_previewed_in_the_encoding_and_roles_given(run, tiny_folder, tmp_path):
    (tmp_path / "a.csv").write_bytes("frage,wer,ziel,id\nя a,я,ж,1\nя b,я,ж,2\n".encode("koi8-r"))
    how = "--encoding", "koi8-r", "--plan", "--role", "prompt=frage"
    task = run("eval", tiny_folder, "a.csv", *how, "--role", "answer=ziel")
    assert (task["prompt"], task["choices"], task["unused"]) == ("я a", ["ж"], ["id", "wer"])
    facts = run("edit", tiny_folder, "--facts", "a.csv", *how, "--role", "subject=wer", "--role", "target=ziel")
    assert (facts["first"]["new_answer"], facts["unused"]) == ("ж", ["id"])
    assert (
        "Not used: id, wer" in run("tune", tiny_folder, "a.csv", "--out", "x", *how, "--role", "answer=ziel")["about"]
    )
    assert "--role ROLE=COLUMN" in run("eval", tiny_folder, "a.csv", "--plan", status=2)
    assert "PIQA" in [each["name"] for each in run("layouts")["layouts"]]


def test_an_untuned_result_is_no_success(run, tiny_folder, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"prompt": f"q{n}", "response": "yes"} for n in range(10)]))
    assert run("tune", tiny_folder, "a.json", "--out", "good", "--steps", 20)["kept_step"] > 0
    assert "not tuned" in run("tune", "good", "a.json", "--out", "bad", "--steps", 1, "--learning-rate", 1, status=1)


def test_the_doctors_check_prints_a_row_for_each_job(run):
    found = run("doctor", "--check", "--device", "cpu")
    assert (found["device"], {each["verdict"] for each in found["checks"]}) == ("cpu", {"runs"})
