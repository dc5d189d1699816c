"""Choosing a task file, its columns and its template, with the exact prompt shown."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QFormLayout, QLineEdit, QPlainTextEdit, QWidget

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.problems import sets_of
from workbench.core.evaluation.task_examples import KINDS
from workbench.core.evaluation.tasks import ROLES, Task, TaskOptions, read_task
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.text.hub_data import once_fetched
from workbench.core.text.records import columns_of
from workbench.ui.state import State
from workbench.ui.widgets.basics import choice, column, heading, holder
from workbench.ui.widgets.file_box import RECORD_FILES, RECORD_SOURCES, FileBox
from workbench.ui.widgets.form import Form
from workbench.ui.widgets.record_form import RecordForm, as_flags

_AUTO, _FACTS = "auto", "The fact world (built in)"


class TaskForm(QWidget):
    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self.file = FileBox(_FACTS, RECORD_SOURCES, RECORD_FILES)
        self.sets = choice("The run's own problems. An answer is right only if it is written whole, and then ended.")
        self._sets: dict[str, Path] = {}
        self.sets.hide()
        self.train = FileBox("Shots from (this file)", "Another file for the shots and the baselines.", RECORD_FILES)
        self.form, self.template = Form(TaskOptions, ["shots", "limit"]), QLineEdit(placeholderText="{prompt}")
        self.template.setToolTip("{prompt} or any {column} is filled in, \\n is a line break, and the answer follows.")
        self.labels = QLineEdit(placeholderText="Label words")
        self.labels.setToolTip("For classification: a word for each class, in sorted order, with commas between.")
        self.roles = {
            role: choice(f"The column with the {role}. Choices may be a list: a,b,c.", _AUTO) for role in ROLES
        }
        self.roles["choices"].setEditable(True)
        self.how, picker = RecordForm(KINDS, with_roles=False), QFormLayout()
        picker.setContentsMargins(0, 0, 0, 0)
        for role, box in self.roles.items():
            picker.addRow(role.capitalize(), box)
            box.currentTextChanged.connect(self.look)
        self._for_files = holder(column(heading("How the file is read"), self.how, picker, self.labels, self.train))
        self._for_files.hide()
        self.preview = QPlainTextEdit(readOnly=True)
        self.setLayout(
            column(
                heading("Task"), self.sets, self.file, self.form, heading("Template"), self.template, self._for_files
            )
        )
        for signal in (
            self.form.changed,
            self.template.textChanged,
            self.labels.textChanged,
            self.train.chosen,
            self.how.changed,
        ):
            signal.connect(self.look)
        self.file.chosen.connect(self._list_columns)
        self.file.box.textChanged.connect(lambda: self.sets.setEnabled(not self.file.path))
        self.sets.activated.connect(self.look)
        self.look()

    def follow(self, run: Path | None) -> None:
        """A run on a task offers its own problems, in place of the fact world."""
        if (sets := {f"{name.capitalize()} problems": path for name, path in sets_of(run).items()}) == self._sets:
            return
        self._sets, chosen = sets, self.sets.currentText()
        self.sets.clear()
        self.sets.addItems(list(sets))
        self.sets.setCurrentIndex(max(0, self.sets.findText(chosen)))
        self.sets.setVisible(bool(sets))
        self.file.box.setPlaceholderText("Or a file" if sets else _FACTS)
        self.look()

    def value(self) -> tuple[str, TaskOptions]:
        columns = {role: box.currentText() for role, box in self.roles.items() if box.currentText() not in (_AUTO, "")}
        options = self.form.value(
            **self.how.value() | {"columns": columns},
            template=self.template.text().replace("\\n", "\n") or None,
            labels=tuple(filter(None, map(str.strip, self.labels.text().split(",")))),
            train=str(self.train.path) if self.train.path else None,
        )
        return str(self.file.path or self._sets.get(self.sets.currentText()) or FACT_WORLD), options

    @staticmethod
    def flags(options: TaskOptions) -> dict[str, Any]:
        named = {name: value or None for name, value in vars(options).items() if name != "random_labels"}
        return as_flags(named | {"labels": ",".join(options.labels) or None, "columns": options.columns})

    def _list_columns(self) -> None:
        path, encoding = self.file.path, self.how.value()["encoding"]

        def show(names: list[str]) -> None:
            for box in self.roles.values():
                box.clear()
                box.addItems([_AUTO, *names])
            self._for_files.setVisible(path is not None)
            self.look()

        work = partial(once_fetched, lambda: columns_of(path, encoding) if path else [], path)
        # If the columns cannot be listed, the preview says why.
        self._state.bridge.submit("task columns", work, show, lambda _: show([]), worker="text")

    def look(self) -> None:
        try:
            source, options = self.value()
        except WorkbenchError as error:
            self.preview.setPlainText(str(error))
            return

        def work() -> tuple[Task, str]:
            task = read_task(source, replace(options, limit=1))
            return task, task.preview(options)

        fetched = partial(once_fetched, work, source, options.train)
        self._state.bridge.submit("task preview", fetched, self._show, self.preview.setPlainText, worker="text")

    def _show(self, found: tuple[Task, str]) -> None:
        task, prompt = found
        self.template.setPlaceholderText(task.template.replace("\n", "\\n"))
        self.preview.setPlainText(prompt)
