import ast
import random
import sys
from pathlib import Path

import pytest
import torch

import workbench
from workbench.cli.main import main
from workbench.core.events import drain
from workbench.core.plugins import plugin_folder, plugins
from workbench.core.storage import resource

PLUGIN = """
def register(plugin):
    plugin.add_filter("only-a", only_a)
    plugin.add_filter("broken", lambda logits, ids: 1 / 0)
    plugin.add_edit_method("nudge", nudge)
    plugin.add_tokenizer("two", two)

def only_a(logits, ids):
    logits[:, 97] += 1000
    return logits

def nudge(model, statement, options):
    import torch
    from workbench.editing import Update
    return Update(0, torch.ones(1, 128), torch.ones(1, 32))

def two():
    import tokenizers
    return tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1}, []))
"""


def install(**sources):
    plugin_folder().mkdir(parents=True)
    for name, source in sources.items():
        (plugin_folder() / f"{name}.py").write_text(source)


def test_a_plugin_adds_a_filter_an_edit_method_and_a_tokenizer(tiny, tiny_folder, monkeypatch, capsys):
    install(mine=PLUGIN, bad="raise SystemExit('no')")
    assert workbench.sample(tiny, "x", max_tokens=3, filter="only-a").text == "aaa"
    edited = workbench.edit(tiny, "a is", subject="a", target="b", method="nudge", force=True)
    assert (edited.variant, edited.model.updates[0].keys.sum()) == ("nudge", 128)
    assert workbench.load_tokenizer("two").encode("ba") == [1, 0]
    assert [each.name for each in plugins() if each.failure] == ["bad"]

    monkeypatch.setattr(sys, "argv", ["workbench", "sample", str(tiny_folder), "x", "--filter", "broken"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "mine failed and was switched off: ZeroDivisionError" in capsys.readouterr().err
    with pytest.raises(workbench.WorkbenchError, match="must be one of none, not"):
        workbench.sample(tiny, "x", filter="only-a")


def test_an_entry_point_is_found(tmp_path, monkeypatch):
    (tmp_path / "elsewhere.py").write_text(PLUGIN)
    (about := tmp_path / "elsewhere-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: elsewhere\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[lm_workbench.plugins]\nfar = elsewhere:register\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert workbench.load_tokenizer("two").encode("ab") == [0, 1]


def test_bundled_plugins_use_the_public_api_alone():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in Path(resource("plugins")).rglob("*.py")]
    modules = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name for name in modules if name.startswith("workbench.")} == {"workbench.panels", "workbench.plugins"}


def test_an_analogy_is_the_nearest_direction(tiny):
    plugins()
    from workbench_plugin_embeddings.spaces import model_space

    table = tiny.network.token_table[:257]
    unit = torch.nn.functional.normalize(table - table.mean(0))
    cosines = unit @ torch.nn.functional.normalize(unit[97] - unit[98] + unit[99], dim=0)
    cosines[97:100] = -1
    found = model_space(tiny).nearest("a - b + c")
    assert [place for place, _ in found] == cosines.topk(15).indices.tolist()


@pytest.mark.parametrize("kind", ["skip-gram", "cbow"])
def test_word2vec_brings_together_the_words_that_share_their_company(kind, tmp_path, monkeypatch):
    plugins()
    from workbench_plugin_embeddings import spaces

    rng, topics = random.Random(0), [[f"t{topic}w{word}" for word in range(8)] for topic in range(30)]
    (tmp_path / "a.txt").write_text("\n".join(" ".join(rng.choices(rng.choice(topics), k=8)) for _ in range(1000)))
    monkeypatch.setattr(spaces, "_WORDS_SEEN", 80_000)
    space = drain(spaces.word2vec_space(tmp_path / "a.txt", kind))
    for first, *others in topics:
        assert {space.labels[place] for place, _ in space.nearest(first)[:7]} == set(others)
