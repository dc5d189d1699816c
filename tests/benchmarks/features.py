"""Each feature as the Python API, the command line and the window offer it, on an input of a given size.

`window` sets the panel up, and returns the action to be timed.
"""

import json
import zlib
from functools import partial
from unittest import mock

import workbench
from tests.support import shared
from workbench import circuits
from workbench.core.events import drain
from workbench.core.storage import cache_dir
from workbench.core.text.corpus import Corpus
from workbench.core.text.facts import Fact


class Feature:
    sizes: tuple[int, ...]  # the usual one, and ten times that unless the model is the only input
    unit: str
    only_tiny = False  # it starts from no model, or has a benchmark of its own on a large one

    def __init__(self, size, scratch):
        self.size, self.out, self.file = size, scratch / "out", scratch / "input.txt"
        # No two inputs start alike, or the second would reuse the first's reading.
        whole = shared("corpora/wikitext2-valid.txt").read_text("utf-8").replace(" <unk>", "")
        self.text = whole[zlib.crc32(f"{type(self).__name__}{size}".encode()) % 500_000 :].partition(" ")[2]

    def words(self, count=None):
        return " ".join(self.text.split()[: count or self.size])

    def written(self, text):
        self.file.write_text(text, "utf-8")
        return self.file


class Tokenize(Feature):
    sizes, unit = (50, 500), "kB"

    def api(self, model):
        model.tokenizer.encode(self.text[: 1000 * self.size])

    def command(self, name):
        return "tokenize", name, self.written(self.text[: 1000 * self.size])

    def window(self, app):
        return partial(app.panel("Tokens").live.set_text, self.text[: 1000 * self.size])


class Vocabulary(Feature):
    sizes, unit, only_tiny = (50, 500), "kB", True

    def corpus(self):
        return self.written(self.text[: 1000 * self.size])

    def api(self, _):
        workbench.text.train_tokenizer(self.corpus())

    def command(self, _):
        return "train-tokenizer", self.corpus(), "--out", self.out

    def window(self, app):
        panel = app.panel("Tokens")
        panel.tabs.setCurrentWidget(panel.training)
        app.state.set_corpus(Corpus.of(self.corpus()))
        return panel.training.start.click


class Train(Feature):
    sizes, unit, only_tiny = (20, 200), "steps", True

    def api(self, _):
        workbench.train(self.written(self.text[:100_000]), self.out, steps=self.size, layers=2, width=64, batch=16)

    def command(self, _):
        shape = "--steps", self.size, "--layers", 2, "--width", 64, "--batch", 16
        return "train", self.written(self.text[:100_000]), "--out", self.out, *shape

    def window(self, app):
        panel = app.panel("Train")
        app.state.set_corpus(Corpus.of(self.written(self.text[:100_000])))
        fill(panel.form, steps=self.size, layers=2, width=64, batch=16)
        return panel.start.click


class Attention(Feature):
    sizes, unit, panel = (20, 200), "words", "Attention"

    def api(self, model):
        workbench.inspection.attention(model, self.words(), workbench.inspection.unit("L0.H0"))

    def command(self, name):
        return "attention", name, "--", self.words(), "L0.H0"

    def window(self, app):
        app.panel(self.panel)
        return partial(app.state.set_prompt, self.words())


class Memories(Attention):
    panel = "Memory"

    def api(self, model):
        workbench.inspection.memories(model, self.words())

    def command(self, name):
        return "memories", name, "--", self.words()


class Lens(Attention):
    panel = "Prediction"

    def api(self, model):
        workbench.inspection.lens(model, self.words())
        workbench.inspection.token_surprise(model, self.words())

    def command(self, name):
        return "lens", name, "--", self.words()


class Circuit(Feature):
    sizes, unit, page, job = (8, 80), "words", "patching", "patch"

    def texts(self):
        return f"{self.words(self.size - 3)} Mary gave it", f"{self.words(self.size - 3)} John gave it"

    def api(self, model):
        getattr(circuits, self.job)(model, circuits.behavior(*self.texts()))

    def command(self, name):
        return type(self).__name__.lower(), name, f"--contrast={self.texts()[1]}", "--", self.texts()[0]

    def window(self, app):
        panel = app.panel("Circuits")
        panel.pages.setCurrentWidget(getattr(panel, self.page))
        return lambda: (app.state.set_prompt(self.texts()[0]), panel.form.contrast.setPlainText(self.texts()[1]))


