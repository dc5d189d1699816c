"""One setting, several values and seeds: the runs land on one plot and in one table."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QFileDialog, QLineEdit, QSpinBox, QWidget

from workbench import core
from workbench.core.lessons.origin import Origin
from workbench.core.settings import described
from workbench.core.storage import CONFIG
from workbench.core.training.design import Design
from workbench.core.training.experiment import MOST_SEEDS, SCALING, SETTINGS, experiments_dir, new_folder, variants
from workbench.core.training.experiment_results import Results, read_experiment
from workbench.ui.panels.base import CopyCommand, Panel
from workbench.ui.panels.corpus_picker import command_words, short_name
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.panels.train.experiment_plot import ExperimentPlot, measures_of
from workbench.ui.panels.train.launcher import Order
from workbench.ui.theme import SMALL, theme
from workbench.ui.widgets.basics import STRETCH, button, choice, column, hint, label, row
from workbench.ui.widgets.controls import Control
from workbench.ui.widgets.table import Table

_JOB = "experiment"
_INVITATION = (
    "Pick a setting and some values. Each value is trained with the settings beside this page, "
    "on the same data and for the same steps."
)
_ABOUT_SCALING = "Nine small runs give a law, which predicts a tenth, larger run. Steps is the length of the shortest."
_EXAMPLES = {"learning_rate": "0.003, 0.03, 0.3", "weight_decay": "0, 1.2", "layers": "1, 2", "width": "32, 64, 128"}


class ExperimentsPage(QWidget):
    def __init__(self, panel: Panel, order: Callable[[], Order]) -> None:
        super().__init__()
        self._panel, self._order = panel, order
        self.results: Results | None = None
        self._folder: Path | None = None  # of the experiment under way or on show; a workspace holds none
        self.vary = choice("The setting that differs between the runs.")
        for name, about in SETTINGS.items():
            self.vary.addItem(about.label, name)
        self.vary.addItem("Scaling law", SCALING)
        self.vary.setCurrentText(SETTINGS["learning_rate"].label)
        self.values, self.seeds = QLineEdit(), QSpinBox(minimum=1, maximum=MOST_SEEDS)
        self.values.setToolTip("Its values, with commas between them.")
        self.seeds.setToolTip("How many times to train each value. Several seeds show how much is chance.")
        self.start = button("Start", "Train the runs in turn, or stop.", panel.guarded(self._toggle), "primary")
        self.resume = button("Resume", "Go on from where the experiment stopped.", self._resume)
        self.open = button("Open…", "Show an experiment from its folder.", self._browse, "quiet")
        self.measure, self.copy, self.note = choice("What to plot."), CopyCommand(), hint(_INVITATION)
        self.plot, self.table = ExperimentPlot(), Table({"Value": 0})
        self.plot.setMinimumHeight(theme.px(190))
        self.table.setAccessibleName("How the experiment's runs ended")
        self.table.setToolTip("Click a run to open its model.")
        self.setLayout(
            column(
                row(label("Vary"), (self.vary, 1), (self.values, 1), label("Seeds"), self.seeds, self.start),
                self.note,
                (self.plot, 5),
                row((self.measure, 3), STRETCH, self.resume, self.open, self.copy, spacing=SMALL),
                (self.table, 2),
                spacing=SMALL,
            )
        )
        self.vary.currentIndexChanged.connect(self._follow_setting)
        self.values.returnPressed.connect(lambda: None if self.running else self.start.click())
        self.measure.currentIndexChanged.connect(self._draw)
        self.table.row_chosen.connect(self._open_run)
        panel.state.bridge.tasks_changed.connect(self._label_buttons)
        self._follow_setting()
        self._label_buttons()

    @property
    def running(self) -> bool:
        return self._panel.has_job(_JOB)

    def controls(self) -> dict[str, Control]:
        return {"vary": self.vary, "values": self.values, "seeds": self.seeds, "compare": self.measure}

    def origin(self) -> Origin:
        return Origin(Path(self.results.experiment.corpus).name if self.results else "")

    def stored(self) -> Any:
        """Without the runs themselves, or any path."""
        if not self.results:
            return {}
        bare = replace(self.results.experiment, corpus=self.origin().model, options={})
        return to_plain(replace(self.results, folder="", experiment=bare))

    def restore(self, stored: Any) -> None:
        if not self.running:
            self._show(replace(from_plain(stored, Results), folder=""))

    def open_folder(self, folder: Path) -> None:
        def show(results: Results) -> None:
            experiment = results.experiment
            self.vary.setCurrentIndex(self.vary.findData(experiment.setting))
            self.values.setText("" if results.scaling else ", ".join(experiment.by_value))
            self.seeds.setValue(experiment.seeds)
            self.copy.withdraw("The command is known only for an experiment that was started here.")
            self._show(results)

        self._panel.submit("open experiment", lambda: read_experiment(folder), show, worker="text")

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open an experiment", str(experiments_dir())):
            self.open_folder(Path(folder))

    def _follow_setting(self) -> None:
        setting = self.vary.currentData()
        example = "" if setting == SCALING else _EXAMPLES.get(setting, ", ".join(SETTINGS[setting].choices))
        self.values.setEnabled(setting != SCALING)
        self.values.setPlaceholderText(example)
        if not (self.results or self.running):
            self.note.setText(_ABOUT_SCALING if setting == SCALING else _INVITATION)

    def _label_buttons(self) -> None:
        self.start.setText("Stop" if self.running else "Start")
        self.resume.setVisible(bool(self._folder and self.results and self.results.waiting and not self.running))
        self.open.setEnabled(not self.running)
        for each in (self.measure, self.table):
            each.setVisible(self.results is not None)

    def _toggle(self) -> None:
        if self.running:
            self._panel.stop_job(_JOB)
            return
        order, setting, seeds = self._order(), self.vary.currentData(), self.seeds.value()
        values = "" if setting == SCALING else self.values.text().strip() or self.values.placeholderText()
        if setting != SCALING:
            values = ",".join(variants(order.options, setting, values))
        assert order.corpus
        folder = new_folder(f"{short_name(order.corpus)}-{setting}")
        self._offer_command(order, f"{setting}={values}".rstrip("="), seeds)
        self._run(order.corpus, folder, setting, values, order.options, seeds=seeds, base=order.base)

    def _resume(self) -> None:
        self._run(None, self._folder, resume=True)

    def _run(self, *arguments: Any, **options: Any) -> None:
        state = self._panel.state
        options |= {"device": state.device, "dtype": state.dtype}
        self.note.setText("Preparing…")

        def failed(message: str) -> None:
            self.note.setText(self.results.summary if self.results else _INVITATION)
            if arguments[0]:
                self.copy.withdraw("The experiment did not start.")
            self._panel.fail(message)

        self._panel.error.hide()
        state.bridge.submit(
            self._panel.job_name(_JOB),
            lambda: core.run_experiment(*arguments, **options),
            self._show,
            failed,
            on_event=lambda event: self._show(event) if isinstance(event, Results) else state.tell(event),
            on_stop=lambda: self.note.setText(f"Stopped. {self.results.summary if self.results else ''}"),
        )

    def _offer_command(self, order: Order, vary: str, seeds: int) -> None:
        if order.base and (order.base.edits or order.base.in_training):
            self.copy.withdraw("The model that the runs go on from is not on disk as it is now.")
            return
        assert order.corpus
        options, (sources, flags) = order.options, command_words(order.corpus)
        flags |= {name: getattr(options, name) for name in (*described(options), "task", "tokenizer")}
        design = {name: getattr(options.design, name) for name in described(Design)}
        pairs = ",".join(f"{name}={value}" for name, value in design.items() if value != getattr(Design, name))
        flags |= {"design": pairs or None, "from": order.base.source if order.base else None}
        self.copy.offer("experiment", *sources, vary=vary, seeds=seeds, **flags, out="my-experiment")

    def _show(self, results: Results) -> None:
        rows, measures, summary = [cells for _, cells in results.rows], measures_of(results), results.summary
        is_new = not (self.results and results.folder) or results.folder != self.results.folder
        self.results, self._folder = results, Path(results.folder) if results.folder else None
        self.note.setText(summary)
        self.table.set_columns(results.headers)
        self.table.set_rows(rows)
        if is_new:
            self.plot.set_curves([])
            self.plot.show_all()
        if measures != [self.measure.itemText(place) for place in range(self.measure.count())]:
            self.measure.clear()
            self.measure.addItems(measures)
        self._draw()
        self._label_buttons()

    def _draw(self) -> None:
        if self.results and self.measure.count():
            self.plot.draw(self.results, self.measure.currentText())

    def _open_run(self, place: int) -> None:
        if not (self.results and (run := self.results.rows[place][0])):
            return
        if not self._folder:
            self._panel.fail("A workspace holds an experiment's results, but not its runs. Open its folder.")
        elif not (self._folder / run.name / CONFIG).is_file():
            self._panel.fail("That run has no checkpoint yet.")
        else:
            self._panel.error.hide()
            self._panel.state.open(str(self._folder / run.name))
