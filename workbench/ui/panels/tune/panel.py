from dataclasses import asdict, replace

from PySide6.QtWidgets import QLineEdit

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.model.abilities import Ability
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.training.recipe import Plan
from workbench.core.tuning.options import METHODS, MODELS_TASK, RECORD_KINDS, Preview, TuneOptions, costs
from workbench.core.tuning.rankings import rankings_path
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.results import kept_by
from workbench.ui.panels.train.curves import RunCurves
from workbench.ui.panels.train.launcher import Launcher, Order
from workbench.ui.panels.train.steering import Steering
from workbench.ui.panels.train.watcher import Watcher
from workbench.ui.panels.tune.assistant import AssistantPage
from workbench.ui.panels.tune.outcome import BeforeAndAfter, HeadBox, ScorePlot
from workbench.ui.panels.tune.ranking import RankingPage
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, Shown, button, card, column, heading, hint, settings_card, tabs
from workbench.ui.widgets.columns import Columns, Fitted
from workbench.ui.widgets.controls import Control, Value, typed
from workbench.ui.widgets.file_box import RECORD_FILES, RECORD_SOURCES, FileBox
from workbench.ui.widgets.form import Form
from workbench.ui.widgets.record_form import RecordForm, as_flags
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_PREVIEWED = 2000  # records; the run itself checks them all
_OPENS_ON = {"ppo": "reward", "grpo": "accuracy"}  # the loss of reinforcement says little
_BUILT_IN = {FACT_WORLD: "The fact world (built in)", MODELS_TASK: "The model's own task"}


