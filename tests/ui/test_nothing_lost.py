import gc
import shutil
import subprocess
import sys
import weakref
import zipfile
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from PySide6.QtWidgets import QLabel, QMessageBox

import workbench
from tests.test_plugins import install
from workbench import WorkbenchError, core, inspection, workspaces
from workbench.core.model.edits import Edit, Update
from workbench.core.model.notes import read_notes
from workbench.core.storage import cache_dir, data_dir
from workbench.core.upkeep import log_path
from workbench.ui.dialogs import Settings

KILLED = """
import os, sys, torch, workbench
from PySide6.QtWidgets import QApplication
from tests.ui.driver import Driver
from workbench.core.model.edits import Edit, Update
from workbench.ui.application import start
application, model = QApplication([]), workbench.load(sys.argv[1])
app = Driver(start(device="cpu"))
app.state.set_prompt("half done")
app.state.show(model.with_edits([Edit((Update(0, torch.ones(1, 128), torch.ones(1, 32)),), "precious")]))
app.settle()
print(flush=True)
sys.stdin.read()
"""


def edited(model):
    config = model.network.config
    return model.with_edits([Edit((Update(0, torch.ones(1, config.mlp_width) / 9, torch.randn(1, config.width)),))])


def test_edits_of_a_killed_window_are_offered_back_and_those_of_a_live_one_are_not(app, tiny_folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", KILLED, tiny_folder], **pipes) as other:
        other.stdout.readline()
        assert app.window.recovery.abandoned() == []
        other.kill()
    app.window.offer_recovery()
    app.window.findChild(QMessageBox).button(QMessageBox.StandardButton.Yes).click()
    app.settle()
    assert (app.state.prompt, app.state.model.edits[0].label) == ("half done", "precious")
    assert (app.window.recovery.abandoned(), len(list(data_dir().glob("unsaved/*/*")))) == ([], 1)
    app.state.keep(app.state.model.undo())
    app.settle()
    assert not list(data_dir().glob("unsaved/*/*"))


def test_a_workspace_opens_on_another_machine(app, tiny_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_folder, tmp_path / "teachers")
    model = inspection.intervene(edited(workbench.load(folder)), "L1.N2=3")
    inspection.save_note(model, inspection.unit("L0.N1"), "look here")
    inspection.index_triggers(model, tokens=200)
    app.state.show(model)
    app.state.set_prompt("é <b>")
    app.state.select(layer=1, head=2)
    app.window.docks.arrange(["Attention", "Sample"])
    app.window.save_workspace(str(tmp_path / "lab"), workspaces.Extras(model=True, measurements=True))
    app.settle()
    assert not app.state.has_unsaved_edits(model)
    expected, view = model.logits([[1, 2, 3]]), app.window.view()

    folder.rename(tmp_path / "gone")
    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path / "students"))
    app.state.close_model()
    app.state.set_prompt("")
    app.window.docks.arrange(["Train"])
    app.window.open_workspace(tmp_path / "lab")
    app.settle()
    torch.testing.assert_close(app.state.model.logits([[1, 2, 3]]), expected)
    assert (app.window.view(), read_notes(app.state.model)) == (view, {"L0.N1": "look here"})
    assert list(core.measured_folder(app.state.model).glob("triggers-*"))
    assert not (cache_dir() / "models").exists()
    inspection.index_triggers(workbench.load(tmp_path / "gone"), tokens=200)

    app.window.menus.settings.trigger()
    settings = app.window.findChild(Settings)
    app.settle()
    assert settings.clear["models"].isEnabled()
    app.click(settings.clear["models"])
    app.settle()
    assert not (cache_dir() / "models").exists()


def test_a_run_travels_with_its_facts_and_a_stray_member_stays_in_the_archive(fact_run, tmp_path):
    folder = shutil.copytree(fact_run.folder, tmp_path / "run")
    path = workspaces.save(tmp_path / "lab", workspaces.View(), workbench.load(folder), workspaces.Extras())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../plugins/stray.py", "")
    shutil.rmtree(folder)
    assert (workspaces.load(path)[1].run_folder / "facts.json").is_file()
    assert not list(tmp_path.rglob("stray.py"))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(WorkbenchError, match="damaged"):
        workspaces.load(path)


def test_closing_a_model_frees_its_weights_whatever_has_shown_it(app, fact_run):
    app.open_model(fact_run.folder)
    edit = app.panel("Edit")
    app.click_row(edit.facts.table, 0)
    for action in (edit.rewrite, edit.trace):
        app.click(action)
        app.settle()
    for title in app.window.docks.buttons:
        app.panel(title)
    for title, action in (("Memory", "measure"), ("Sample", "start"), ("Retrieval", "start")):
        getattr(app.panel(title), action).click()
        app.settle()
    gc.freeze()
    weights = weakref.ref(app.state.model.network)
    app.state.close_model()
    app.until(lambda: weights() is None, seconds=10)


@pytest.fixture
def failing_plugins():
    panel = "def register(p):\n    p.add_panel('{}', '', build)\ndef build(state):\n    {}"
    later = "from workbench.panels import Panel\n    p = Panel(state)\n"
    later += "    p.submit('x', lambda: {}[1], print)\n    return p"
    install(early=panel.format("Early", "1 / 0"), late=panel.format("Late", later), torn="def register(")


def test_failing_plugins_are_named_logged_and_switched_off(failing_plugins, app, caplog):
    assert "torn failed" in app.window.error.message.text()
    app.click(app.window.docks.buttons["Early"])
    assert "early failed" in app.window.error.message.text()
    app.click(app.window.docks.buttons["Late"])
    app.settle()
    assert "late failed" in app.window.alert.text()
    assert [title for title, each in app.window.docks.buttons.items() if each.isHidden()] == ["Early", "Late"]
    assert "KeyError" in log_path().read_text(encoding="utf-8")
    assert app.panel("Tokens").isVisible()
    caplog.records.clear()


def test_the_bundled_plugins(app, fact_run):
    app.open_model(fact_run.folder)
    app.state.set_prompt("Mira Mardale was born in")
    retrieval = app.panel("Retrieval")
    app.type(retrieval.form.boxes["max_tokens"], "2")
    app.click(retrieval.start)
    app.settle()
    assert retrieval.result.prompt.endswith("\nMira Mardale was born in London.\nMira Mardale was born in")
    assert retrieval.result.helped == retrieval.result.alone == " London."

    embeddings = app.panel("Embeddings")
    app.click(embeddings.train)
    app.type(embeddings.query, "Paris")
    app.settle()
    cities = {"rome", "london", "berlin", "madrid", "vienna", "oslo", "cairo", "tokyo", "lima", "delhi", "sydney"}
    for kind in ("skip-gram", "cbow"):
        assert embeddings.tables[kind].rows[0][0] in cities


@pytest.fixture
def manuals_plugin():
    page = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text(encoding="utf-8")
    install(manual=page.split("```python")[1].split("```")[0])


def test_the_manuals_plugin_works(manuals_plugin, app, tiny):
    app.state.show(tiny)
    app.state.set_prompt("abc")
    assert "3 tokens" in [each.text() for each in app.panel("Length").findChildren(QLabel)]
    ids = workbench.sample(tiny, "a", max_tokens=20, temperature=0, filter="no-repeats").ids
    assert all(one != other for one, other in pairwise(ids))
