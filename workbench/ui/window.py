"""The main window: it puts the parts together, and remembers them for the next start."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QByteArray, QSettings, Qt
from PySide6.QtGui import QCloseEvent, QGuiApplication, QIcon
from PySide6.QtWidgets import QFrame, QMainWindow, QMessageBox

from workbench import core
from workbench.core.errors import WorkbenchError, explain
from workbench.core.events import Job
from workbench.core.plugins import Plugin, added, plugins
from workbench.core.storage import FORMAT_VERSION, data_dir, resource
from workbench.core.workspace import Extras, View, open_workspace
from workbench.ui import built_in
from workbench.ui.dialogs import message_box
from workbench.ui.docks import Docks
from workbench.ui.figures.kept import figures_on_screen
from workbench.ui.header import Header
from workbench.ui.lessons.menu import LessonMenu
from workbench.ui.menus import Menus
from workbench.ui.recovery import Recovery
from workbench.ui.state import State
from workbench.ui.status_bar import StatusBar
from workbench.ui.theme import GAP, theme
from workbench.ui.widgets.basics import ErrorBanner, button, column, holder, label, row

if TYPE_CHECKING:
    from workbench.core.lessons.lesson import Lesson

_WELCOME = "New here? The first lesson takes ten minutes, and shows how a language model reads text."


class Window(QMainWindow):
    def __init__(self, device: str = "auto", dtype: str = "auto") -> None:
        super().__init__()
        self.setWindowTitle("LM Workbench")
        self.setWindowIcon(QIcon(str(resource("icon.svg"))))
        self._settings = QSettings(str(data_dir() / "window.ini"), QSettings.Format.IniFormat)
        dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        stored_theme = self._settings.value("theme", "dark" if dark else "light")
        scale = self._settings.value("scale", 1.0, float)
        theme.apply(
            "dark" if stored_theme == "dark" else "light",
            scale if isinstance(scale, float) and scale else 1.0,
        )

        self.state = State(self)
        self.state.device, self.state.dtype = device, dtype
        self.header, self.error = Header(self.state), ErrorBanner()
        built_in.register(own := Plugin("built-in"))
        entries = own.added["panel"] | added("panel") | own.added["panel"]  # a plugin cannot displace one of ours
        self._from_plugins = entries.keys() - own.added["panel"].keys()
        self.docks = Docks(list(entries.values()), self.state)
        self.lessons = LessonMenu(self)
        self.welcome = self._welcome()
        content = row(self.docks.rail, (column(self.header, self.welcome, self.error, (self.docks, 1)), 1))
        content.setContentsMargins(GAP, 0, GAP, 0)
        self.setCentralWidget(holder(content))
        self.setStatusBar(StatusBar(self.state))
        self.menus = Menus(self)
        self.state.panel_wanted.connect(self.docks.show_panel)
        self.state.failed.connect(self.error.tell)
        self.state.opening.connect(self.error.hide)
        self.state.opening.connect(self.welcome.hide)
        self.state.model_changed.connect(self.welcome.hide)
        self.state.opened.connect(self._land)
        self.state.bridge.failed_while_stopping.connect(self.error.tell)
        self.state.bridge.unexpected.connect(self.report)
        self.state.failed.connect(self._drop_failed_plugins)
        self.recovery = Recovery(self.state, self.view)
        self.alert: QMessageBox | None = None
        self._restore()
        if failures := [each.failure for each in plugins() if each.failure]:
            self.error.tell("\n".join(failures))

    def _welcome(self) -> QFrame:
        start = button("Start the lesson", "Open it beside the panels.", self.lessons.open_first, "primary")
        later = button("Not now", "The Lessons menu has it, and more.", lambda: banner.hide(), "quiet")
        banner = holder(row((label(_WELCOME, wrap=True), 1), start, later, margin=GAP), "question")
        banner.setHidden(self._settings.contains("geometry"))  # the window has been open before
        return banner

    def _land(self) -> None:
        """Train has nothing to show of a model that was not trained here."""
        model, busy = self.state.model, "train" in self.state.bridge.tasks
        if self.docks.shown == ["Train"] and model and not (model.run_folder or busy):
            self.docks.show_panel("Walkthrough")

    def report(self, message: str) -> None:
        """An unexpected error. One dialog is enough, however many follow."""
        if self.alert is None:
            self.alert = message_box(self, "Something went wrong", f"{message}\n\nThe window carries on.")
            self.alert.finished.connect(lambda: setattr(self, "alert", None))
            self.alert.show()
        self._drop_failed_plugins()

    def _drop_failed_plugins(self) -> None:
        for title in self._from_plugins - added("panel").keys():
            self.docks.withdraw(title)

    def view(self) -> View:
        state = self.state
        return View(
            prompt=state.prompt,
            special=state.special,
            answer=state.answer,
            selection=asdict(state.selection),
            panels=self.docks.shown,
            states=self.docks.states(),
        )

    def whole_view(self) -> View:
        """With the pictures on the screen and the open lesson, which an autosave does without."""
        lesson = self.lessons.lesson
        files = lesson.files(answers=True) if lesson and lesson.has_answers else {}
        return replace(self.view(), figures=figures_on_screen(self.docks), lesson=files)

    def show_view(self, view: View, model: core.Model | None) -> None:
        state = self.state
        if model:
            state.show_as_stored(model)
        state.set_prompt(view.prompt, view.special)
        state.set_answer(view.answer)
        state.select_within_model(view.selection)
        self.docks.restore(view.states)
        self.docks.arrange(view.panels)

    def open(self, name: str) -> None:
        """A model, a workspace or a lesson."""
        from workbench.core.lessons.library import is_workspace, saved_lessons, shipped_lessons

        if is_workspace(name):
            self.open_workspace(name)
        elif Path(name).is_file() or (name in shipped_lessons() | saved_lessons() and not Path(name).exists()):
            self.lessons.dock.open(name)
        else:
            self.state.open(name)

    def write_report(self, path: str) -> None:
        from workbench.core.lessons.report import report_html
        from workbench.ui.lessons.reports import write_report

        if self.lessons.save():
            state, lesson, view = self.state, self.lessons.lesson, self.whole_view()
            try:
                written = write_report(report_html(lesson, view, state.model.title if state.model else ""), Path(path))
                state.notice.emit(f"Saved {written}")
            except (WorkbenchError, OSError) as error:
                state.failed.emit(explain(error))

    def save_workspace(self, path: str, extras: Extras) -> None:
        if not self.lessons.save():
            return
        state, model, view = self.state, self.state.model, self.whole_view()

        def saved(where: Path) -> None:
            if model:
                state.mark_saved(model)
            state.notice.emit(f"Saved {where}")

        state.bridge.submit(
            f"save {path}", lambda: core.save_workspace(path, view, model, extras), saved, state.failed.emit
        )

    def open_workspace(self, path: str | Path, recovered: bool = False) -> None:
        state, device, dtype = self.state, self.state.device, self.state.dtype

        def work() -> Job[tuple[View, core.Model | None, Lesson | None]]:
            from workbench.core.lessons.library import lesson_in, working_copy

            view, model = yield from open_workspace(path, device, dtype, own=recovered)
            lesson = lesson_in(view)
            return view, model, lesson and working_copy(lesson)

        def show(opened: tuple[View, core.Model | None, Lesson | None]) -> None:
            view, model, lesson = opened
            if model:
                (self.recovery.take_over(Path(path), model) if recovered else state.mark_saved(model))
            if lesson:
                self.lessons.dock.show_lesson(lesson)
            if model or view.panels or not lesson:  # a hand-out leaves the window as it is
                self.show_view(view, model)

        state.opening.emit()
        state.bridge.submit(f"open {path}", work, show, state.failed.emit, on_event=state.tell)

    def offer_recovery(self) -> None:
        if paths := self.recovery.abandoned():
            text = "The last session ended with edits that were not saved. Restore them?"
            box, buttons = message_box(self, "Unsaved edits", text), QMessageBox.StandardButton
            box.setStandardButtons(buttons.Yes | buttons.Discard | buttons.Cancel)
            box.button(buttons.Cancel).setText("Ask next time")
            for path in paths:
                box.button(buttons.Yes).clicked.connect(lambda _=False, path=path: self.open_workspace(path, True))
                box.button(buttons.Discard).clicked.connect(lambda _=False, path=path: self.recovery.discard(path))
            box.show()

    def _stored_list(self, key: str) -> list[str]:
        value = self._settings.value(key) or []
        return [value] if isinstance(value, str) else list(value)  # an INI file cannot tell one item from a list

    def _restore(self) -> None:
        geometry = self._settings.value("geometry")
        if not (isinstance(geometry, QByteArray) and self.restoreGeometry(geometry)):
            self.resize(1280, 720)
        self.docks.arrange([title for title in self._stored_list("panels") if title in self.docks.buttons] or ["Train"])
        self.state.recent = self._stored_list("recent")
        self.state.set_prompt(str(self._settings.value("prompt", "")), self._settings.value("special") == "true")
        if (lesson := Path(str(self._settings.value("lesson", "")))).is_file():
            self.lessons.dock.open(lesson)

    def may_discard(self, models: Sequence[core.Model]) -> bool:
        """True unless these models have edits that were never saved, and the user wants them."""
        unsaved = [model.title for model in models if self.state.has_unsaved_edits(model)]
        text = f"These edits were not saved (File menu), and will be lost: {'; '.join(unsaved)}."
        return not unsaved or self._discards("Discard edits?", text)

    def _discards(self, title: str, text: str) -> bool:
        buttons = QMessageBox.StandardButton
        return (
            QMessageBox.warning(self, title, text, buttons.Discard | buttons.Cancel, buttons.Cancel) == buttons.Discard
        )

    def closeEvent(self, event: QCloseEvent) -> None:
        typed = self.lessons.save() or self._discards("Discard?", "What you last typed in the lesson is not saved.")
        if not (typed and self.may_discard(self.state.models)):
            event.ignore()
            return
        remembered = {
            "format_version": FORMAT_VERSION,
            "geometry": self.saveGeometry(),
            "panels": self.docks.shown,
            "prompt": self.state.prompt,
            "special": str(self.state.special).lower(),
            "recent": self.state.recent,
            "lesson": str(self.lessons.lesson.path) if self.lessons.lesson else "",
            "theme": theme.name,
            "scale": theme.scale,
        }
        for key, value in remembered.items():
            self._settings.setValue(key, value)
        self._settings.sync()
        self.hide()
        self.state.bridge.close()  # a run saves its checkpoint on the way out
        self.recovery.close(discard=True)
