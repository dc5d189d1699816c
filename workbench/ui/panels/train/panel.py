from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QCheckBox

from workbench import core
from workbench.core.lessons.origin import Origin
from workbench.core.storage import RECIPE
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.training.design import Design
from workbench.core.training.recipe import Plan, TrainOptions
from workbench.ui.panels.base import CopyCommand, Panel
from workbench.ui.panels.corpus_picker import CorpusPicker, short_name
from workbench.ui.panels.fact_table import FactTable
from workbench.ui.panels.results import kept_by
from workbench.ui.panels.tokenizer_files import files_to_pack, offer_file, unpacked_files
from workbench.ui.panels.train.curves import RunCurves
from workbench.ui.panels.train.launcher import Launcher, Order
from workbench.ui.panels.train.run_list import RunList
from workbench.ui.panels.train.samples import Samples
from workbench.ui.panels.train.scaling import ScalingPage
from workbench.ui.panels.train.steering import Steering
from workbench.ui.panels.train.watcher import Watcher
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, card, choice, column, heading, hint, row, settings_card, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control, Value
from workbench.ui.widgets.form import Form

_TOKENIZERS = {"Automatic": None, "Characters": "char", "Bytes": "bytes", "A new BPE": "bpe"}


class TrainPanel(Panel):
    title = "Train"

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.launcher, self.watcher = Launcher(state, self), Watcher(state, self)
        self._planned: tuple[Order, Plan] | None = None
        self._narrated: Path | None = None  # the run that the status line is about
        self._opened: Path | None = None  # the open model's run
        self.corpus, self.tokenizer = CorpusPicker(state), choice("How the text is cut into tokens.")
        for text, name in _TOKENIZERS.items():
            self.tokenizer.addItem(text, name)
        self.go_on = QCheckBox("From current model")
        self.go_on.setToolTip("Go on from the open model's weights, edits included. Best when the corpus is small.")
        self.form, self.design = Form(TrainOptions, ["seconds"]), Form(Design, ["preset"], "Architecture")
        self.start = button("Start", "Train a model, or stop and save the run.", self.guarded(self._toggle), "primary")
        self.plan = button(
            "Plan", "Show the size, tokens, memory and time, without training.", self.guarded(self._plan)
        )
        self.queue = button("Queue", "Train with these settings after the runs before it.", self.guarded(self._enqueue))
        self.status = hint(
            "Press Start. In under a minute, a small model learns where 100 invented people were born, "
            "what they do and what they play."
        )
        self.notice, self.copy = hint(), CopyCommand()
        self.notice.hide()
        self.curves, self.steering = RunCurves(self.watcher), Steering(self, self.watcher, self.launcher)
        self.scaling = ScalingPage(self, lambda: self._order().options)
        self.facts, self.runs = FactTable(state, bare=True), RunList(state, self.watcher)
        self.samples = Samples(state, self.watcher, self.launcher.controls)

        self.pages = tabs(
            Run=column(self.status, self.notice, (self.curves, 1), self.steering), Scaling_laws=self.scaling
        )
        self.pages.setCornerWidget(self.copy)
        self.side = tabs(Facts=self.facts, Samples=self.samples, Runs=self.runs)
        settings = settings_card(
            *(self.corpus, heading("Tokenizer"), self.tokenizer, self.go_on),
            *(self.start, row(self.plan, self.queue), self.form, self.design, STRETCH),
        )
        self.set_body(Columns((settings, 20), (card(self.pages), 48), (card(self.side), 32)))
        self.launcher.began.connect(self._began)
        self.launcher.ended.connect(self._ended)
        self.launcher.told.connect(self._tell)
        self.watcher.changed.connect(self._follow_run)
        for source in (self.launcher, self.watcher):
            source.failed.connect(self.fail)
        state.model_closed.connect(lambda: setattr(self, "_planned", None))
        state.model_changed.connect(self.invalidate)
        state.tokenizer_offered.connect(self._adopt_tokenizer)
        state.example_wanted.connect(self._start_example)
        state.bridge.tasks_changed.connect(self._label_buttons)

    @property
    def running(self) -> bool:
        return self.launcher.folder is not None

    def controls(self) -> dict[str, Control]:
        return {
            "page": self.pages,
            "side": self.side,
            "tokenizer": self.tokenizer,
            "from_current_model": self.go_on,
            "training": self.form,
            "design": self.design,
            **self.curves.controls(),
            "search_facts": self.facts.search,
        }

    def results(self) -> dict[str, Value]:
        def take(stored: object) -> None:
            for name, path in unpacked_files(stored).items():
                offer_file(self.tokenizer, path, name)

        return {
            "tokenizers": Value(lambda: files_to_pack(self.tokenizer, [self.tokenizer.currentIndex()]), take),
            "scaling": kept_by(self.scaling),
        }

    def origin(self) -> Origin:
        """The form is for the next run, so it says nothing of those that are shown."""
        return Origin(self.watcher.names)

    def catch_up(self) -> None:
        """Show the run of a newly opened model, unless one is under way here."""
        folder = self.state.model.run_folder if self.state.model else None
        if folder and folder != self._opened and not self.running and folder.resolve() not in self.watcher.folders:
            self.watcher.watch([folder])
        self._opened = folder

    def _adopt_tokenizer(self, folder: str) -> None:
        offer_file(self.tokenizer, path := Path(folder).absolute())
        self.tokenizer.setCurrentIndex(self.tokenizer.findData(str(path)))

    def _label_buttons(self) -> None:
        self.start.setText("Stop" if self.running else "Start")
        self.queue.setText(f"Queue ({len(self.launcher.queue)})" if self.launcher.queue else "Queue")
        self.go_on.setEnabled(self.state.model is not None)

    def _start_example(self) -> None:
        if not self.running:
            self.state.set_corpus(FACT_WORLD)
            self.start.click()

    def _order(self) -> Order:
        options = self.form.value(tokenizer=self.tokenizer.currentData(), design=self.design.value())
        base = self.state.model if self.go_on.isChecked() else None
        return Order(f"{short_name(self.state.corpus)}-run", options, self.state.corpus, base)

    def _plan(self) -> None:
        order, corpus, device, dtype = self._order(), self.state.corpus, self.state.device, self.state.dtype

        def show(plan: Plan) -> None:
            self._planned = order, plan
            self.status.setText(f"Plan: {plan.summary}")

        self.submit("plan", lambda: core.plan_run(corpus, order.options, order.base, device, dtype), show)

    def _toggle(self) -> None:
        if self.running:
            self.launcher.stop()
        else:
            self._enqueue()

    def _enqueue(self) -> None:
        order = self._order()
        if self._planned and self._planned[0] == order:  # then the run is exactly the one that was shown
            order = replace(order, recipe=self._planned[1].recipe)
        self.error.hide()
        if not self.running:
            self.status.setText("Preparing…")
            self._tell("")
        self.launcher.add(order)
        self._label_buttons()

    def _tell(self, text: str) -> None:
        self.notice.setText(text)
        self.notice.setVisible(bool(text))

    def _began(self, order: Order, plan: Plan) -> None:
        folder = self._narrated = self.launcher.folder
        assert folder
        self.status.setText(plan.summary)
        self.watcher.watch([folder, *([order.folder] if order.folder else []), *self.watcher.folders[1:]])
        if order.corpus not in (None, FACT_WORLD) and self.side.currentWidget() is self.facts:
            self.side.setCurrentWidget(self.samples)

    def _ended(self, message: str) -> None:
        self.status.setText(message)
        self.watcher.poll()
        self._label_buttons()

    def _follow_run(self) -> None:
        if not (shown := self.watcher.shown):
            return
        self.copy.offer("train", recipe=shown.folder / RECIPE, out="my-run")
        if shown.folder != self._narrated:
            self._narrated = None
            self._tell("")
            self.status.setText(
                f"{self.watcher.name_of(shown)}: step {shown.steps_done:,} of {shown.recipe.last_step:,}."
            )
        if shown.overfitting:
            self._tell(shown.overfitting)
