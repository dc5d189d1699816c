"""Putting a corpus together, with a preview of every file."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QKeyEvent
from PySide6.QtWidgets import QCheckBox, QDialog, QDoubleSpinBox, QFileDialog, QLineEdit, QWidget

from workbench.core.errors import WorkbenchError
from workbench.core.text.corpus import MAX_WEIGHT, Cleaning, Corpus, CorpusSource, FileReport, Survey, survey
from workbench.ui.state import State
from workbench.ui.theme import PAD, theme
from workbench.ui.widgets.basics import (
    STRETCH,
    ErrorBanner,
    Shown,
    button,
    card,
    column,
    heading,
    hint,
    holder,
    label,
    literal,
    row,
    settings_card,
)
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.form import Form
from workbench.ui.widgets.table import Table

_KIND = "survey"
_INVITATION = "Add or drop files and folders: text, code, PDF, DOCX, HTML, JSON, JSON Lines or CSV, gzipped or not."


class CorpusDialog(QDialog):
    def __init__(self, state: State, corpus: Corpus | None, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Corpus")
        self.setAcceptDrops(True)
        self.resize(theme.px(1000), theme.px(560))
        self._state = state
        self._weights: dict[Path, QDoubleSpinBox] = {}
        self._excluded = set(corpus.exclude if corpus else ())
        self.survey: Survey | None = None
        self._source_rows = column()
        self.encoding, self.column = QLineEdit(placeholderText="detect"), QLineEdit(placeholderText="text")
        self.encoding.setToolTip("Name it if letters come out wrong; for example, cp1251.")
        self.column.setToolTip("The field that holds the text in JSON, CSV, Excel and Parquet files.")
        self.clean = QCheckBox("Clean")
        self.clean.setToolTip("Drop short and repetitive documents, and keep one of each set of near duplicates.")
        self.filters = Form(Cleaning, ["min_characters", "max_characters", "max_repetition"])
        self.files = Table({"Use": 40, "File": 200, "Size": 74, "Encoding": 74, "Documents": 84, "Note": 0})
        self.error, self.summary = ErrorBanner(), hint(_INVITATION)
        self.use = button("Use this corpus", "Make it the corpus of every panel.", self._use, "primary")
        adders = row(
            button(
                "Add files…",
                "Add one or more files.",
                lambda: self.add(*QFileDialog.getOpenFileNames(self)[0]),
            ),
            button(
                "Add folder…",
                "Add everything in a folder.",
                lambda: self.add(QFileDialog.getExistingDirectory(self)),
            ),
        )
        self.hub = QLineEdit(placeholderText="Or from the hub: OWNER/NAME:SPLIT")
        self.hub.setToolTip("A data set on huggingface.co. Name any subset before the split, and press Enter.")
        self.hub.returnPressed.connect(self._add_from_hub)
        reading = row(column(heading("Encoding"), self.encoding), column(heading("Text column"), self.column))
        settings = settings_card(
            heading("Sources and weights"),
            self._source_rows,
            adders,
            self.hub,
            reading,
            self.clean,
            self.filters,
            STRETCH,
        )
        preview = card(heading("Files (click a mark to exclude one)"), (self.files, 1), self.summary)
        actions = row(STRETCH, button("Cancel", "Leave the corpus as it was.", self.reject), self.use)
        self.setLayout(column(self.error, (Columns((settings, 30), (preview, 70)), 1), actions, margin=PAD))

        if corpus:
            self.encoding.setText(corpus.encoding or "")
            self.column.setText(corpus.column or "")
            self.clean.setChecked(corpus.cleaning is not None)
            self.filters.set_value(corpus.cleaning or Cleaning())
            for source in corpus.sources:
                self._add_source(source)
        for box in (self.encoding, self.column, *self.filters.boxes.values()):
            box.textEdited.connect(self._look)
        self.clean.toggled.connect(self._look)
        self.files.clicked.connect(lambda index: self._toggle(index.row()) if index.column() == 0 else None)
        self.files.activated.connect(lambda index: self._toggle(index.row()) if index.column() else None)
        self.finished.connect(lambda: state.bridge.cancel(_KIND))
        self._look()

    def add(self, *paths: str | Path) -> None:
        for source in (CorpusSource(Path(path)) for path in paths if path):
            if source.path not in self._weights:
                self._add_source(source)
        self._look()

    def _add_from_hub(self) -> None:
        if name := self.hub.text().strip().removeprefix("hf:"):
            self.hub.clear()
            self.add(f"hf:{name}")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not (self.hub.hasFocus() and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)):  # or a button is pressed
            super().keyPressEvent(event)

    def _add_source(self, source: CorpusSource) -> None:
        weight = self._weights[source.path] = QDoubleSpinBox(minimum=0.01, maximum=MAX_WEIGHT, value=source.weight)
        weight.setToolTip("How many times this source's training text is read in one epoch.")
        name = label(source.path.name[-24:])
        name.setToolTip(literal(str(source.path)))

        def remove() -> None:
            del self._weights[source.path]
            line.deleteLater()
            self._look()

        line = holder(row((name, 1), weight, button("✕", "Remove this source.", remove, "quiet")))
        self._source_rows.addWidget(line)

    def _corpus(self) -> Corpus:
        return Corpus(
            tuple(CorpusSource(path, weight.value()) for path, weight in self._weights.items()),
            tuple(sorted(self._excluded)),
            self.encoding.text().strip() or None,
            self.column.text().strip() or None,
            self.filters.value() if self.clean.isChecked() else None,
        )

    def _toggle(self, place: int) -> None:
        if self.survey:
            self._excluded ^= {str(self.survey.files[place].path)}
            self._look()

    def _look(self) -> None:
        self.use.setEnabled(False)
        self.filters.setEnabled(self.clean.isChecked())
        self.error.hide()
        self._state.bridge.cancel(_KIND)
        try:
            corpus = self._corpus()
        except WorkbenchError as error:
            self.error.tell(str(error))
            return
        self.summary.setText("Reading…" if corpus.sources else _INVITATION)
        if corpus.sources:
            self._state.bridge.submit(_KIND, lambda: survey(corpus), self._show, self.error.tell, worker="text")
        else:
            self.files.set_rows([])

    def _show(self, surveyed: Survey) -> None:
        self.survey = surveyed
        self.files.set_rows([_cells(file, surveyed.corpus) for file in surveyed.files])
        self.summary.setText(surveyed.summary())
        try:
            surveyed.check()
            self.use.setEnabled(True)
        except WorkbenchError as error:
            self.error.tell(str(error))

    def _use(self) -> None:
        self._state.set_corpus(self._corpus())
        self.accept()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(event.mimeData().hasUrls())

    def dropEvent(self, event: QDropEvent) -> None:
        self.add(*(url.toLocalFile() for url in event.mimeData().urls()))


def _cells(file: FileReport, corpus: Corpus) -> tuple[object, ...]:
    note = (file.error or file.skipped or "").removeprefix(str(file.path)).lstrip(", ")
    above = corpus.sources[file.source].path.parent
    name = file.path.relative_to(above) if file.path.is_relative_to(above) else file.path.name
    size = Shown(file.size, text=f"{file.size / 1e6:,.1f} MB" if file.size >= 1e6 else f"{file.size / 1e3:,.1f} kB")
    return "✗" if note else "✓", str(name), size, file.encoding or "", file.kept, note or " ".join(file.remarks)
