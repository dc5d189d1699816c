"""Walk through the window at 1280x720 and save what it shows: python -m tests.screenshots FOLDER"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QApplication, QDialog

import workbench
from tests.support import shared
from tests.ui.driver import Driver
from workbench.core.storage import data_dir
from workbench.core.text.corpus import Corpus
from workbench.ui.application import start
from workbench.ui.theme import theme


def fact_world(app, shoot):
    shoot("start")
    train = app.panel("Train")
    app.click(train.start)
    app.until(lambda: app.steps_done > 150)
    shoot("training")
    app.settle()
    app.click_row(train.facts.table, 0)
    app.settle()
    shoot("train")
    look_and_edit(app, shoot, "facts")
    app.panel("Train")
    train.steering.time.setValue(8)
    app.type(train.steering.rate, "0.05")
    app.click(train.steering.branch)
    train.side.setCurrentWidget(train.runs)
    train.curves.log_y.click()
    app.settle()
    shoot("branch")
    train.side.setCurrentWidget(train.samples)
    train.pages.setCurrentWidget(train.experiments)
    app.choose(train.experiments.vary, "Scaling law")
    app.type(train.form.boxes["steps"], "10")
    app.click(train.experiments.start)
    app.settle()
    shoot("scaling")


def grokking(app, shoot):
    train = app.panel("Train")
    train.restore_state({"learn": "Modular addition"})
    app.click(train.start)
    app.settle()
    app.pause(1200)
    shoot("grokking")
    train.pages.setCurrentWidget(train.skill)
    app.settle()
    shoot("grokking-circle")
    train.restore_state({})


def gpt2(app, shoot):
    app.open_model("gpt2")
    app.click(app.panel("Edit").example)
    app.settle()
    theme.apply("dark", 1.0)
    app.state.select(layer=4, head=11)
    look_and_edit(app, shoot, "gpt2")
    theme.apply("dark", 1.4)
    app.panel("Attention")
    shoot("gpt2-projector")
    theme.apply("light", 1.0)


def look_and_edit(app, shoot, name):
    for title, action in (("Attention", None), ("Memory", None), ("Edit", "rewrite"), ("Sample", "start")):
        panel = app.panel(title)
        if action:
            app.click(getattr(panel, action))
        app.settle()
        shoot(f"{name}-{title.lower()}")


def lesson(app, shoot):
    app.window.open("attention")
    app.settle()
    (dock := app.window.lessons.dock).follow("induction")
    app.settle()
    card = next(iter(dock.page.cards.values()))
    card.box.setPlainText("Yes. With “tiger”, the head looks at tiger, and the model guesses it.")
    card.pin.menu().aboutToShow.emit()
    card.pin.menu().actions()[0].trigger()
    app.pause(200)
    dock.page.verticalScrollBar().setValue(card.y() - 230)
    shoot("lesson")
    dock.put_away()


def walkthrough(app, shoot):
    app.open_model("gpt2")
    app.state.set_prompt("The cat sat on the")
    app.state.select(layer=4, head=11)
    panel = app.panel("Walkthrough")
    for kind, zoom in (
        ("placed", 1),
        ("softmax", 1),
        ("scores", 2),
        ("mask", 2),
        ("values", 1),
        ("logits", 0),
        ("draw", 2),
    ):
        panel.zoom.setCurrentIndex(zoom)
        panel.go([each.kind for each in panel.steps].index(kind))
        shoot(f"walkthrough-{kind}")
    theme.apply("dark", 1.0)
    panel.go(len(panel.steps))
    app.settle()
    panel.go(len(panel.steps))
    shoot("walkthrough-update")
    theme.apply("light", 1.0)


def circuits(app, shoot):
    app.open_model("gpt2")
    panel = app.panel("Circuits")
    shoot("circuits-empty")
    app.click(panel.patching.example)
    app.settle()
    app.click_row(panel.patching.table, 4)
    for page in (panel.patching, panel.graph, panel.paths, panel.weights):
        panel.pages.setCurrentWidget(page)
        app.settle()
        shoot(f"circuits-{panel.pages.tabText(panel.pages.currentIndex()).lower()}")
    theme.apply("dark", 1.0)
    panel.weights.view.setCurrentIndex(1)
    shoot("circuits-composition")
    panel.pages.setCurrentWidget(panel.graph)
    panel.form.examples.menu().actions()[3].trigger()
    app.settle()
    app.click_row(panel.graph.table, 1)
    app.type(panel.graph.name, "capital mover")
    panel.graph.out.click()
    app.settle()
    shoot("circuits-knockout")
    theme.apply("light", 1.0)
    panel.pages.setCurrentWidget(panel.patching)
    panel.form.count.setValue(5)
    panel.form.many.click()
    for by in ("residual", "neurons"):
        app.choose(panel.patching.by, by)
        shoot(f"circuits-{by}")
    panel.form.many.click()
    app.state.show(workbench.edit(app.state.model, app.state.prompt, subject="France", target="Rome").model)
    panel.pages.setCurrentWidget(panel.two)
    app.settle()
    shoot("circuits-two-models")


def features(app, shoot):
    app.open_model("gpt2")
    app.state.change_interventions(partial(app.state.model.with_interventions, ()))
    app.state.set_prompt("The ship was launched in March 1912")
    app.state.set_corpus(Corpus.of(shared("corpora/wikitext2-valid.txt")))
    panel = app.panel("Features")
    shoot("features-empty")
    panel.source.setCurrentIndex(2)
    app.type(panel.form.boxes["seconds"], "25")
    app.click(panel.start)
    app.settle()
    shoot("features-trained")
    page = app.panel("Memory").neuron
    page.triggers.source.setCurrentIndex(2)
    page.triggers.start()
    app.click(app.panel("Features").shelf.browse)
    app.until(lambda: page.page and page.page.unit.kind == "feature" and page.page.indexed_tokens > 5000)
    app.state.bridge.stop("index")
    app.settle()
    shoot("features-page")
    panel = app.panel("Directions")
    app.state.set_prompt("")
    app.click(panel.example)
    app.settle()
    panel.control.slider.setValue(-10)
    app.settle()
    shoot("directions")
    app.click(panel.control.compare)
    app.settle()
    shoot("directions-compared")


def editing(app, shoot):
    app.open_model("gpt2")
    panel = app.panel("Edit")
    app.click(panel.example)
    app.settle()
    shoot("edit-examples")
    panel.fact_file.file.box.setText(str(shared("facts/counterfact.json")))
    app.type(panel.fact_file.extent.boxes["limit"], "2")
    for page, action in (
        (panel.methods, panel.methods.start),
        (panel.fact_file, panel.fact_file.score),
        (panel.locate, panel.trace),
        (panel.report, panel.rewrite),
    ):
        panel.pages.setCurrentWidget(page)
        app.click(action)
        app.settle()
        shoot(f"edit-{panel.pages.tabText(panel.pages.currentIndex()).split()[0].lower()}")
    panel.pages.setCurrentWidget(panel.report.drawing)
    shoot("edit-update")


def sampling(app, shoot):
    app.state.set_prompt("The Eiffel Tower is located in the city of")
    if not app.state.model:
        app.open_model("gpt2")
    panel = app.panel("Sample")
    app.type(panel.form.boxes["top_p"], "0.6")
    app.click(panel.start)
    app.settle()
    app.click(panel.text.tokens.viewport(), panel.text.tokens.box(4).center())
    app.settle()
    panel.bars.chosen.emit(1)
    app.settle()
    app.click(panel.text.tokens.viewport(), panel.text.tokens.box(6).center())
    app.settle()
    shoot("sample-branches")
    if app.state.model.edits:
        panel.pages.setCurrentWidget(panel.compare)
        app.click(panel.start)
        app.settle()
        shoot("sample-compare")
    theme.apply("dark", 1.0)
    panel.pages.setCurrentWidget(panel.text)
    panel.form.boxes["beams"].setText("4")
    app.type(panel.form.boxes["max_tokens"], "8")
    app.click(panel.start)
    app.settle()
    shoot("sample-beams")
    app.open_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    panel.form.boxes["beams"].setText("1")
    app.type(panel.form.boxes["max_tokens"], "30")
    panel.pages.setCurrentWidget(panel.chat)
    app.type(panel.chat.message, "What is the capital of <b>France</b>?")
    app.click(panel.chat.send)
    app.settle()
    shoot("sample-chat")
    theme.apply("light", 1.0)


def inside(app, shoot):
    app.open_model("gpt2")
    app.state.set_prompt("The Eiffel Tower is located in the city of")
    app.state.set_answer("Paris")
    app.state.select(layer=4, head=11)
    attention = app.panel("Attention")
    for each in (attention.overview, attention.pictures, attention.details):
        each.setCurrentIndex(1)
    app.settle()
    shoot("inside-lines")
    prediction = app.panel("Prediction")
    shoot("inside-lens")
    prediction.pictures.setCurrentIndex(1)
    app.type(prediction.rival, "London")
    app.settle()
    shoot("inside-contributions")
    memory = app.panel("Memory")
    app.state.set_corpus(Corpus.of(shared("corpora/wikitext2-valid.txt")))
    memory.neuron.triggers.source.setCurrentIndex(2)
    app.click(memory.neuron.triggers.build)
    app.until(lambda: memory.neuron.page.indexed_tokens > 20_000)
    app.state.bridge.stop("index")
    app.settle()
    app.click_row(memory.neuron.triggers.table, 0)
    app.settle()
    shoot("inside-triggers")
    memory.tabs.setCurrentIndex(4)
    memory.neuron.tabs.setCurrentIndex(2)
    app.click(memory.measure)
    app.settle()
    shoot("inside-findings")
    memory.tabs.setCurrentWidget(memory.search)
    memory.neuron.tabs.setCurrentWidget(memory.neuron.control)
    app.type(memory.search.words, "Rome")
    app.settle()
    app.click_row(memory.search.table, 0)
    app.settle()
    app.choose(memory.neuron.control.mode, "Pin")
    memory.neuron.control.slider.setValue(50)
    app.settle()
    shoot("inside-intervention")
    app.window.docks.arrange(["Attention", "Sample"])
    app.settle()
    shoot("beside")


def tokens(app, shoot):
    panel = app.panel("Tokens")
    for slot, text in enumerate(("GPT-2", "BERT (WordPiece)", "T5 (Unigram)")):
        app.choose(panel.slots[slot], text)
    panel.live.set_text("How many r's are in Strawberry?\n🐕日本語 नमस्ते <b>\n    return 1234567 * café")
    app.settle()
    panel.live.editors[0].hovered.emit(10)
    for page in (panel.live, panel.why, panel.lesson, panel.training, panel.vocabulary, panel.cost):
        panel.tabs.setCurrentWidget(page)
        app.settle()
        for control in {panel.lesson: [panel.lesson.forward] * 5, panel.training: [panel.training.start]}.get(page, []):
            app.click(control)
        app.settle()
        shoot(f"tokens-{page.title.split()[0].lower()}")


def later_panels(app, shoot):
    if not (app.state.model and app.state.model.run_folder):
        app.open_model(os.environ.get("FACT_RUN") or workbench.train("facts", data_dir() / "runs" / "facts").folder)
    app.state.set_prompt("Mira Mardale was born in")
    page = app.panel("Evaluate").task
    app.type(page.form.form.boxes["limit"], "60")
    app.choose(page.other, page.other.itemText(3))
    app.click(page.compare)
    app.settle()
    shoot("evaluate-tasks")
    page.views.setCurrentIndex(3)
    app.click(page.by_step)
    app.settle()
    shoot("evaluate-checkpoints")
    theme.apply("dark", 1.0)
    panel = app.panel("Evaluate")
    panel.pages.setCurrentWidget(panel.text)
    for action in (panel.text.start, panel.text.squeeze):
        app.click(action)
    app.settle()
    shoot("evaluate-text")
    app.click(app.panel("Retrieval").start)
    app.settle()
    shoot("plugin-retrieval")
    theme.apply("light", 1.0)
    panel = app.panel("Embeddings")
    app.click(panel.train)
    app.type(panel.query, "Paris")
    app.settle()
    shoot("plugin-embeddings")
    panel = app.panel("Tune")
    shoot("tune-data")
    app.type(panel.form.boxes["steps"], "80")
    app.click(panel.start)
    app.settle()
    shoot("tune-run")
    app.window.menus.settings.trigger()
    app.settle()
    shoot("settings", app.window.findChild(QDialog))


def main(folder, *tours):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("WORKBENCH_HOME", home)
        application = QApplication([])
        app = Driver(start())

        def shoot(name, widget=app.window):
            app.pause(400)
            widget.grab().save(str(Path(folder) / f"{name}.png"))

        try:
            for tour in (
                fact_world,
                grokking,
                gpt2,
                tokens,
                inside,
                walkthrough,
                lesson,
                circuits,
                features,
                editing,
                sampling,
                later_panels,
            ):
                if not tours or tour.__name__ in tours:
                    tour(app, shoot)
        finally:
            app.state.bridge.close()
            application.quit()


if __name__ == "__main__":
    main(*sys.argv[1:])
