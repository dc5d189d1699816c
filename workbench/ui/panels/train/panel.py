from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QCheckBox

from workbench import core
from workbench.core.lessons.origin import Origin
from workbench.core.storage import RECIPE
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.text.task_sets import is_task_run
from workbench.core.training.design import Design
from workbench.core.training.recipe import Plan, TrainOptions
from workbench.ui.panels.base import CopyCommand, Panel
from workbench.ui.panels.corpus_picker import short_name
from workbench.ui.panels.fact_table import FactTable
from workbench.ui.panels.results import kept_by
from workbench.ui.panels.tokenizer_files import files_to_pack, offer_file, unpacked_files
from workbench.ui.panels.train.attempts import Attempts
from workbench.ui.panels.train.curves import RunCurves
from workbench.ui.panels.train.experiments import ExperimentsPage
from workbench.ui.panels.train.launcher import Launcher, Order
from workbench.ui.panels.train.run_list import RunList
from workbench.ui.panels.train.samples import Samples
from workbench.ui.panels.train.skill import SkillPage
from workbench.ui.panels.train.steering import Steering
from workbench.ui.panels.train.task_picker import TaskPicker
from workbench.ui.panels.train.watcher import Watcher
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, card, choice, column, heading, hint, row, settings_card, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control, Value, automatic
from workbench.ui.widgets.form import Form

_TOKENIZERS = {"Automatic": None, "Characters": "char", "Bytes": "bytes", "A new BPE": "bpe"}
_INVITATION = (
    "Press Start. In under a minute, a small model learns where 100 invented people were born, "
    "what they do and what they play."
)


class TrainPanel(Panel):
    title = "Train"

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.launcher, self.watcher = Launcher(state, self), Watcher(state, self)
        self._planned: tuple[Order, Plan] | None = None
        self._narrated: Path | None = None  # the run that the status line is about
        self._told = ""  # the run's last remark
        self._opened: Path | None = None  # the open model's run
        self.learn, self.tokenizer = TaskPicker(state), choice("How the text is cut into tokens.")
        self.corpus = self.learn.corpus
        for text, name in _TOKENIZERS.items():
            self.tokenizer.addItem(text, name)
        self.go_on = QCheckBox("From current model")
        self.go_on.setToolTip("Go on from the open model's weights, edits included. Best when the corpus is small.")
        self.form, self.design = Form(TrainOptions, ["seconds", "held_out"]), Form(Design, ["preset"], "Architecture")
        self.start = button("Start", "Train a model, or stop and save the run.", self.guarded(self._toggle), "primary")
        self.plan = button(
            "Plan", "Show the size, tokens, memory and time, without training.", self.guarded(self._plan)
        )
        self.queue = button("Queue", "Train with these settings after the runs before it.", self.guarded(self._enqueue))
        self.status = hint(_INVITATION)
        self.notice, self.copy = hint(), CopyCommand()
        self.notice.hide()
        self.curves, self.steering = RunCurves(self.watcher), Steering(self, self.watcher, self.launcher)
        self.experiments = ExperimentsPage(self, self._order)
        self.facts, self.runs = FactTable(state, bare=True), RunList(state, self.watcher)
        self.samples = Samples(state, self.watcher, self.launcher.controls)
        self.attempts, self.skill = Attempts(state), SkillPage(self)

        run = column(self.status, self.notice, (self.curves, 1))
        self.pages = tabs(Run=run, Skill=self.skill, Experiments=self.experiments)
        self.pages.currentChanged.connect(self._follow_page)
        self.pages.setCornerWidget(self.copy)
        self.side = tabs(Facts=self.facts, Examples=self.attempts, Samples=self.samples, Runs=self.runs)
        settings = settings_card(
            *(self.learn, heading("Tokenizer"), self.tokenizer, self.go_on),
            *(self.start, row(self.plan, self.queue), self.form, self.design, STRETCH),
        )
        self.set_body(Columns((settings, 20), (card((self.pages, 1), self.steering), 48), (card(self.side), 32)))
        self.launcher.began.connect(self._began)
        self.launcher.ended.connect(self._ended)
        self.launcher.told.connect(self._remark)
        self.watcher.changed.connect(self._follow_run)
        for source in (self.launcher, self.watcher):
            source.failed.connect(self.fail)
        state.model_closed.connect(lambda: setattr(self, "_planned", None))
        state.model_changed.connect(self.invalidate)
        state.tokenizer_offered.connect(self._adopt_tokenizer)
        state.example_wanted.connect(self._start_example)
        state.bridge.tasks_changed.connect(self._label_buttons)
        self.learn.changed.connect(self._follow_choice)
        self._follow_choice()

    @property
    def running(self) -> bool:
        return self.launcher.folder is not None

    def controls(self) -> dict[str, Control]:
        return {
            "learn": self.learn.choice,
            "page": self.pages,
            "side": automatic(self.side, lambda: "Facts" if self.side.isTabVisible(0) else "Examples"),
            "tokenizer": self.tokenizer,
            "from_current_model": self.go_on,
            "training": self.form,
            "design": self.design,
            **self.curves.controls(),
            "search_facts": self.facts.search,
            "search_examples": self.attempts.search,
            "frequency": self.skill.frequency,
            **self.experiments.controls(),
        }

    def results(self) -> dict[str, Value]:
        def take(stored: object) -> None:
            for name, path in unpacked_files(stored).items():
                offer_file(self.tokenizer, path, name)

        return {
            "tokenizers": Value(lambda: files_to_pack(self.tokenizer, [self.tokenizer.currentIndex()]), take),
            "experiment": kept_by(self.experiments),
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
        self._offer_examples()

    def _follow_page(self) -> None:
        for of_one_run in (self.steering, self.copy):
            of_one_run.setVisible(self.pages.currentWidget() is not self.experiments)

    def _follow_choice(self) -> None:
        self.form.show_setting("held_out", self.learn.is_task)
        if self.learn.about and not self.running:
            self.status.setText(f"{self.learn.about} Press Start.")
        self._offer_examples()

    def _offer_examples(self) -> None:
        """They take the place of the facts."""
        has_task = self.learn.is_task or bool(self.state.model and is_task_run(self.state.model.run_folder))
        shown, hidden = (self.attempts, self.facts) if has_task else (self.facts, self.attempts)
        self.side.setTabVisible(self.side.indexOf(shown), True)
        if self.side.currentWidget() is hidden:
            self.side.setCurrentWidget(shown)
        self.side.setTabVisible(self.side.indexOf(hidden), False)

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
            self.learn.choice.setCurrentIndex(0)
            self.start.click()

    def _order(self) -> Order:
        options = self.form.value(tokenizer=self.tokenizer.currentData(), design=self.design.value())
        options = replace(options, task=self.learn.is_task, held_out=options.held_out if self.learn.is_task else None)
        source, base = self.learn.source(), self.state.model if self.go_on.isChecked() else None
        return Order(f"{short_name(source)}-run", options, source, base)

    def _plan(self) -> None:
        order, corpus, device, dtype = self._order(), self.learn.source(), self.state.device, self.state.dtype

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
            self._remark("")
        self.launcher.add(order)
        self._label_buttons()

    def _remark(self, text: str) -> None:
        self._told = text
        self._tell(text)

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
            self._remark("")
            self.status.setText(
                f"{self.watcher.name_of(shown)}: step {shown.steps_done:,} of {shown.recipe.last_step:,}."
            )
        if shown.overfitting or shown.recipe.task:  # a task's model may yet generalise
            self._tell(shown.overfitting or self._told)
