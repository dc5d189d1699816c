"""The menu bar, and the dialogs behind it."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtGui import QActionGroup, QKeySequence
from PySide6.QtWidgets import QFileDialog, QInputDialog, QMenu, QMessageBox

from workbench import core
from workbench.core.workspace import SUFFIX, Extras
from workbench.ui.dialogs import Settings, WorkspaceExtras
from workbench.ui.help.menu import install_help
from workbench.ui.theme import theme

if TYPE_CHECKING:
    from workbench.ui.window import Window

_SUGGESTED = (
    "openai-community/gpt2",
    "openai-community/gpt2-medium",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Qwen/Qwen3-0.6B",
)
_ZOOM = 1.1
_WORKSPACES = f"Workspaces (*{SUFFIX})"


class Menus:
    def __init__(self, window: Window) -> None:
        self._window, self._state = window, window.state
        bar, state = window.menuBar(), window.state

        file = bar.addMenu("&File")
        file.addAction("&Open workspace…", self._open_workspace)
        file.addAction(
            "&Save workspace…", QKeySequence("Ctrl+S"), lambda: WorkspaceExtras(window, self._save_workspace).open()
        )
        file.addAction("Write a &report…", self._write_report)
        file.addSeparator()
        self.export = file.addAction(
            "&Export model for transformers…", QKeySequence("Ctrl+E"), lambda: self._export("transformers")
        )
        as_onnx = file.addAction("Export model as O&NNX…", lambda: self._export("onnx"))
        file.addSeparator()
        self.settings = file.addAction("Se&ttings…", QKeySequence("Ctrl+,"), lambda: Settings(window, state).open())
        file.addAction("&Quit", QKeySequence("Ctrl+Q"), window.close)

        model = bar.addMenu("&Model")
        self.open_by_name = model.addAction("Open by &name…", QKeySequence("Ctrl+O"), self._ask_name)
        model.addAction("Open &folder…", QKeySequence("Ctrl+Shift+O"), self._ask_folder)
        self._recent = model.addMenu("Open &recent")
        self._recent.aboutToShow.connect(self._list_recent)
        close = model.addAction("&Close model", self._close_model)
        self.import_notes = model.addAction("&Import the workspace's notes", self._import_notes)
        self.import_notes.setEnabled(False)
        state.model_changed.connect(lambda: self.import_notes.setEnabled(bool(state.model and state.model.own_notes)))
        model.addSeparator()
        self._options(
            model.addMenu("&Device"),
            ("auto", "cpu", "cuda", "mps"),
            state.device,
            partial(self._place, "device"),
        )
        self._options(
            model.addMenu("&Precision"),
            ("auto", "fp32", "bf16", "fp16"),
            state.dtype,
            partial(self._place, "dtype"),
        )

        view = bar.addMenu("&View")
        beside = view.addMenu("Open &beside")
        for title in window.docks.buttons:
            beside.addAction(title, partial(window.docks.show_panel, title, beside=True))
        view.addAction("Go to the &prompt", QKeySequence("Ctrl+L"), window.header.prompt.setFocus)
        self._options(
            view.addMenu("&Theme"), ("light", "dark"), theme.name, lambda name: theme.apply(name, theme.scale)
        )
        larger = view.addAction("&Larger", lambda: theme.apply(theme.name, theme.scale * _ZOOM))
        larger.setShortcuts([QKeySequence("Ctrl++"), QKeySequence("Ctrl+=")])
        view.addAction("&Smaller", QKeySequence("Ctrl+-"), lambda: theme.apply(theme.name, theme.scale / _ZOOM))
        view.addAction("&Actual size", QKeySequence("Ctrl+0"), lambda: theme.apply(theme.name, 1.0))

        bar.addMenu(window.lessons)
        help_menu = bar.addMenu("&Help")
        install_help(window, help_menu)
        help_menu.addAction("&About", self._about)
        for action in (self.export, as_onnx, close):
            action.setEnabled(False)
            state.model_changed.connect(lambda action=action: action.setEnabled(state.model is not None))

    def _options(self, menu: QMenu, names: Sequence[str], current: str, choose: Callable[[str], object]) -> None:
        group = QActionGroup(menu)
        for name in names:
            action = group.addAction(menu.addAction(name, partial(choose, name)))
            action.setCheckable(True)
            action.setChecked(name == current)

    def _place(self, setting: str, value: str) -> None:
        """The choice holds for new runs and models, and the current model is opened again under it."""
        setattr(self._state, setting, value)
        if (model := self._state.model) and not model.in_training:
            self._state.open(model.source)

    def _ask_name(self) -> None:
        dialog = QInputDialog(self._window)
        dialog.setWindowTitle("Open a model")
        dialog.setLabelText("A name on the Hugging Face hub, or a folder:")
        dialog.setComboBoxItems(_SUGGESTED)
        dialog.setComboBoxEditable(True)
        dialog.textValueSelected.connect(lambda name: self._state.open(name.strip()))
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()

    def _ask_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self._window, "Open a model or run folder"):
            self._state.open(folder)

    def _list_recent(self) -> None:
        self._recent.clear()
        for name in self._state.recent:
            self._recent.addAction(name.replace("&", "&&"), partial(self._state.open, name))
        if not self._state.recent:
            self._recent.addAction("None yet").setEnabled(False)

    def _close_model(self) -> None:
        if self._state.model and self._window.may_discard([self._state.model]):
            self._state.close_model()

    def _import_notes(self) -> None:
        state, model = self._state, self._state.model
        assert model

        def done(count: int) -> None:
            state.notice.emit(f"Notes added to your own on {model.name}: {count:,}")

        state.bridge.submit("import notes", lambda: core.import_notes(model), done, state.failed.emit)

    def _open_workspace(self) -> None:
        if path := QFileDialog.getOpenFileName(self._window, "Open a workspace", "", _WORKSPACES)[0]:
            self._window.open_workspace(path)

    def _save_workspace(self, extras: Extras) -> None:
        if path := QFileDialog.getSaveFileName(self._window, "Save the workspace", f"lab{SUFFIX}", _WORKSPACES)[0]:
            self._window.save_workspace(path, extras)

    def _write_report(self) -> None:
        path, kind = QFileDialog.getSaveFileName(self._window, "Write a report", "report", "HTML (*.html);;PDF (*.pdf)")
        if path and not Path(path).suffix:
            path += ".pdf" if "PDF" in kind else ".html"
            if Path(path).exists():  # the dialog did not ask about this name
                self._state.failed.emit(f"{path} already exists. Choose it in the dialog to replace it.")
                return
        if path:
            self._window.write_report(path)

    def _export(self, format: str) -> None:
        model, state = self._state.model, self._state
        folder = QFileDialog.getSaveFileName(self._window, "Export to a new folder", "exported-model")[0]
        if model and folder:

            def saved(path: object) -> None:
                if all(edit.on for edit in model.edits):  # an export leaves out those that are switched off
                    state.mark_saved(model)
                state.notice.emit(f"Exported to {path}")

            state.bridge.submit(
                f"export {folder}", lambda: getattr(core, f"export_{format}")(model, folder), saved, state.failed.emit
            )

    def _about(self) -> None:
        text = f"LM Workbench {version('lm-workbench')}\nTokenize, train, inspect, edit and sample language models."
        QMessageBox.about(self._window, "About", text)
