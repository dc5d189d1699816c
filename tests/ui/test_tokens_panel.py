import json

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QGuiApplication
from PySide6.QtTest import QTest

import workbench
from tests.support import seed_vocabularies
from workbench.ui.panels.corpus_dialog import CorpusDialog


@pytest.fixture
def panel(app):
    return app.panel("Tokens")


def turn_to(app, panel, page):
    panel.tabs.setCurrentWidget(page)
    app.settle()
    return page


def test_typing_hovering_and_following_a_token_to_its_tree(app, panel):
    live, editor = panel.live, panel.live.editors[0]
    app.choose(panel.slots[0], "GPT-2")
    app.choose(panel.slots[1], "Bytes")
    live.set_text("🐕\xa0")
    editor.moveCursor(editor.textCursor().MoveOperation.End)
    QTest.keyClicks(editor, " strawberry")
    app.settle()
    assert editor.tokens.ids.tolist() == [8582, 238, 243, 1849, 41236]
    assert live.counts[0].text() == "5 tokens · 13 characters · 17 bytes · 3.40 bytes per token"
    assert (live.strip.chips[0].text, live.strip.chips[0].caption) == ("🐕", "f0 9f | 90 | 95")

    boxes = [box for _, box in editor.boxes()]
    assert [box.left() for box in boxes[1:]] == pytest.approx([box.right() for box in boxes[:-1]])
    assert boxes[-1].right() == pytest.approx(editor.cursorRect().left(), abs=2)
    QTest.mouseMove(editor.viewport(), (boxes[4].center() + QPointF(1, 0)).toPoint())
    app.settle()
    assert "id 41236  bytes 20 73 74" in live.detail.text()
    assert "merge rank 40,980" in live.detail.text()
    assert live.editors[1].marked == range(6, 17)

    app.click(live.strip.viewport(), live.strip.box(live.strip.selected).center())
    app.settle()
    assert panel.tabs.currentWidget() is panel.why
    assert panel.why.tree.placed[-1].text == "·strawberry"
    assert len(panel.why.strip.chips) == 5
    panel.why.slider.setValue(0)
    assert len(panel.why.strip.chips) == 17


def test_ids_copy_and_paste_and_a_file_drops(app, panel, tmp_path):
    live, dropped = panel.live, QMimeData()
    (tmp_path / "é.txt").write_text("año\r\n", encoding="utf-16", newline="")
    dropped.setUrls([QUrl.fromLocalFile(tmp_path / "é.txt")])
    live.editors[0].insertFromMimeData(dropped)
    app.settle()
    app.click(live.copy_ids)
    assert json.loads(QGuiApplication.clipboard().text()) == list("año\n".encode())
    app.click(live.examples["Code"])
    live.ids.paste()
    QTest.keyClick(live.ids, Qt.Key.Key_Return)
    app.settle()
    assert panel.bench.text == "año\n"


def test_the_current_model_is_followed_and_its_gaps_are_named(app, panel, corpus, tmp_path):
    app.open_model(workbench.train(corpus, tmp_path / "run", steps=1).folder)
    app.choose(panel.slots[1], "Characters")
    assert "'H' (U+0048) is not in this model's vocabulary" in panel.live.counts[0].text()
    panel.live.set_text("the cat")
    app.settle()
    assert panel.live.editors[0].tokens.ids.tolist() == app.state.model.encode("the cat")
    assert panel.live.editors[1].tokens.ids.tolist() == [5, 4, 3, 0, 2, 1, 5]


def test_a_missing_vocabulary_says_how_to_supply_it_and_the_browser_takes_a_large_one(app, panel):
    app.choose(panel.slots[0], "o200k (GPT-4o)")
    assert "save it as" in panel.error.message.text()
    seed_vocabularies()
    app.choose(panel.slots[0], "o200k (GPT-4o)")
    assert panel.error.isHidden()
    page = turn_to(app, panel, panel.vocabulary)
    assert page.table.model().rowCount() == 200_000
    app.choose(page.order, "frequency")
    assert page.table.rows[0][1:] == (".↵", "2e 0a", 2, 30_000)
    app.type(page.search, "strawberr")
    app.settle()
    assert 0 < page.table.model().rowCount() < 10


def test_the_lesson_steps_both_ways(app, panel):
    page = turn_to(app, panel, panel.lesson)
    for control in [page.forward] * 6 + [page.back]:
        app.click(control)
    assert [chip.text for chip in page.spelling.chips] == ["low", "est_"]
    page.corpus.setPlainText("ab ×3")
    app.settle()
    assert page.words.rows == [("ab_", 3)]


def test_costs_say_where_the_sentences_come_from(app, panel):
    page = turn_to(app, panel, panel.cost)
    assert "model-translated" in page.note.text()
    assert page.costs.tokens[page.costs.languages.index("Chinese")] == [3 * (12 + 14 + 12)]


def test_a_corpus_is_previewed_then_a_tokenizer_learned_on_it_trains_a_model(app, panel, corpus, tmp_path):
    folder = tmp_path / "texts"
    folder.mkdir()
    corpus.rename(folder / "a.txt")
    (folder / "b.jsonl").write_text('{"text": "fine"}\nbroken\n')
    app.click(panel.corpus.choose)
    dialog = panel.findChild(CorpusDialog)
    dialog.add(folder)
    app.settle()
    assert "line 2" in dialog.files.rows[1][-1]
    assert not dialog.use.isEnabled()
    app.click_row(dialog.files, 1)
    app.settle()
    app.click(dialog.use)

    page = turn_to(app, panel, panel.training)
    app.click(page.start)
    app.settle()
    app.click(page.use)
    train = app.window.docks.panels["Train"]
    train.form.boxes["steps"].setText("2")
    app.click(train.start)
    app.settle()
    assert app.window.header.models.currentText() == "texts-run-1"
    assert app.state.model.encode("the cat sat") == page.result.tokenizer.encode("the cat sat")
    assert len(app.state.model.encode("the cat sat")) == 3
