import shutil
import zipfile

import pytest
from PySide6.QtWidgets import QMessageBox

import workbench
from tests.ui.driver import Driver
from workbench import inspection, lessons
from workbench.core.lessons import materials
from workbench.core.workspace import Extras
from workbench.ui.application import start
from workbench.ui.figures.picture import pictures_in
from workbench.ui.lessons.parts import ProseLabel


def opened(app, source):
    app.window.open(str(source))
    app.settle()
    return app.window.lessons.dock


def follow(app, name):
    label = next(x for x in app.window.lessons.dock.page.findChildren(ProseLabel) if f'"view:{name}"' in x.text())
    label.linkActivated.emit(f"view:{name}")
    app.settle()


def choose_first(button):
    button.menu().aboutToShow.emit()
    button.menu().actions()[0].trigger()


@pytest.mark.parametrize("name", lessons.shipped())
def test_every_link_of_a_shipped_lesson_shows_what_it_says(app, name, request):
    views = lessons.read(name).page.views
    if "facts" in {each.model for each in views.values()}:
        shutil.copytree(request.getfixturevalue("fact_run").folder, materials.source_of("facts"))
    workbench.load_tokenizer("gpt2")
    dock = opened(app, name)
    assert (dock.lesson.problems, set(dock.lesson.page.links)) == ([], set(views))
    for link in dict.fromkeys(dock.lesson.page.links):
        follow(app, link)
        if asking := dock.links.asking:
            asking.button(QMessageBox.StandardButton.Yes).click()
            app.settle()
        view, now = views[link], app.window.view()
        panel = app.window.docks.panels[view.panels[0]]
        assert [x.message.text() for x in (app.window.error, panel.error, dock.error) if x.isVisible()] == [], link
        assert (now.panels, now.prompt) == (view.panels, view.prompt or now.prompt)
        assert view.selection.items() <= now.selection.items()
        assert view.states.get(panel.title, {}).items() <= (panel.inputs().shown() | panel.stored_state()).items(), link
        assert not view.model or app.state.model.source == materials.source_of(view.model)
        assert pictures_in(panel) or panel.title in ("Train", "Tune", "Edit"), link  # those wait for a button
        assert app.window.width() == 1280
        assert not panel.parentWidget().parentWidget().horizontalScrollBar().maximum(), link


def test_a_link_brings_the_bars_back_to_the_prompt_after_a_sample(app, tiny_folder, tmp_path):
    (tmp_path / "a.md").write_text('[go](view:a)\n```view a\npanel = "sample"\n```')
    app.open_model(tiny_folder)
    opened(app, tmp_path / "a.md")
    before = (panel := app.panel("Sample")).shown
    app.click(panel.start)
    app.settle()
    assert panel.shown != before
    follow(app, "a")
    assert (panel.shown.candidates[0].id, len(panel.text.tree.branches)) == (before.candidates[0].id, 1)
    assert panel.shown.chances == pytest.approx(before.chances, abs=1e-5)


def test_a_first_start_offers_the_first_lesson_and_the_next_reopens_it(app):
    app.click(app.window.welcome.layout().itemAt(1).widget())
    app.settle()
    next(iter(app.window.lessons.dock.page.cards.values())).box.setPlainText("typed just before closing")
    app.window.close()
    again = Driver(start(device="cpu"))
    again.settle()
    answers = [card.box.toPlainText() for card in again.window.lessons.dock.page.cards.values()]
    assert again.window.welcome.isHidden()
    again.window.close()
    assert answers[0] == "typed just before closing"


def test_opening_a_model_lands_on_something_to_see(app, tiny_folder):
    app.open_model(tiny_folder)
    assert app.state.prompt
    assert pictures_in(app.window.docks.panels["Walkthrough"])


def test_a_link_downloads_nothing_until_the_user_agrees(app, hub, tmp_path):
    (tmp_path / "a.md").write_text('[go](view:a)\n```view a\nmodel = "someone/tiny"\n```')
    dock = opened(app, tmp_path / "a.md")
    follow(app, "a")
    assert "someone/tiny" in dock.links.asking.text()
    assert app.window.error.isHidden()  # the hub has no such model, and has not been asked
    dock.links.asking.button(QMessageBox.StandardButton.Yes).click()
    app.settle()
    assert "someone/tiny" in app.window.error.message.text()


def everything_in(path):
    with zipfile.ZipFile(path) as archive:  # it is not compressed, so this holds the workspaces within it too
        return b"".join(name.encode() + archive.read(name) for name in archive.namelist())


def test_hand_out_answer_and_hand_in_between_two_data_folders(app, tiny, tiny_folder, tmp_path, monkeypatch):
    inspection.save_note(tiny, inspection.unit("L0.N1"), "teacher's private note")
    app.open_model(tiny_folder)
    app.state.set_prompt("the cat sat")
    app.state.intervene("L0.H1*0")
    app.state.select(layer=1, head=1, token=2)
    app.panel("Attention").restore_state({"page": "Lines", "by_value_norm": True})
    app.settle()
    (dock := app.window.lessons.dock).new()
    for insert in (dock.editor.view.click, dock.editor.view.click):
        insert()
        app.settle()
    choose_first(dock.editor.figure)
    dock.editor.question.click()
    app.click(dock.edit)
    assert dock.lesson.problems == []
    assert sorted(name[:5] for name in dock.lesson.assets) == ["figur", "model"]  # the two views share one model
    dock.page.cards["What do you notice?"].box.setPlainText("teacher's own answer")
    taught = app.window.view()
    app.window.lessons.hand_over(out := tmp_path / "out.workbench", answers=False)
    app.settle()
    for secret in ("teacher's", tiny_folder.parent.name, tmp_path.name):
        assert secret.encode() not in everything_in(out)

    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path / "student"))
    student = Driver(start(device="cpu"))
    try:
        card = opened(student, out).page.cards["What do you notice?"]
        follow(student, "attention-1")
        seen = student.window.view()
        assert (seen.prompt, seen.selection, seen.panels) == (taught.prompt, taught.selection, taught.panels)
        assert seen.states["Attention"] == taught.states["Attention"]
        assert (student.state.model.title, student.next_token) == (app.state.model.title, app.next_token)
        assert card.box.toPlainText() == ""
        choose_first(card.pin)
        card.box.setPlainText("Ça <b>marche</b>\n  =1+1")
        given = card.answer
        inspection.save_note(student.state.model, inspection.unit("L0.N2"), "student's private note")
        student.state.set_prompt("student's private prompt")
        student.window.lessons.hand_over(back := tmp_path / "in.workbench", answers=True)
        student.window.save_workspace(str(tmp_path / "all.workbench"), Extras())
        student.settle()
    finally:
        student.window.close()
    for secret in ("student's", tmp_path.name):
        assert secret.encode() not in everything_in(back)
    assert lessons.read(tmp_path / "all.workbench").answers() == {"What do you notice?": given}

    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path / "home"))
    own = dock.lesson
    assert opened(app, back).page.cards["What do you notice?"].answer == given
    assert (dock.lesson.text, own.answers()["What do you notice?"].text) == (own.text, "teacher's own answer")
    app.window.write_report(str(tmp_path / "report.html"))
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Ça &lt;b&gt;marche" in report
    assert report.count("Model: tiny-gpt2, 1 intervention. Prompt: “the cat sat”. Settings:") >= 3
