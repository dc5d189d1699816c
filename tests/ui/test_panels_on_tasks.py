import pytest
from PySide6.QtWidgets import QLabel

import workbench
from workbench.core.text.task_sets import HELD_OUT, read_problems


@pytest.mark.parametrize(("task", "refusing"), [("copying", {"Memory", "Edit"}), ("modular-addition", set())])
def test_every_panel_reads_a_task_model_or_says_why_not(app, tmp_path, task, refusing):
    run = workbench.train(task, tmp_path / "run", steps=2, width=32, device="cpu")
    first = read_problems(run.folder / HELD_OUT, 1)[0]
    app.open_model(run.folder)
    assert app.state.prompt == first.prompt
    said, panels = {}, app.window.docks.panels
    for title in (each for each in app.window.docks.buttons if each not in ("Train", "Tune")):
        if (error := app.panel(title).error).isVisible():
            said[title] = "".join(each.text() for each in error.findChildren(QLabel))
    assert said.keys() == refusing
    assert all("attention only" in each for each in said.values())
    assert panels["Tokens"].live.cuts[0].text == "".join(first)
    embeddings = panels["Embeddings"]
    assert embeddings.spaces["the model"].nearest(embeddings.query.placeholderText().partition(", or ")[2])

    page = app.panel("Evaluate").task
    app.type(page.form.form.boxes["limit"], "20")
    app.click(page.start)
    app.settle()
    assert page.examples.rows[0][:2] == first
    if task == "copying":
        app.choose(page.form.sets, "Longer problems")
        app.click(page.start)
        app.settle()
        assert all(len(each.prompt) > 20 for each in page.results[0].outcomes)