class Graph(Circuit):
    page = job = "graph"


class Heads(Feature):
    sizes, unit = (1,), "model"

    def api(self, model):
        workbench.inspection.head_scores(model)

    def command(self, name):
        return "heads", name

    def window(self, app):
        return partial(app.panel("Attention").overview.setCurrentIndex, 1)


class Index(Feature):
    sizes, unit = (100, 1000), "words"

    def corpus(self):
        for made_by_another_interface in cache_dir().glob("models/*/triggers-*"):
            made_by_another_interface.unlink()
        return self.written(self.words())

    def api(self, model):
        workbench.inspection.index_triggers(model, self.corpus())

    def command(self, name):
        return "neuron", name, "L0.N0", "--corpus", self.corpus()

    def window(self, app):
        page = app.panel("Memory").neuron.triggers
        app.state.bridge.cancel("index")
        app.state.set_corpus(Corpus.of(self.corpus()))
        page.source.setCurrentIndex(2)
        return page.build.click


class Edit(Feature):
    sizes, unit, subject = (3, 30), "words", "Lisbon"

    @property
    def prompt(self):
        return f"{self.words(self.size - 2)} {self.subject} is"

    def api(self, model):
        workbench.edit(model, self.prompt, subject=self.subject, target="Peru", force=True, steps=10)

    def command(self, name):
        options = "--subject", self.subject, "--target", "Peru", "--force", "--steps", 10, "--save-patch", self.out
        return "edit", name, *options, "--", self.prompt

    def window(self, app):
        panel, template = app.panel("Edit"), self.prompt.replace(self.subject, "{}")
        app.state.choose_fact(Fact(subject=self.subject, relation="", template=template, answer="", new_answer="Peru"))
        fill(panel.settings.form, steps=10)
        return panel.rewrite.click


class Trace(Edit):
    def api(self, model):
        workbench.editing.trace(model, self.prompt, self.subject)

    def command(self, name):
        return "trace", name, "--subject", self.subject, "--", self.prompt

    def window(self, app):
        super().window(app)
        return app.panel("Edit").trace.click


class Facts(Feature):
    sizes, unit, only_tiny = (2, 20), "kept", True

    def api(self, model):
        facts = workbench.editing.read_fact_file(shared("facts/zsre.json"), self.size)
        workbench.editing.keep_facts(model, facts, workbench.editing.EditOptions(steps=10))

    def command(self, name):
        options = "--limit", self.size, "--steps", 10, "--force", "--save-patch", self.out
        return "edit", name, "--facts", shared("facts/zsre.json"), *options

    def window(self, app):
        panel = app.panel("Edit")
        panel.pages.setCurrentWidget(panel.fact_file)
        panel.fact_file.file.set_path(shared("facts/zsre.json"))
        fill(panel.settings.form, steps=10)
        fill(panel.fact_file.extent, limit=self.size)
        return panel.fact_file.keep.click


class Sample(Feature):
    sizes, unit = (20, 200), "tokens"

    def api(self, model):
        workbench.sample(model, self.words(8), max_tokens=self.size, seed=1)

    def command(self, name):
        return "sample", name, "--max-tokens", self.size, "--seed", 1, "--", self.words(8)

    def window(self, app):
        panel = app.panel("Sample")
        app.state.set_prompt(self.words(8))
        fill(panel.form, max_tokens=self.size, seed=1)
        return panel.start.click


class Task(Feature):
    sizes, unit = (4, 40), "examples"

    def api(self, model):
        options = workbench.evaluation.TaskOptions(limit=self.size)
        workbench.evaluation.run_task(model, workbench.evaluation.read_task(self.source, options), options)

    def command(self, name):
        return "eval", name, self.source, "--limit", self.size

    def window(self, app):
        panel = app.panel("Evaluate")
        panel.pages.setCurrentWidget(panel.task)
        panel.task.form.file.set_path(self.source)
        fill(panel.task.form.form, limit=self.size)
        return panel.task.start.click

    @property
    def source(self):
        return str(shared("tasks/copa.jsonl"))


