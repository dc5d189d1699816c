"""A result lands on the model that it was made for, and leaves the window as it really is."""

import csv
import threading

import numpy as np
import pytest
from PySide6.QtGui import QFontMetrics
from PySide6.QtWidgets import QFileDialog

from tests.core.text.test_layouts import LAYOUTS
from tests.test_plugins import install
from workbench import core, inspection, training, workspaces
from workbench.core.editing import scoring
from workbench.core.events import Fallback, Waiting, relabel
from workbench.ui.state import WITHDRAWN
from workbench.ui.theme import theme
from workbench.ui.widgets.curves import Curve


def saved_csv(widget, path, monkeypatch):
    monkeypatch.setattr(QFileDialog, "exec", lambda _: True)
    monkeypatch.setattr(QFileDialog, "selectedFiles", lambda _: [str(path)])
    next(each for each in widget.actions() if "CSV" in each.text()).trigger()
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def edit_panel(app, fact_run):
    app.open_model(fact_run.folder)
    panel = app.panel("Edit")
    app.click_row(panel.facts.table, 0)
    return panel


def test_a_refused_file_of_facts_cannot_be_kept_over_later_edits(app, edit_panel, monkeypatch):
    monkeypatch.setattr(scoring, "damage", lambda *_: "It does damage.")
    page = edit_panel.fact_file
    edit_panel.pages.setCurrentWidget(page)
    app.type(page.extent.boxes["limit"], "2")
    app.click(page.keep)
    app.settle()
    assert page.insist.isVisible()
    for row in (0, 3):
        app.click_row(edit_panel.facts.table, row)
        app.click(edit_panel.rewrite)
        app.settle()
    edit_panel.pages.setCurrentWidget(page)
    assert (page.insist.isVisible(), page.verdict.text(), len(app.state.model.edits)) == (False, WITHDRAWN, 2)


def test_a_model_that_is_closed_mid_edit_stays_closed(app, edit_panel, monkeypatch):
    release, edit = threading.Event(), core.edit

    def held(*given):
        result = yield from edit(*given)
        while not release.is_set():
            yield Waiting("Held")
        return result

    monkeypatch.setattr(core, "edit", held)
    app.click(edit_panel.rewrite)
    app.state.close_model()
    release.set()
    app.settle()
    assert app.state.models == []


def test_compare_turns_to_the_unedited_model(app, edit_panel, tiny):
    app.state.keep(tiny)
    other = app.panel("Sample").compare.other
    other.follow()
    assert other.currentText() == tiny.name
    app.click(app.panel("Edit").rewrite)
    app.settle()
    assert other.currentText() == "facts, unchanged"
    app.choose(other, tiny.name)
    app.state.intervene("L0.H0*0")
    app.settle()
    assert other.currentText() == tiny.name


def test_tables_and_heat_maps_save_their_numbers(app, tiny, tmp_path, monkeypatch):
    app.state.show(tiny)
    app.state.set_prompt("=a b")
    app.state.set_answer("x")
    panel, view = app.panel("Prediction"), inspection.lens(tiny, "=a b", answer="x")
    _, *rows = saved_csv(panel.ranks, tmp_path / "a.csv", monkeypatch)
    assert [int(row[1]) for row in rows] == view.answer_rank
    assert [float(row[2]) for row in rows] == pytest.approx(view.answer_probability.tolist(), rel=1e-6)
    header, *rows = saved_csv(panel.lens_map, tmp_path / "a.csv", monkeypatch)
    assert header[1:] == ["'=", "a", "·", "b"]
    assert list(map(float, rows[1][1:])) == pytest.approx(view.top_probability[1].tolist(), rel=1e-6)

    page = app.panel("Evaluate").task
    page.form.file.set_path(LAYOUTS / "letters.csv")
    app.click(page.start)
    app.settle()
    header, row = saved_csv(page.summary, tmp_path / "a.csv", monkeypatch)
    rate = page.results[0].rate()
    assert (header[3], list(map(float, row[2:5]))) == ("Accuracy (95%), low", [rate.value, *rate.interval])


@pytest.fixture
def lookalike_plugin():
    source = "from workbench.panels import ModelPanel\nclass Flow(ModelPanel):\n    title = 'Attention flow'\n"
    install(flow=source + "def register(p):\n    p.add_panel('Attention flow', '', Flow)")


