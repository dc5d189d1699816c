import json
import shutil
from pathlib import Path

import pytest
from PySide6.QtWidgets import QTabWidget

from tests.ui.driver import Driver
from tests.ui.test_figures import check_export
from workbench.core.storage import data_dir
from workbench.core.workspace import Extras
from workbench.text import train_tokenizer
from workbench.ui.application import start
from workbench.ui.figures.picture import pictures_in

FACT = "Mira Mardale was born in"
STATES = {
    "Tokens": {"tokenizer_2": "Characters", "text": "a\xa0b <b>\nc", "merges": 3, "spell": "newest"},
    "Train": {"side": "Runs", "tokenizer": "Bytes", "seconds": 7, "log_y": True, "smooth": 2},
    "Tune": {"method": "ppo", "reward": "sings", "steps": 9},
    "Memory": {"page": "Search", "side": "Value", "find": "promote a word", "words": "London", "one_layer": True},
    "Features": {"layer": 0, "seconds": 5, "text": "The corpus chosen in Train"},
    "Prediction": {"page": "Contributions", "rival": "Rome"},
    "Circuits": {"page": "Weights", "noise": [0, 1], "rival": "Rome", "weights": "Composition", "nodes": 4},
    "Embeddings": {"word": "London"},
    "Edit": {"subject": "Mira Mardale", "new_answer": "Rome", "probes": "Mira Mardale plays -> stay", "facts": 1},
    "Directions": {"name": "places", "having": "in Rome\nin Paris", "lacking": "the piano\nthe drums"},
    "Sample": {"tokens": 4, "temperature": 0.5, "seed": 1, "shading": "Entropy", "stop_at": "x"},
    "Evaluate": {"view": "Flipped", "shots": 1, "examples": 4, "tokens": 128},
    "Retrieval": {"passages": 1},
}


@pytest.fixture
def faults(app):
    told = []
    app.state.failed.connect(told.append)
    return told


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)]
    return [value]


def press(app, title, *buttons):
    panel = app.panel(title)
    for each in buttons:
        each(panel).click()
        app.settle()
    assert panel.error.isHidden(), panel.error.message.text()
    return panel


def shown(app, titles, look):
    """What `look` makes of each picture, on every page of these panels."""
    found = {}
    for title in titles:
        panel = app.panel(title)
        for pages in panel.findChildren(QTabWidget) or [QTabWidget()]:
            before = pages.currentIndex()
            for place in [*filter(pages.isTabVisible, range(pages.count())), before]:
                pages.setCurrentIndex(place)
                app.settle()
                found |= {key: look(x) for x in pictures_in(panel) if (key := (title, x.title)) not in found}
    return found


def numbers(picture):
    return [[f"{x:.4g}" if isinstance(x, float) else str(x) for x in row] for row in picture.numbers()]


def test_every_panel_comes_back_in_another_window_and_every_picture_exports(
    app, faults, fact_run, tmp_path, monkeypatch
):
    app.open_model(fact_run.folder)
    app.state.set_prompt(FACT)
    app.window.docks.restore(STATES)
    press(app, "Tokens")
    edit = press(app, "Edit", lambda x: x.trace, lambda x: x.fact_file.score, lambda x: x.rewrite)
    edit.pages.setCurrentWidget(edit.locate)
    sample = press(app, "Sample", lambda x: x.start)
    sample.pages.setCurrentWidget(sample.compare)
    press(app, "Sample", lambda x: x.start)
    press(app, "Evaluate", lambda x: x.task.compare, lambda x: x.task.by_shots, lambda x: x.text.start)
    press(app, "Retrieval", lambda x: x.start)
    states = app.window.docks.states()
    assert not faults
    for title, state in STATES.items():
        assert {key: states[title].get(key) for key in state} == state
    assert None not in leaves(states)
    assert not [each for each in leaves(states) if str(tmp_path.parents[1]) in str(each)]

    with_results = ["Train", "Edit", "Sample", "Evaluate", "Retrieval"]
    before = shown(app, with_results, numbers)
    del before["Train", "Runs"]  # those of this data folder
    assert len(shown(app, STATES, check_export)) > 40
    app.window.save_workspace(str(tmp_path / "lab.workbench"), Extras())
    app.settle()
    states = app.window.docks.states()

    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path / "other home"))
    other = Driver(start(device="cpu"))
    try:
        other.state.failed.connect(faults.append)
        other.window.open_workspace(tmp_path / "lab.workbench")
        other.settle()
        assert not faults
        assert other.window.docks.states() == json.loads(json.dumps(states))
        after = shown(other, with_results, numbers)
        assert {key: after.get(key) for key in before} == before
        assert other.window.docks.panels["Edit"].report.verdict.text() == edit.report.verdict.text()

        other.window.docks.restore({title: {} for title in STATES})
        left = other.window.docks.states()
        assert {title: list(left[title]) for title in left.keys() & STATES} == {
            x: ["results"] for x in with_results[1:]
        }

        other.state.keep(other.state.model.undo().undo())
        other.window.docks.restore({"Edit": states["Edit"]})
        assert "stored report cannot be used: it is of another model" in faults.pop()
    finally:
        other.window.close()
        other.window.deleteLater()


