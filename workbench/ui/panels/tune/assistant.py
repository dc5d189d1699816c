"""From a base model to an assistant: the three stages as one path."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QCheckBox, QWidget

from workbench import core
from workbench.core.events import Job, Notice, relabel
from workbench.core.lessons.origin import Origin
from workbench.core.storage import data_dir, unused_folder
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.training.recipe import TrainOptions
from workbench.core.tuning.stages import (
    NO_PENALTY,
    PPO,
    REPORT,
    STAGES,
    Assistant,
    AssistantOptions,
    Report,
    StageBegan,
    Start,
    path_of,
    read_report,
    read_start,
)
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.panels.train.watcher import Watcher
from workbench.ui.panels.tune.stage_results import StageResults
from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import STRETCH, button, card, column, heading, hint, holder, row, settings_card
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control
from workbench.ui.widgets.file_box import RECORD_FILES, FileBox
from workbench.ui.widgets.form import Form

_JOB = "assistant"
_IN_PLAIN_WORDS = {
    "1. Demonstrations": "The base model learns to imitate example answers.",
    "2. Reward model": "A copy of it learns from rankings to score any answer.",
    "3. Reinforcement": "The model of stage 1 tries answers, and learns from those that score high.",
}
_FRESH = "With no files, it runs on the fact world, and first trains a base model if the open one does not know it."


def _from_the_start(model: core.Model, folder: Path, options: AssistantOptions, dtype: str) -> Job[Assistant]:
    if not (options.rankings or core.knows_the_fact_world(model)):
        out, device = unused_folder(folder.parent, FACT_WORLD), str(model.network.device)
        job = core.train(FACT_WORLD, out, TrainOptions(seed=options.seed), device=device, dtype=dtype)
        model = (yield from relabel(job, "Training a base model")).model
    return (yield from core.assistant(model, folder, options, dtype))


class AssistantPage(QWidget):
    def __init__(self, panel: ModelPanel) -> None:
        super().__init__()
        self._panel, self._state = panel, panel.state
        self.folder: Path | None = None  # of the path on show, which the buttons go on with
        self._start: Start | None = None
        self._running: str | None = None  # the stage, or "" before the first
        self._followed: str | None = None
        self.watcher = Watcher(panel.state, self, "watch assistant")
        self.results, self.copy = StageResults(self.watcher), CopyCommand()
        self.results.pages.setCornerWidget(self.copy)
        self.all = button("", "Run every stage that is left, or stop.", panel.guarded(self._toggle), "primary")
        self.next = button("Next stage", "Run one stage only.", panel.guarded(self._run_next))
        self.again = button("Start over", "Leave this path on disk, and open its base model.", self._leave, "quiet")
        self.penalty = QCheckBox("KL penalty")
        self.penalty.setChecked(True)
        self.penalty.setToolTip("Keep stage 3 near the model of stage 1. Turn it off to see reward hacking.")
        self.titles, self.status = [heading() for _ in _IN_PLAIN_WORDS], hint(_FRESH)
        self.form = Form(AssistantOptions)
        self.demonstrations = FileBox("Demonstrations", "Your own prompts with answers.", RECORD_FILES)
        self.rankings = FileBox("Rankings", "Your own rankings, or chosen and rejected pairs.", RECORD_FILES)
        self._settings = holder(column(self.demonstrations, self.rankings, self.form, spacing=SMALL))
        stages = [
            column(title, hint(words), spacing=0)
            for title, words in zip(self.titles, _IN_PLAIN_WORDS.values(), strict=True)
        ]
        buttons = row((self.all, 1), self.next, spacing=SMALL)
        steps = settings_card(buttons, *stages, self.penalty, self.status, self._settings, self.again, STRETCH)
        self.setLayout(column(Columns((steps, 28), (card(self.results), 72))))
        self.penalty.toggled.connect(self._draw)
        self.watcher.failed.connect(panel.fail)
        self._draw()

    def controls(self) -> dict[str, Control]:
        settings = {f"path_{name}": each for name, each in self.form.controls().items()}
        return {"path_page": self.results.pages, "kl_penalty": self.penalty, **settings}

    def origin(self) -> Origin:
        return Origin(self.folder.name if self.folder else "")

    def stored(self) -> Any:
        return self.results.report and to_plain(self.results.report)

    def restore(self, stored: object) -> None:
        if (report := from_plain(stored, Report)) != self.results.report and self._running is None:
            self._adopt(None)
            self._show(report)

    def follow(self, model: core.Model) -> None:
        """A model that is a stage of some path brings that path along."""
        folder, is_new = path_of(model.run_folder), self._followed != model.source
        self._followed = model.source
        if folder and is_new and folder != self.folder and self._running is None:
            self._panel.guarded(lambda: self._adopt(folder))()

    def _adopt(self, folder: Path | None) -> None:
        self._start, self.folder = read_start(folder) if folder else None, folder
        self.status.setText(f"It began with {Path(self._start.model).name}." if self._start else _FRESH)
        self._show(read_report(folder) if folder and (folder / REPORT).is_file() else None)
        self._watch()

    def _watch(self) -> None:
        if self.folder or self.watcher.folders:
            self.watcher.watch([self.folder / each for each in (PPO, NO_PENALTY)] if self.folder else [])

    def _leave(self) -> None:
        start, model = self._start, self._state.model
        if start and model and path_of(model.run_folder) == self.folder:
            self._state.open(start.model)
        self._adopt(None)

    def _show(self, report: Report | None) -> None:
        self.results.set_report(report)
        self._draw()

    @property
    def _stages(self) -> tuple[str, ...]:
        return AssistantOptions(kl_penalty=self.penalty.isChecked()).stages

    @property
    def _left(self) -> list[str]:
        done = self.results.report.done if self.results.report and self.folder else []
        return [each for each in self._stages if each not in done]

    def _draw(self) -> None:
        left, busy = self._left, self._running is not None
        for title, name, stage in zip(self.titles, _IN_PLAIN_WORDS, self._stages, strict=True):
            title.setText(name + (" …" if stage == self._running else "" if stage in left else " ✓"))
        self.all.setText("Stop" if busy else "Run the rest" if self.folder else "Run all")
        self.all.setEnabled(busy or bool(left))
        self.next.setEnabled(not busy and bool(left))
        self._settings.setVisible(not (busy or self.folder))
        self.again.setVisible(bool(self.folder) and not busy)
        if self._start and self.folder:
            settings = {name: value for name, value in vars(self._start).items() if name != "model"}
            settings["no_kl_penalty"] = not self.penalty.isChecked()
            self.copy.offer("assistant", self._start.model, out=self.folder, **settings)
        else:
            self.copy.withdraw("There is no result yet.")

    def _toggle(self) -> None:
        if self._running is None:
            self._run(len(self._stages))
        else:
            self._panel.stop_job(_JOB)

    def _run_next(self) -> None:
        self._run(self._stages.index(self._left[0]) + 1)

    def _run(self, until: int) -> None:
        state = self._state
        work: Callable[[], Job[Assistant]]
        if folder := self.folder:
            stages, device, dtype = self._stages[:until], state.device, state.dtype
            work = lambda: core.resume_assistant(folder, stages, device, dtype)  # noqa: E731
        else:
            files = {"demonstrations": self.demonstrations.path, "rankings": self.rankings.path}
            options = self.form.value(**{name: path and str(path) for name, path in files.items()})
            options = replace(options, kl_penalty=self.penalty.isChecked(), until=until)
            out = unused_folder(data_dir() / "runs", "assistant").resolve()
            work = partial(_from_the_start, self._panel.model, out, options, state.dtype)
        self._running = ""
        self.status.setText("Preparing…")
        self._panel.error.hide()
        self._draw()
        stopped = partial(self._end, "Stopped. The stage goes on from where it was.")
        name = self._panel.job_name(_JOB)
        state.bridge.submit(name, work, self._finish, self._fail, on_event=self._hear, on_stop=stopped)

    def _hear(self, event: object) -> None:
        if isinstance(event, StageBegan):
            self._running = event.stage
            self._adopt(event.folder.parent)
            self.status.setText(f"{STAGES[event.stage]}…")
            if event.stage in (PPO, NO_PENALTY):
                self.results.pages.setCurrentIndex(2)
        elif isinstance(event, Report):
            self._show(event)
        elif isinstance(event, Notice):
            self._panel.fail(event.text)

    def _finish(self, made: Assistant) -> None:
        self._state.show(made.model)
        self.results.set_report(made.report)
        self._end(f"Saved as {made.folder.name}. The latest model is open, and Sample can chat with it.")

    def _fail(self, message: str) -> None:
        self._panel.fail(message)
        self._end("The stage did not finish.")

    def _end(self, message: str) -> None:
        self._running = None
        self.status.setText(message)
        self._watch()
        self._draw()