def test_jobs_belong_to_their_panel(lookalike_plugin, app, tiny):
    def until_released():
        while not release.is_set():
            yield Waiting("Held")
        return "done"

    app.state.show(tiny)
    attention, sample, flow = map(app.panel, ("Attention", "Sample", "Attention flow"))
    release, results = threading.Event(), []
    flow.look(until_released, results.append)
    flow.submit("sample", until_released, results.append)
    attention.invalidate()
    sample.submit("sample", lambda: None, print)
    release.set()
    app.settle()
    assert results == ["done", "done"]


def test_the_special_tokens_switch_reaches_the_panels_and_the_workspace(app, tiny, tmp_path):
    app.state.show(tiny)
    app.state.set_prompt("a<|endoftext|>")
    panel = app.panel("Attention")
    assert len(panel.view.labels) == 14
    app.window.header.special.click()
    app.settle()
    assert (app.window.header.prediction.ids, panel.view.labels) == ([97, 256], ["a", "<|endoftext|>"])
    assert "--special" in panel.copy._command
    assert workspaces.load(workspaces.save(tmp_path / "a", app.window.view(), None, workspaces.Extras()))[0].special


def test_after_a_reward_run_ppo_is_set_against_it(app, fact_run):
    app.open_model(fact_run.folder)
    panel, folders = app.panel("Tune"), []
    app.type(panel.form.boxes["steps"], "2")
    for method in ("sft", "reward", "ppo"):
        app.choose(panel.form.choices["method"], method)
        app.click(panel.start)
        folders.append(str(panel.launcher.folder))
        app.settle()
    recipe = training.read_history(folders[2]).recipe
    assert (recipe.base, recipe.tuning["reward"]) == tuple(folders[:2])


def test_the_previews_name_the_layout_and_the_unused_fields(app, tiny):
    app.state.show(tiny)
    form = app.panel("Evaluate").task.form
    form.file.set_path(LAYOUTS / "arc.jsonl")
    app.settle()
    assert "Question: What do bees make?\nAnswer: ▸ honey" in form.preview.toPlainText()
    assert "“ARC or CommonsenseQA”. Not used: id." in form.preview.toPlainText()
    page = app.panel("Edit").fact_file
    page.file.set_path(LAYOUTS / "mquake.json")
    app.settle()
    assert "“MQuAKE”. Not used: answer, case_id." in page.left_out.text()


def test_the_status_bar_says_when_a_job_falls_back(app):
    def job():
        yield Fallback("Training goes on without a CUDA graph, more slowly: the graph could not be captured.")

    app.state.bridge.submit("any", lambda: relabel(job(), None), print, print)
    app.settle()
    shown = app.window.statusBar().fallback
    assert (shown.isVisible(), shown.text()) == (True, "Training goes on without a CUDA graph")


def test_a_missing_font_is_named(app, tiny, monkeypatch):
    monkeypatch.setattr(QFontMetrics, "inFontUcs4", lambda _, code: code < 0x900)
    app.state.show(tiny)
    app.state.set_prompt("é नमस्ते")
    app.settle()
    assert "Install Noto Sans Devanagari." in app.window.header.note.text()


def test_a_small_screen_stays_legible(app, tiny):
    app.window.resize(1366, 768)
    app.state.show(tiny)
    theme.apply("light", 1.1**3)
    try:
        panel = app.panel("Edit")
        panel.pages.setCurrentWidget(panel.methods)
        app.settle()
        header = panel.methods.table.horizontalHeader()
        assert all(header.sectionSize(n) >= header.sectionSizeHint(n) for n in range(header.count()))

        heat_map = app.panel("Prediction").lens_map
        heat_map.set_matrix(np.zeros((12, 10), np.float32), list(map(str, range(12))), ["·token"] * 10, 1.0)
        assert len(heat_map.plotItem.getAxis("left")._tickLevels[0]) == 12

        page = app.panel("Train").experiments
        page.parent().parent().setCurrentWidget(page)
        page.plot.set_axes("parameters", "loss", True, True)
        page.plot.set_curves(
            [Curve(f"{n} tokens", [25_000, 400_000], [2.4 - n / 10, 2.3 - n / 10], n, "dots") for n in range(6)]
        )
        app.pause(200)
        axis = page.plot.plotItem.getAxis("left")
        ((_, ticks),) = axis.tickValues(*axis.range, axis.height())
        assert len(list(filter(None, axis.tickStrings(ticks, 1, None)))) >= 3
        assert not page.plot.plotItem.legend.sceneBoundingRect().intersects(page.plot.plotItem.vb.sceneBoundingRect())
    finally:
        theme.apply("light", 1.0)
