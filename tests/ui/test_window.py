import csv
import shlex
import subprocess
import sys

import numpy as np
import torch
from PySide6.QtGui import QGuiApplication, QTextDocument
from PySide6.QtWidgets import QMessageBox

import workbench
from workbench.core.model.edits import Edit, Update
from workbench.core.model.tensor_files import read_tensors
from workbench.text import Corpus
from workbench.ui.widgets.basics import literal
from workbench.ui.widgets.saving import save_csv
from workbench.ui.window import Window


def test_the_first_five_minutes(app, fact_run, tiny_folder):
    train = app.panel("Train")
    app.click(train.start)
    app.until(lambda: app.state.model)
    sample = app.panel("Sample")
    app.click(sample.start)
    app.until(lambda: sample.text.result)
    assert app.panel("Attention").isVisible()
    assert train.running
    app.panel("Train")
    app.settle()
    app.until(lambda: app.steps_done == 400)
    losses = train.curves.plot.curves["training"].y
    assert losses[-1] < 1 < 5 < losses[0]
    torch.testing.assert_close(
        app.state.model.network.state_dict(), fact_run.model.network.state_dict(), atol=0, rtol=0
    )

    app.type(train.facts.search, "born in")
    assert len(train.facts.table.rows) == 100
    prompt, truth, answer = train.facts.table.rows[2]
    app.click_row(train.facts.table, 2)
    app.settle()
    assert (app.window.header.prompt.toPlainText(), app.next_token, answer) == (
        prompt,
        f"·{truth}",
        f"✓ {truth}",
    )

    seen, attention = workbench.inspect(app.state.model, prompt), app.panel("Attention")
    app.click(attention.grid, attention.grid.cell(1, 2).center().toPoint())
    app.settle()
    np.testing.assert_allclose(np.nan_to_num(attention.map.values), seen["blocks.1.attn.pattern"][2], atol=1e-5)

    memory = app.panel("Memory")
    app.click(app.window.header.tokens.viewport(), app.window.header.tokens.box(1).center())
    app.settle()
    app.click_row(memory.table, 1)
    app.settle()
    chosen = app.state.selection
    assert memory.neuron.name.text() == f"L{chosen.layer}.N{chosen.neuron}"
    np.testing.assert_allclose(
        memory.neuron.page.coefficients[1], seen[f"blocks.{chosen.layer}.mlp.post"][1, chosen.neuron], rtol=1e-4
    )

    edit = app.panel("Edit")
    target = edit.settings.target.text()
    app.click(edit.rewrite)
    app.settle()
    assert app.next_token == f"·{target}" != f"·{truth}"
    assert (prompt, truth, f"✗ {target}") in edit.facts.table.rows

    app.panel("Sample")
    app.type(sample.form.boxes["temperature"], "0")
    app.click(sample.start)
    app.settle()
    assert sample.text.result.text.startswith(f" {target}.")

    app.open_model(tiny_folder)
    assert app.state.model.name == "tiny-gpt2"
    app.window.header.models.activated.emit(0)
    app.panel("Edit")
    assert app.next_token == f"·{target}"
    edit.side.setCurrentWidget(edit.history)
    app.click(edit.history.undo)
    app.settle()
    assert app.next_token == f"·{truth}"


def test_stop_saves_and_resume_goes_on_while_another_model_is_open(app, corpus, tiny_folder, tmp_path):
    train = app.panel("Train")
    app.state.set_corpus(Corpus.of(corpus))
    train.form.boxes["steps"].setText("100000")
    app.click(train.start)
    app.until(lambda: app.steps_done > 3)
    app.click(train.start)
    assert not train.running
    app.open_model(tiny_folder)
    checkpoint = max((tmp_path / "home" / "runs").glob("*/checkpoints/step-*"))
    stopped_at = int(read_tensors(checkpoint)["optimizer.steps"])

    app.click(app.panel("Train").steering.pause)
    app.until(lambda: app.steps_done > stopped_at + 3)
    app.open_model(tiny_folder)
    listed = app.window.header.models.itemText(0)
    app.until(lambda: app.window.header.models.itemText(0) != listed)
    assert app.state.model.name == "tiny-gpt2"
    steps = train.curves.plot.curves["training"].x.tolist()
    assert steps == list(range(1, len(steps) + 1))


