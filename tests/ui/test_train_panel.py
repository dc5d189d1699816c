import numpy as np
import pytest
import torch
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from workbench import core, training
from workbench.core.training.recipe import Metrics
from workbench.text import Corpus


@pytest.fixture
def train(app, corpus):
    panel = app.panel("Train")
    app.state.set_corpus(Corpus.of(corpus))
    for name, value in {"steps": 24, "layers": 1, "width": 32, "context": 16}.items():
        panel.form.boxes[name].setText(str(value))
    return panel


def test_plan_queue_compare_travel_and_branch(app, train):
    app.click(train.plan)
    app.settle()
    assert "4,096 attention, 8,192 feed-forward" in train.status.text()
    app.state.set_prompt("the")
    train.side.setCurrentWidget(train.samples)
    app.type(train.samples.answer, "cat")
    app.click(train.samples.pin)
    app.click(train.start)
    app.choose(train.design.choices["preset"], "llama")
    app.click(train.queue)
    app.settle()
    app.until(lambda: app.steps_done == 24 and train.watcher.shown.folder.name.endswith("-2"))
    assert "Step 24" in train.samples.text.toPlainText()

    train.side.setCurrentWidget(train.runs)
    app.click_row(train.runs.table, 0)
    app.until(lambda: len(train.watcher.histories) == 2)
    assert ("gated", "True | False") in train.runs.recipes.rows
    shown = train.watcher.shown
    app.choose(train.curves.unit, "bits per byte")
    curves = train.curves.plot.curves
    np.testing.assert_allclose(curves[f"{shown.folder.name} training"].y, shown.columns["loss"] / np.log(2))
    np.testing.assert_allclose(curves["uniform guess"].y, np.log2(shown.recipe.model.vocab_size))
    app.choose(train.curves.measure, "pinned answers")
    assert len(train.curves.plot.curves[f"{shown.folder.name} the → cat"].y) == 12

    train.steering.time.setValue(2)
    app.settle()
    assert torch.equal(app.state.model.network.head, training.open_checkpoint(shown.folder, 6, "cpu").network.head)
    app.type(train.steering.rate, "0.001")
    app.click(train.steering.branch)
    app.settle()
    app.until(lambda: "branch" in train.watcher.shown.folder.name and app.steps_done == 24)
    assert train.watcher.shown.columns["learning_rate"][5:7].tolist() == [0.03, 0.001]


def test_pause_change_the_rate_and_extend(app, train):
    train.form.boxes["steps"].setText("10000")
    app.click(train.start)
    app.until(lambda: app.steps_done)
    app.click(train.steering.pause)
    app.until(lambda: app.state.bridge.tasks["train"].progress.label == "Paused")
    paused_at = training.read_history(train.launcher.folder).steps_done
    app.type(train.steering.rate, "0.002")
    QTest.keyClick(train.steering.rate, Qt.Key.Key_Return)
    app.click(train.steering.extend)
    app.click(train.steering.pause)
    app.until(lambda: app.steps_done > paused_at)
    (change,) = train.watcher.shown.recipe.changes
    assert (change.step, change.learning_rate, change.steps) == (paused_at, 0.002, 15001)


def test_a_run_written_elsewhere_is_followed(app, train, corpus, tmp_path):
    job = core.train(corpus, tmp_path / "elsewhere", training.TrainOptions(steps=50), device="cpu")
    steps = (event for event in job if isinstance(event, Metrics))
    next(steps)
    train.runs.follow(tmp_path / "elsewhere")
    for expected in (2, 3):
        next(steps)
        app.until(lambda expected=expected: app.steps_done == expected)
    job.close()
    assert train.status.text() == "elsewhere: step 3 of 50."


def test_scaling_in_one_click(app, train):
    page = train.experiments
    train.form.boxes["steps"].setText("2")
    train.restore_state(train.stored_state() | {"page": "Experiments", "vary": "Scaling law"})
    app.click(page.start)
    app.settle()
    assert "a miss of" in page.note.text()
    assert list(page.plot.curves)[3:] == ["larger run", "predicted", "law at its compute"]
    assert len(page.table.rows) == 10


def test_an_experiment_is_set_up_by_a_link_stopped_resumed_and_opened(app, train):
    page, link = train.experiments, {"page": "Experiments", "vary": "Weight decay", "values": "0, 11", "seeds": 2}
    train.form.boxes["steps"].setText("4")
    train.restore_state(train.stored_state() | link)
    app.click(page.start)
    assert (train.error.isVisible(), page.running) == (True, False)
    page.values.setText("0, 1.2")
    app.click(page.start)
    app.until(lambda: page.results)
    app.click(page.start)
    app.settle()
    app.click(page.resume)
    app.settle()
    assert page.note.text().startswith("4 of 4 runs have ended, of 4 steps each.")
    assert {name: bool(x.band) for name, x in page.plot.curves.items()} == {
        "weight decay 0": True,
        "weight decay 1.2": True,
    }
    page.table.row_chosen.emit(5)
    app.settle()
    assert app.state.model.run_folder.name == "weight_decay-1.2-seed-1"

    page.values.clear()
    page.open_folder(app.state.model.run_folder.parent)
    app.settle()
    assert page.values.text() == "0, 1.2"
    stored, rows = train.stored_state(), page.table.rows
    assert page.results.folder not in str(stored)
    page.table.set_rows([])
    train.restore_state(stored)
    assert (page.table.rows, page.resume.isVisible()) == (rows, False)
