"""Between the window and a lesson's views: following a link, and making one."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import msgspec
from PySide6.QtWidgets import QMessageBox

from workbench import core
from workbench.core.events import Job
from workbench.core.lessons import materials
from workbench.core.lessons.lesson import Lesson
from workbench.core.lessons.report import settings_of
from workbench.core.lessons.views import LessonView
from workbench.core.text.corpus import Corpus
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.workspace import SUFFIX, View
from workbench.ui.dialogs import message_box

if TYPE_CHECKING:
    from workbench.ui.window import Window


class Links:
    def __init__(self, window: Window) -> None:
        self._window, self._state = window, window.state
        self.asking: QMessageBox | None = None
        self._packed = WeakValueDictionary[Path, Any]()  # the model that each of a lesson's files holds

    def follow(self, lesson: Lesson, view: LessonView) -> None:
        state = self._state
        state.opening.emit()
        state.bridge.cancel("open")  # an earlier link's
        if not (name := view.model):
            self._show(lesson, view, None)
            return
        if (packed := self._packed.get(lesson.folder / name)) in state.models:
            self._show(lesson, view, packed)
            return
        source = materials.source_of(name)
        if same := [x for x in state.models if x.source == source and not (x.edits or x.in_training)]:
            self._show(lesson, view, same[0].with_interventions(()) if same[0].interventions else same[0])
            return

        def open_it() -> None:
            device, dtype = state.device, state.dtype
            self._submit(lambda: materials.lesson_model(lesson, name, device, dtype), show)

        def show(model: core.Model) -> None:
            state.mark_saved(model)  # its edits are in the lesson
            self._show(lesson, view, model)
            if name in lesson.assets:
                self._packed[lesson.folder / name] = state.model

        self._submit(
            lambda: materials.download_needed(lesson, name), lambda x: self._ask(x, open_it) if x else open_it()
        )

    def _submit(self, work: Callable[[], Job], then: Callable) -> None:
        self._state.bridge.submit("open", work, then, self._state.failed.emit, on_event=self._state.tell)

    def _ask(self, name: str, agreed: Callable[[], None]) -> None:
        text = f"This link needs the model {name}. Download it from the Hugging Face hub?"
        box, buttons = message_box(self._window, "Download a model", text), QMessageBox.StandardButton
        box.setIcon(QMessageBox.Icon.Question)
        box.setStandardButtons(buttons.Yes | buttons.Cancel)
        box.button(buttons.Yes).setText("Download")
        box.button(buttons.Yes).clicked.connect(agreed)
        box.finished.connect(lambda: setattr(self, "asking", None))
        self.asking = box
        box.show()

    def _show(self, lesson: Lesson, view: LessonView, model: core.Model | None) -> None:
        state, known = self._state, {title.lower(): title for title in self._window.docks.buttons}
        if view.corpus in lesson.assets:
            state.set_corpus(Corpus.of(lesson.assets[view.corpus]))
        elif view.corpus == FACT_WORLD:
            state.set_corpus(FACT_WORLD)
        elif view.corpus:
            state.failed.emit(f"The corpus {view.corpus[:80]} is not among this lesson's files.")
        panels = [known.get(title.lower(), title) for title in view.panels]
        states = {known.get(title.lower(), title): each for title, each in settings_of(view.states).items()}
        prompt, special = (state.prompt, state.special) if view.prompt is None else (view.prompt, view.special)
        shown = View(
            prompt=prompt,
            special=special,
            answer=view.answer,
            selection=view.selection,
            panels=panels or self._window.docks.shown,
            states={title: {} for title in panels} | states,
        )
        self._window.show_view(shown, model)

    def make(self, lesson: Lesson, made: Callable[[LessonView], object]) -> None:
        """A view of the window as it is now. A model or corpus that only this computer has joins the lesson's files."""
        state, now = self._state, self._window.view()
        model, corpus = state.model, state.corpus if "Train" in now.panels else None
        selection = {name: index for name, index in now.selection.items() if index not in (None, -1)}
        view = LessonView(
            prompt=now.prompt,
            special=now.special,
            answer=now.answer,
            panel=now.panels[0] if len(now.panels) == 1 else now.panels,
            states=settings_of({title: now.states.get(title) for title in now.panels}),
            **selection,
        )

        known = [path.name for path, each in self._packed.items() if each is model and path.parent == lesson.folder]

        def work() -> Job[LessonView]:
            name = known[0] if known else (yield from materials.add_model(lesson, model)) if model else None
            text = (yield from materials.add_corpus(lesson, corpus)) if corpus else None
            return msgspec.structs.replace(view, model=name, corpus=text)

        def done(view: LessonView) -> None:
            if view.model and view.model.endswith(SUFFIX):
                self._packed[lesson.folder / view.model] = model
            made(view)

        state.bridge.submit("insert view", work, done, state.failed.emit, on_event=state.tell)