def test_what_cannot_be_restored_is_named_and_the_rest_is_taken(app, faults, tiny_folder):
    app.open_model(tiny_folder)
    damaged = [
        ("Memory", {"page": "Serch", "words": "cat"}, "page cannot be 'Serch': choose from Firing, By layer, Search"),
        ("Memory", {"pgae": "Search", "words": "cat"}, "There is no setting “pgae”; it has page, side"),
        ("Sample", {"stop_at": ["a"]}, "stop_at cannot be ['a']: Expected `str`"),
        ("Sample", 3, "What is stored for Sample is damaged"),
        ("Sample", {"results": {"tree": {"tree": {"prompt": 1}}}}, "Its stored tree cannot be used"),
        ("Sample", {"results": {"forest": 1}}, "It keeps no result “forest”"),
        ("Features", {"layer": 10**30}, "it goes from 0 to 1"),
        ("Tune", {"reward": str(tiny_folder)}, "give a word, and not a folder"),
        ("Tokens", {"tokenizer": str(tiny_folder)}, "or give a hub name"),
        ("Tokens", {"results": {"tokenizers": {"mine": str(tiny_folder)}}}, "did not come with the workspace"),
    ]
    for title, state, message in damaged:
        app.window.docks.restore({title: state})
        assert message in faults.pop()
    assert app.window.docks.states() == {"Memory": {"words": "cat"}}


def test_a_value_waits_for_the_job_that_fills_its_control(app, faults):
    app.window.docks.restore({"Tokens": {"page": "Watch BPE learn", "merges": 3}})
    lesson = app.panel("Tokens").lesson
    app.until(lambda: lesson.story.text().startswith("Merge 3 "), seconds=10)
    app.window.docks.restore({"Tokens": {"page": "Watch BPE learn", "merges": 150}})
    app.until(lambda: faults, seconds=10)
    assert "merges cannot be 150: it goes from 0 to" in faults[0]


def test_a_restored_tokenizer_is_downloaded_only_when_asked_for(app, faults):
    app.window.docks.restore({"Tokens": {"tokenizer_2": "cl100k (GPT-4)"}})
    panel = app.panel("Tokens")
    assert (len(panel.bench.tokenizers), panel.error.isHidden(), faults) == (1, True, [])
    app.click(panel.download)
    app.settle()
    assert "cl100k" in panel.error.message.text()  # the tests have no host to download from


def test_a_tokenizer_of_ones_own_travels_as_a_file_and_displaces_none(app, faults, corpus, tiny_folder, tmp_path):
    own = data_dir() / "tokenizers" / "mine"
    train_tokenizer(corpus, size=270, out=own)
    panel = app.panel("Tokens")
    app.choose(panel.slots[0], "mine")
    panel.slots[1].addItem(str(tiny_folder))  # as Enter does
    app.choose(panel.slots[1], str(tiny_folder))
    files = {"mine": own, "tiny-gpt2": tiny_folder / "tokenizer.json"}
    assert panel.stored_state() == {"tokenizer": "mine", "tokenizer_2": "tiny-gpt2", "results": {"tokenizers": files}}

    theirs = Path(shutil.copytree(tiny_folder, tmp_path / "theirs"))
    app.window.docks.restore({"Tokens": {"tokenizer": "mine", "results": {"tokenizers": {"mine": theirs}}}})
    app.settle()
    assert (panel.bench.names, faults) == ([str(theirs), "", "", ""], [])
    assert panel.slots[0].itemData(panel.slots[0].findText("mine (2)")) == str(own)