class Perplexity(Feature):
    sizes, unit = (100, 1000), "tokens"

    def api(self, model):
        options = workbench.evaluation.TextOptions(tokens=self.size)
        workbench.evaluation.text_score(model, self.written(self.text), options)

    def command(self, name):
        return "eval", name, self.written(self.text), "--tokens", self.size

    def window(self, app):
        panel = app.panel("Evaluate")
        panel.pages.setCurrentWidget(panel.text)
        app.state.set_corpus(Corpus.of(self.written(self.text)))
        fill(panel.text.form, tokens=self.size)
        return panel.text.start.click


class Compress(Feature):
    """The window also restores the text, to check it."""

    sizes, unit = (40, 400), "characters"

    def api(self, model):
        workbench.evaluation.compress(model, self.text[: self.size])

    def command(self, name):
        return "compress", name, self.written(self.text[: self.size]), "--out", self.out

    def window(self, app):
        panel = app.panel("Evaluate")
        panel.pages.setCurrentWidget(panel.text)
        app.state.set_corpus(Corpus.of(self.written(self.text[: self.size])))
        return panel.text.squeeze.click


class Tune(Feature):
    sizes, unit = (1, 10), "steps"

    def records(self):
        words = self.text.split()
        records = [{"prompt": " ".join(words[n : n + 4]), "response": words[n + 4]} for n in range(0, 200, 5)]
        self.file = self.file.with_suffix(".json")
        return self.written(json.dumps(records))

    def api(self, model):
        workbench.tune(model, self.records(), self.out, steps=self.size, batch=2)

    def command(self, name):
        return "tune", name, self.records(), "--out", self.out, "--steps", self.size, "--batch", 2

    def window(self, app):
        panel = app.panel("Tune")
        panel.file.set_path(self.records())
        fill(panel.form, steps=self.size, batch=2)
        return panel.start.click


class Workspace(Feature):
    sizes, unit = (20, 200), "words"

    def api(self, model):
        view, extras = workbench.workspaces.View(prompt=self.words()), workbench.workspaces.Extras()
        workbench.workspaces.save(self.out, view, model, extras)

    def command(self, name):
        return "pack", name, "--out", self.out, "--no-offline", f"--prompt={self.words()}"

    def window(self, app):
        app.state.set_prompt(self.words())
        return partial(app.window.save_workspace, str(self.out), workbench.workspaces.Extras())


class Export(Feature):
    sizes, unit = (1,), "model"

    def api(self, model):
        workbench.export(model, self.out)

    def command(self, name):
        return "export", name, "--out", self.out

    def window(self, app):
        def export():
            with mock.patch("PySide6.QtWidgets.QFileDialog.getSaveFileName", return_value=(str(self.out), "")):
                app.window.menus.export.trigger()

        return export


class Retrieval(Feature):
    sizes, unit, question = (50, 500), "kB", "The city is"

    def api(self, model):
        from plugins.retrieval.answering import RetrievalOptions, answer, build_index

        index = drain(build_index(self.written(self.text[: 1000 * self.size])))
        drain(answer(model, index, self.question, RetrievalOptions()))

    def command(self, name):
        return "retrieve", name, self.written(self.text[: 1000 * self.size]), self.question

    def window(self, app):
        app.state.set_corpus(Corpus.of(self.written(self.text[: 1000 * self.size])))
        app.state.set_prompt(self.question)
        return app.panel("Retrieval").start.click


class Embeddings(Feature):
    """The window also draws the map."""

    sizes, unit = (1,), "model"

    def api(self, model):
        from plugins.embeddings.spaces import model_space

        model_space(model).nearest("the")

    def command(self, name):
        return "neighbours", name, "the"

    def window(self, app):
        def ask():
            app.window.docks.show_panel("Embeddings")
            app.window.docks.panels["Embeddings"].query.setText("the")

        return ask


def fill(form, **values):
    for name, value in values.items():
        form.boxes[name].setText(str(value))


FEATURES = {
    each.__name__.lower(): each
    for each in (
        *(Tokenize, Vocabulary, Attention, Memories, Lens, Circuit, Graph, Heads, Index, Trace, Edit, Facts, Sample),
        *(Task, Perplexity, Compress, Workspace, Export, Retrieval, Embeddings, Tune, Train),
    )
}