class TunePanel(ModelPanel):
    title, needs = "Tune", (Ability.CAUSAL,)

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.launcher, self.watcher = Launcher(state, self, "tune"), Watcher(state, self, "watch tuning")
        self.file = FileBox(_BUILT_IN[FACT_WORLD], f"{RECORD_SOURCES} For distill, a text.", RECORD_FILES)
        self.how = RecordForm(RECORD_KINDS["sft"])
        self.held_out = FileBox("Held out (a tenth)", "Another file, to validate on.", RECORD_FILES)
        self.reward = FileBox(
            "Reward: a word", "For ppo: a word whose presence scores 1, or a reward model's run folder."
        )
        self.form, self.purpose = Form(TuneOptions, ["method", "part", "steps"]), hint()
        self.start = button(
            "Start", "Tune a copy of the model, or stop and save the run.", self.guarded(self._toggle), "primary"
        )
        self.status, self.notice, self.copy = hint("Choose a method, and press Start."), hint(), CopyCommand()
        self.tokens, self.counts = TokenStrip(break_lines=True), hint()
        self.problems, self.costs = (
            Table({"Left out": 0}),
            Table({"What is trained": 0, "Parameters": 0, "Optimizer MB": 0}),
        )
        self.tokens.setAccessibleName("One record, with the tokens that count coloured")
        self.costs.setAccessibleName("What each way of tuning trains")
        self.curves, self.steering = RunCurves(self.watcher, tuning=True), Steering(self, self.watcher, self.launcher)
        self.ranking, self.head = RankingPage(self, self._learn_rankings), HeadBox(self)
        self.texts, self.drift = BeforeAndAfter(self.watcher), ScorePlot(self.watcher, "KL")
        self.assistant = AssistantPage(self)
        self.pages = tabs(
            Data=column(self.counts, (self.tokens, 2), (self.problems, 1), (self.costs, 2)),
            Run=column(self.status, self.notice, (self.curves, 3), (self.drift, 2), self.steering),
            Rank=self.ranking,
        )
        self.pages.setCornerWidget(self.copy)
        settings = settings_card(
            self.start,
            self.form,
            self.purpose,
            heading("Records"),
            self.file,
            self.held_out,
            self.reward,
            self.how,
            STRETCH,
        )
        outcome = card(heading("Before and after"), (self.texts, 1), self.head)
        self.ways = tabs(
            One_method=Columns((settings, 21), (card(self.pages), 52), (outcome, 27)),
            From_base_model_to_assistant=self.assistant,
        )
        self.set_body(Fitted(self.ways))
        for signal in (self.form.changed, self.file.chosen, self.held_out.chosen, self.reward.chosen, self.how.changed):
            signal.connect(self._look)
        self.launcher.began.connect(self._began)
        self.launcher.ended.connect(self._ended)
        self.launcher.told.connect(self._tell)
        for source in (self.launcher, self.watcher):
            source.failed.connect(self.fail)
        self._previewed: object = None

    def controls(self) -> dict[str, Control]:
        return {
            "way": self.ways,
            **self.assistant.controls(),
            "page": self.pages,
            "tuning": self.form,
            "reward": Value(self._rewarded_word, self._reward_word, self.reward),
            **self.curves.controls(),
            **self.ranking.controls(),
            "second_text": self.head.others,
        }

    def results(self) -> dict[str, Value]:
        return {"assistant": kept_by(self.assistant)}

    def _built_in(self) -> str:
        """The records for an empty file box."""
        model, method = self.state.model, self.form.choices["method"].currentText()
        return MODELS_TASK if method == "grpo" and model and core.has_task(model) else FACT_WORLD

    def _rewarded_word(self) -> str:
        """The box may hold a reward model's folder, which is no part of a state."""
        text = self.reward.box.text().strip()
        return "" if TuneOptions(reward=text).reward_folder else text

    def _reward_word(self, value: object) -> None:
        if TuneOptions(reward=(word := typed(value, str)).strip()).reward_folder:
            raise ValueError("give a word, and not a folder")
        self.reward.set_path(word)

    def _order(self) -> tuple[str, TuneOptions]:
        reward: QLineEdit = self.reward.box
        held_out = str(self.held_out.path) if self.held_out.path else None
        options = self.form.value(reward=reward.text().strip() or None, validation=held_out, **self.how.value())
        source = str(self.file.path or self._built_in())
        return source, options if options.method == "ppo" else replace(options, reward=None)

    def refresh(self, model: core.Model) -> None:
        self.head.follow(model)
        self.ranking.follow()
        self.assistant.follow(model)
        if self._previewed != model.source:  # not for every snapshot
            if core.is_reward_model(model):
                self.reward.box.setText(model.source)
            self._look()
        self.reveal()

    def _look(self) -> None:
        model, method = self.state.model, self.form.choices["method"].currentText()
        self.purpose.setText(METHODS[method])
        self.file.box.setPlaceholderText(_BUILT_IN[self._built_in()])
        self.reward.setVisible(method == "ppo")
        self.how.offer(RECORD_KINDS[method])
        self.how.setVisible(self.file.path is not None)
        try:
            source, options = self._order()
        except WorkbenchError as error:
            self._blank(str(error))
            return
        if model:
            self._previewed, prices = model.source, costs(model.network.config, options.rank)
            self.costs.set_rows(
                [(each.part, Shown(each.trainable, ","), Shown(each.optimizer_bytes / 1e6, ",.1f")) for each in prices]
            )
            some = replace(options, limit=min(options.limit or _PREVIEWED, _PREVIEWED))
            self.state.bridge.submit(
                "tune preview", lambda: core.preview(model, source, some), self._show, self._blank, worker="text"
            )

    def _blank(self, message: str) -> None:
        self.counts.setText(message)
        self.tokens.set_chips([])
        self.problems.hide()

    def _show(self, seen: Preview) -> None:
        self.counts.setText(
            f"Of the first {_PREVIEWED:,} records at most, {seen.train:,} train and {seen.validation:,} are held out. "
            f"{seen.about} In this record, the coloured tokens count."
        )
        rows = [
            [*(Chip(text, shade=0.8 * counts) for text, counts in row), Chip("↵", "The end of this text", 0.0)]
            for row in seen.tokens
        ]
        for row, verdict in zip(rows, seen.verdicts, strict=False):
            mark = "✓" if verdict in ("preferred", "good") else "✗" if verdict in ("rejected", "bad") else "–"
            row.insert(0, Chip(f"{mark} {verdict}:", "How the record rates this answer. It is no token.", 0.0))
        self.tokens.set_chips([chip for row in rows for chip in row][:-1])
        self.problems.set_rows([(each,) for each in seen.problems])
        self.problems.setVisible(bool(seen.problems))

    def _learn_rankings(self) -> None:
        self.form.choices["method"].setCurrentText("reward")
        self.file.set_path(rankings_path())
        if not self.launcher.folder:
            self.start.click()

    def _toggle(self) -> None:
        if self.launcher.folder:
            self.launcher.stop()
            return
        model, (source, options), dtype = self.state.model, self._order(), self.state.dtype
        assert model
        changed = {name: value for name, value in asdict(options).items() if value != getattr(TuneOptions(), name)}
        self.copy.offer_on(model.with_interventions(()), "tune", source, out="tuned", **as_flags(changed))
        self.error.hide()
        self.notice.clear()
        self.status.setText("Preparing…")
        self.start.setText("Stop")
        self.pages.setCurrentIndex(1)
        job = lambda folder, controls: core.tune(model, source, folder, options, controls, dtype)  # noqa: E731
        self.launcher.add(Order(f"{model.name.partition(',')[0]}-{options.method}", job=job))

    def _tell(self, text: str) -> None:
        if self.notice.text().count("\n") < 2:
            self.notice.setText(f"{self.notice.text()}\n{text}".strip())

    def _began(self, _: Order, plan: Plan) -> None:
        assert self.launcher.folder
        self.start.setText("Stop")
        self.status.setText(plan.summary)
        method = (plan.recipe.tuning or {}).get("method")
        self.curves.measure.setCurrentText(_OPENS_ON.get(str(method), "loss"))
        self.watcher.watch([self.launcher.folder])

    def _ended(self, message: str) -> None:
        self.start.setText("Start")
        self.status.setText(message)
        self.watcher.poll()