def test_the_window_shows_before_torch_and_closes_cleanly_mid_run(tmp_path):
    script = """
import sys
from PySide6.QtWidgets import QApplication
from tests.ui.driver import Driver
from workbench.ui.application import start
application = QApplication([])
app = Driver(start())
in_time = app.window.isVisible() and app.window.windowTitle() == "LM Workbench" and "torch" not in sys.modules
app.window.docks.panels["Train"].start.click()
app.until(lambda: app.state.model)
app.window.close()
assert in_time
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=300).returncode == 0
    assert list((tmp_path / "home" / "runs").glob("*/checkpoints/step-*"))


def test_errors_show_in_place_and_keep_the_input(app, tiny_folder, tmp_path):
    app.open_model(tmp_path)
    assert "has no config.json" in app.window.error.message.text()
    app.open_model(tiny_folder)
    assert app.window.error.isHidden()
    edit = app.panel("Edit")
    app.type(edit.settings.subject, "<b>Oslo")
    app.click(edit.rewrite)
    assert "'<b>Oslo' does not occur" in edit.error.message.text()
    assert edit.settings.subject.text() == "<b>Oslo"
    sample = app.panel("Sample")
    app.type(sample.form.boxes["top_p"], "most")
    app.click(sample.start)
    assert "Top-p must be a number" in sample.error.message.text()


def test_no_picture_is_stale(app, tiny_folder):
    app.open_model(tiny_folder)
    attention = app.panel("Attention")
    app.type(app.window.header.prompt, "typed fast")
    app.settle()
    assert attention.map.values.shape == (10, 10)
    app.panel("Memory")
    app.state.set_prompt("abc")
    assert app.panel("Attention").map.values.shape == (3, 3)
    app.state.set_prompt("x\n" * 100_001)
    app.settle()
    assert not attention.map.isVisible()
    assert "at most" in attention.error.message.text()


def test_a_copied_command_repeats_the_sample(app, tiny_folder):
    app.open_model(tiny_folder)
    app.state.set_prompt("- it's $5")
    sample = app.panel("Sample")
    app.click(sample.start)
    app.settle()
    app.click(sample.text.copy)
    command = shlex.split(QGuiApplication.clipboard().text())
    printed = subprocess.run([sys.executable, "-X", "utf8", "-m", *command], capture_output=True).stdout
    assert printed.decode() == f"- it's $5{sample.text.result.text}\n"


def test_unexported_edits_are_not_lost_unasked(app, tiny, monkeypatch):
    app.state.show(tiny.with_edits([Edit((Update(0, torch.ones(1, 128), torch.ones(1, 32)),))]))
    app.open_model(tiny.source)
    assert [model.title for model in app.state.models] == ["tiny-gpt2, 1 edit", "tiny-gpt2"]
    with monkeypatch.context() as patch:
        patch.setattr(QMessageBox, "warning", lambda *_: QMessageBox.StandardButton.Cancel)
        assert not app.window.close()


def test_layout_prompt_and_recent_models_come_back(app, tiny_folder):
    app.open_model(tiny_folder)
    app.state.set_prompt("one, two")
    app.panel("Train")
    app.window.docks.show_panel("Sample", beside=True)
    app.window.close()
    again = Window()
    again.close()
    again.deleteLater()
    assert (again.docks.shown, again.state.prompt, again.state.recent) == (
        ["Train", "Sample"],
        "one, two",
        [str(tiny_folder)],
    )


def test_text_stays_text_in_a_table_and_a_tooltip(qtbot, tmp_path):
    save_csv(tmp_path / "table.csv", [["=1+1", -1.5, "é"]])
    assert list(csv.reader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())) == [["'=1+1", "-1.5", "é"]]
    tooltip = QTextDocument()
    tooltip.setHtml(literal("<b> &lt;"))
    assert tooltip.toPlainText() == "<b> &lt;"
