from dataclasses import asdict
from pathlib import Path

from workbench import core
from workbench.core.events import Notice
from workbench.core.storage import data_dir, unused_folder
from workbench.core.text.corpus import Corpus
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.training.recipe import Metrics, Recipe, Snapshot, Started, Trained, TrainOptions
from workbench.ui.panels.base import CopyCommand, Panel
from workbench.ui.panels.corpus_picker import CorpusPicker, command_words, short_name
from workbench.ui.panels.fact_table import FactTable
from workbench.ui.state import State
from workbench.ui.widgets.basics import (
    STRETCH,
    button,
    card,
    choice,
    heading,
    hint,
    literal,
    row,
    settings_card,
)
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.form import Form
from workbench.ui.widgets.plots import LivePlot

_TOKENIZERS = {"Automatic": None, "Characters": "char", "Bytes": "bytes", "A new BPE": "bpe"}


class TrainPanel(Panel):
    title = "Train"
    purpose = "Train a small model and watch it learn."

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._run: tuple[Corpus | str, Path] | None = None  # corpus and folder
        self._recipe: Recipe | None = None
        self._followed = False
        self._options = TrainOptions()
        self.corpus = CorpusPicker(state)
        self.tokenizer = choice("How the text is cut into tokens.")
        for text, name in _TOKENIZERS.items():
            self.tokenizer.addItem(text, name)
        self.form = Form(TrainOptions, ["seconds"])
        self.start = button(
            "Start", "Train a new model, or stop and save the run.", self.guarded(self._toggle), "primary"
        )
        self.resume = button("Resume", "Go on with the stopped run.", self._resume)
        self.resume.hide()
        self.status = hint(
            "Press Start. In under a minute, a small model learns where 100 invented people were born, "
            "what they do and what they play."
        )
        self.plot = LivePlot("step", "loss (nats a token)", ["training", "validation"], dotted=["validation"])
        self.plot.reset(400, 7)
        self.notice = hint()
        self.notice.hide()
        self.copy = CopyCommand()
        self.facts = FactTable(state)
        settings = settings_card(
            *(self.corpus, heading("Tokenizer"), self.tokenizer),
            *(self.start, self.resume, self.form, STRETCH),
        )
        curve = card(row(heading("Loss"), STRETCH, self.copy), self.status, self.notice, (self.plot, 1))
        self.set_body(Columns((settings, 19), (curve, 46), (self.facts, 35)))
        state.tokenizer_offered.connect(self._adopt_tokenizer)
        state.example_wanted.connect(self._start_example)
        state.bridge.tasks_changed.connect(self._label_button)

    @property
    def running(self) -> bool:
        return "train" in self.state.bridge.tasks

    def _adopt_tokenizer(self, folder: str) -> None:
        self.tokenizer.addItem(Path(folder).name, folder)
        self.tokenizer.setCurrentIndex(self.tokenizer.count() - 1)

    def _label_button(self) -> None:
        self.start.setText("Stop" if self.running else "Start")

    def _start_example(self) -> None:
        if not self.running:
            self.state.set_corpus(FACT_WORLD)
            self.start.click()

    def _toggle(self) -> None:
        if self.running:
            self.state.bridge.stop("train")
            return
        corpus, options = self.state.corpus, self.form.value(tokenizer=self.tokenizer.currentData())
        self._run = corpus, unused_folder(data_dir() / "runs", f"{short_name(corpus)}-run")
        self._launch(*self._run, options, resume=False)

    def _resume(self) -> None:
        if self._run:
            self._launch(*self._run, TrainOptions(), resume=True)

    def _launch(self, corpus: Corpus | str, folder: Path, options: TrainOptions, resume: bool) -> None:
        device, dtype = self.state.device, self.state.dtype
        self._recipe, self._followed = None, False
        self._options = options
        self.resume.hide()
        self.notice.hide()
        self.status.setText("Preparing…")
        self.submit(
            "train",
            lambda: core.train(corpus, folder, options, resume=resume, device=device, dtype=dtype, snapshots=True),
            self._finish,
            on_event=self._watch,
            on_stop=self._stopped,
        )

    def _watch(self, event: object) -> None:
        if isinstance(event, Notice):
            self.notice.setText(event.text)
            self.notice.show()
        elif isinstance(event, Started):
            self._begin(event)
        elif isinstance(event, Metrics):
            self.plot.add("training", event.step, event.loss)
            if event.val_loss is not None:
                self.plot.add("validation", event.step, event.val_loss)
        elif isinstance(event, Snapshot):  # the first is shown; after that, the user may look at another model
            (self.state.keep if self._followed else self.state.show)(event.model)
            self._followed = True

    def _begin(self, started: Started) -> None:
        recipe = self._recipe = started.recipe
        self.plot.reset(recipe.steps)
        for metrics in started.history:
            self._watch(metrics)
        self.status.setText(
            f"{recipe.model_config.parameters:,} parameters in {recipe.layers} layers; {recipe.steps:,} steps of "
            f"{recipe.step_tokens:,} tokens on {started.placement}. The other panels follow it as it learns."
        )
        if self._run and not started.history:
            chosen = {name: getattr(recipe, name, None) for name in asdict(self._options)}
            chosen |= {"tokenizer": self._options.tokenizer}
            sources, reading = command_words(self._run[0])
            self.copy.offer("train", *sources, out="my-run", **reading, **chosen)

    def _finish(self, run: Trained) -> None:
        self.state.keep(run.model)
        recall = "" if run.recall is None else f" It recalls {run.recall:.1%} of its facts, over all phrasings."
        self.status.setText(
            f"Validation loss {run.val_loss:.3f} after {run.steps:,} steps.{recall} Saved as {run.folder.name}."
        )
        self.status.setToolTip(literal(str(run.folder)))

    def _stopped(self) -> None:
        if not (self._run and self._recipe):
            self.status.setText("Stopped before the first step.")
            return
        self.status.setText(f"Stopped. {self._run[1].name} keeps a checkpoint, and can go on from it.")
        self.resume.show()

    def fail(self, message: str) -> None:
        super().fail(message)
        if not self.running:
            self.status.setText("The run did not finish.")
