import json
import shutil

from PySide6.QtWidgets import QPushButton

import workbench
from workbench import sampling


def test_dials_branches_steps_and_a_saved_tree(app, tiny_folder, tmp_path):
    app.open_model(tiny_folder)
    app.state.set_prompt("Hi")
    panel, model = app.panel("Sample"), app.state.model
    for name, text in {"top_k": "3", "max_tokens": "5", "temperature": "0"}.items():
        app.type(panel.form.boxes[name], text)
        app.settle()
        if name == "top_k":
            assert min(panel.bars.greyed) == 3
    app.click(panel.start)
    app.settle()
    first = panel.text.result.ids
    app.click(panel.text.tokens.viewport(), panel.text.tokens.box(2).center())
    app.settle()
    rival = panel.shown.candidates[1].id
    panel.bars.chosen.emit(1)
    app.settle()
    app.click(panel.step)
    app.settle()
    stem = [*b"Hi", *first[:2], rival]
    assert panel.text.tree.ids(1) == stem + workbench.sample(model, stem, max_tokens=6, temperature=0).ids
    assert panel.text.tree.ids(0)[2:] == first

    tree = panel.text.tree
    tree.save(tmp_path / "tree.json")
    app.state.set_prompt("other")
    panel.text.open_tree(tmp_path / "tree.json")
    assert (panel.text.tree, app.state.prompt) == (tree, "Hi")
    panel.form.boxes["beams"].setText("3")
    app.click(panel.start)
    app.settle()
    best = [panel.text.beams.steps[step][place].label for step, place in sorted(panel.text.beams.best_path())]
    assert best == [chip.text for chip in panel.text.tokens.chips]
    panel.text.open_in("Attention")
    assert (app.window.docks.shown, app.state.prompt) == (["Attention"], "Hi" + panel.text.result.text)


def test_compare_and_chat(app, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "chatty")
    template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content[:3] }}{{ eos_token }}{% endfor %}a:"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": "<|endoftext|>"}))
    app.open_model(folder)
    app.state.intervene("L0.H0*0")
    panel = app.panel("Sample")
    app.type(panel.form.boxes["max_tokens"], "4")
    panel.pages.setCurrentWidget(panel.compare)
    app.click(panel.start)
    app.settle()
    options = sampling.SampleOptions(max_tokens=4, seed=panel.compare.result[0].sample.seed)
    assert (
        panel.compare.result[1].sample.ids
        == workbench.sample(app.state.model.base, app.state.prompt, **vars(options)).ids
    )

    panel.pages.setCurrentWidget(panel.chat)
    app.type(panel.chat.system, "S")
    for message in ("<b>", "two"):
        app.type(panel.chat.message, message)
        app.click(panel.chat.send)
        app.settle()
    assert [each["role"] for each in panel.chat.messages] == ["user", "assistant"] * 2
    assert "".join(chip.text for chip in panel.chat.sent.chips).startswith("s:S<|endoftext|>u:<b><|endoftext|>a:")
    assert "<b>" in panel.chat.transcript.toPlainText()

    stored, said = panel.stored_state(), panel.chat.transcript.toPlainText()
    app.click(next(each for each in panel.chat.findChildren(QPushButton) if each.text() == "New chat"))
    panel.restore_state(stored)
    assert (panel.chat.transcript.toPlainText(), panel.stored_state()) == (said, stored)
