"""The live view: one text, cut by up to four tokenizers side by side."""

import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication, QTextDocument, QTextOption
from PySide6.QtWidgets import QCheckBox, QFileDialog, QGridLayout, QLineEdit, QPlainTextDocumentLayout

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.problems import example_problem
from workbench.core.events import Job
from workbench.core.lessons.origin import Origin
from workbench.core.storage import resource
from workbench.core.text.cut import MAX_CHARACTERS, Cut, cut_text, text_of_ids
from workbench.core.text.merges import merge_tree
from workbench.core.text.readers import read_whole
from workbench.core.text.tokenizer import Tokenizer, readable, visible
from workbench.ui.fonts import missing_fonts
from workbench.ui.panels.tokens.bench import SLOTS, Bench, Page
from workbench.ui.panels.tokens.token_editor import TokenEditor
from workbench.ui.theme import SMALL
from workbench.ui.widgets.basics import STRETCH, button, column, exact_text, hint, label, literal, row
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_STRIP_TOKENS, _NAMED_CHARACTERS = 60, 500
_HOVER_HINT = "Hover over a token for its id, bytes and merge rank. Click one below to see how it was made."


class LivePage(Page):
    title = "Live"

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.cuts: list[Cut | str] = []  # for each tokenizer, its cut or why there is none
        self._active, self._groups = 0, [range(0)]
        self.document = QTextDocument(self)
        self.document.setDocumentLayout(QPlainTextDocumentLayout(self.document))
        self.editors = [TokenEditor(self.document) for _ in range(SLOTS)]
        option = self.document.defaultTextOption()
        option.setFlags(QTextOption.Flag.ShowTabsAndSpaces | QTextOption.Flag.ShowLineAndParagraphSeparators)
        self.document.setDefaultTextOption(option)
        self.names, self.counts = (
            [label("", "heading", wrap=True) for _ in range(SLOTS)],
            [hint() for _ in range(SLOTS)],
        )
        self._grid = QGridLayout()
        self._grid.setRowStretch(1, 1)
        for place, widgets in enumerate(zip(self.names, self.editors, self.counts, strict=True)):
            for line, widget in enumerate(widgets):
                self._grid.addWidget(widget, line, place)
            self.counts[place].setAlignment(Qt.AlignmentFlag.AlignTop)
        self.special = QCheckBox("Special tokens")
        self.special.setToolTip(literal("Read <|endoftext|> and the like as special tokens, not as plain text."))
        self.detail, self.strip = label(_HOVER_HINT, wrap=True), TokenStrip(lines=2, captions=True, arrows_choose=False)
        self.ids = QLineEdit(maxLength=2**24, placeholderText="Paste ids and press Enter to turn them back into text")
        self.ids.setToolTip("Ids of the tokenizer that the strip shows, with spaces or commas between them.")
        self._examples = tomllib.loads(resource("token_examples.toml").read_text(encoding="utf-8"))
        self.examples = {
            name: button(name, "Show this example.", partial(self.set_text, text), "quiet")
            for name, text in self._examples.items()
        }
        tools = row(
            *self.examples.values(),
            button("Prompt", "Show the prompt.", lambda: self.set_text(bench.state.prompt), "quiet"),
            button("File…", "Show a file. You can also drop one on the text.", self._ask_file, "quiet"),
            STRETCH,
            spacing=SMALL,
        )
        self.copy_ids = button("Copy ids", "Copy all the ids of the tokenizer that the strip shows.", self._copy_ids)
        below = row(self.special, (self.ids, 1), self.copy_ids)
        self.setLayout(column(tools, (self._grid, 1), self.detail, self.strip, below))

        for place, editor in enumerate(self.editors):
            self._show_column(place, place == 0)
            editor.hovered.connect(partial(self._point_at, place))
            editor.cursorPositionChanged.connect(partial(self._follow_cursor, place))
            editor.file_dropped.connect(self.load)
            editor.verticalScrollBar().valueChanged.connect(self._scroll_all)
        self.document.contentsChanged.connect(lambda: bench.set_text(exact_text(self.editors[0])))
        self.strip.hovered.connect(lambda chip: self._point_at(self._active, self._groups[chip].start))
        self.strip.chosen.connect(self._open_token)
        self.ids.returnPressed.connect(self._paste_ids)
        for signal in (bench.text_changed, bench.tokenizers_changed, self.special.toggled):
            signal.connect(self.invalidate)
        self._opening = self._examples["Strawberry"]
        self.document.setPlainText(self._opening)
        bench.state.model_changed.connect(self._follow_model)
        self._follow_model()

    def _follow_model(self) -> None:
        """A model of a task may have no tokens for English, so one of its problems is shown, until the user types."""
        model, earlier = self.bench.state.model, self._opening
        problem = example_problem(model.run_folder if model else None)
        self._opening = model.tokenizer.space.join(problem) if model and problem else self._examples["Strawberry"]
        if self.bench.text == earlier != self._opening:
            self.document.setPlainText(self._opening)

    def origin(self) -> Origin:
        settings = {"special_tokens": self.special.isChecked()}
        return replace(super().origin(), prompt=self.bench.text[:_NAMED_CHARACTERS], settings=settings)

    def set_text(self, text: str) -> None:
        self.editors[0].selectAll()
        self.editors[0].textCursor().insertText(text)  # this can be undone
        self.editors[0].moveCursor(self.editors[0].textCursor().MoveOperation.Start)

    def load(self, path: Path) -> None:
        self.bench.submit("read text", lambda: read_whole(path, limit=MAX_CHARACTERS), self.set_text)

    def _ask_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Show a file's tokens")[0]:
            self.load(Path(name))

    def _show_column(self, place: int, shown: bool) -> None:
        self._grid.setColumnStretch(place, int(shown))
        for widgets in (self.names, self.editors, self.counts):
            widgets[place].setVisible(shown)

    def _scroll_all(self, value: int) -> None:
        for editor in self.editors:
            editor.verticalScrollBar().setValue(value)

    def catch_up(self) -> None:
        tokenizers, text, special = self.bench.tokenizers, self.bench.text, self.special.isChecked()
        earlier = {cut.tokenizer: cut for cut in self.cuts if isinstance(cut, Cut)}

        def work() -> Job[list[Cut | str]]:
            cuts: list[Cut | str] = []
            for tokenizer in tokenizers:
                try:
                    cuts.append((yield from cut_text(tokenizer, text, special, earlier.get(tokenizer))))
                except WorkbenchError as error:  # the other tokenizers may still manage
                    cuts.append(str(error))
            return cuts

        self.bench.submit("cut", work, partial(self._show, tokenizers), on_stop=lambda: self._show([], []))

    def _show(self, tokenizers: list[Tokenizer], cuts: list[Cut | str]) -> None:
        self.cuts = cuts
        for place, editor in enumerate(self.editors):
            cut = cuts[place] if place < len(cuts) else ""
            editor.tokens, editor.marked = cut if isinstance(cut, Cut) else None, range(0)
            editor.others = [other for other in cuts if isinstance(other, Cut) and other is not cut]
            self.names[place].setText(tokenizers[place].name if place < len(cuts) else "")
            self.counts[place].setText(_counts(cut) if isinstance(cut, Cut) else cut)
            self._show_column(place, place < max(1, len(cuts)))
            editor.viewport().update()
        self._active = min(self._active, max(0, len(cuts) - 1))
        notches = " A notch marks a boundary that another tokenizer lacks." * (len(cuts) > 1)
        self.detail.setText(missing_fonts(self.bench.text) or _HOVER_HINT + notches)
        self._list_tokens(self._token_at_cursor(self._active) or 0)

    def _token_at_cursor(self, place: int) -> int | None:
        editor = self.editors[place]
        position = max(1, editor.textCursor().position())
        return next(iter(editor.tokens.tokens_between(position - 1, position)), None) if editor.tokens else None

    def _follow_cursor(self, place: int) -> None:
        cut = self.editors[place].tokens
        current = cut and cut.text is self.bench.text and self.editors[place].hasFocus()
        if current and (token := self._token_at_cursor(place)) is not None:
            self._point_at(place, token)

    def _list_tokens(self, around: int) -> None:
        """Fill the strip. Tokens that are parts of one character stand together under it."""
        cut, self._groups = self.editors[self._active].tokens, []
        token = around // _STRIP_TOKENS * _STRIP_TOKENS
        while cut and token < len(cut.ids) and len(self._groups) < _STRIP_TOKENS:
            self._groups.append(cut.group(token))
            token = self._groups[-1].stop
        self.strip.set_chips([_chip(cut, group) for group in self._groups] if cut else [])

    def _point_at(self, place: int, token: int) -> None:
        cut = self.editors[place].tokens
        if cut is None:
            return
        if place != self._active or not any(token in group for group in self._groups):
            self._active = place
            self._list_tokens(token)
        self.strip.select(next(chip for chip, group in enumerate(self._groups) if token in group))
        group = cut.group(token)
        for editor in self.editors:
            editor.marked = (
                editor.tokens.tokens_between(cut.unit_start(group.start), int(cut.unit_ends[group[-1]]))
                if editor.tokens
                else range(0)
            )
            editor.viewport().update()
        self.bench.submit(
            "describe",
            lambda: "   |   ".join(_describe(cut, each) for each in group[:4]),
            self.detail.setText,
        )

    def _open_token(self, chip: int) -> None:
        if cut := self.editors[self._active].tokens:
            self.bench.token_opened.emit(cut.tokenizer, int(cut.ids[self._groups[chip].start]))

    def _copy_ids(self) -> None:
        if cut := self.editors[self._active].tokens:
            QGuiApplication.clipboard().setText(str(cut.ids.tolist()))

    def _paste_ids(self) -> None:
        tokenizers, pasted = self.bench.tokenizers, self.ids.text()
        if tokenizers and pasted.strip():
            tokenizer = tokenizers[min(self._active, len(tokenizers) - 1)]
            self.bench.submit("read text", lambda: text_of_ids(tokenizer, pasted), self.set_text)


def _counts(cut: Cut) -> str:
    text = f"{len(cut.ids):,} tokens · {len(cut.text):,} characters · {cut.byte_count:,} bytes"
    text += f" · {cut.byte_count / len(cut.ids):.2f} bytes per token" if len(cut.ids) else ""
    return text + f" · text changed or dropped in {cut.changes:,} places (underlined)" * bool(cut.changes)


def _chip(cut: Cut, group: range) -> Chip:
    ids = cut.ids[group.start : group.stop].tolist()
    if len(ids) == 1:
        return Chip(cut.tokenizer.label(ids[0]), caption=str(ids[0]), color=group.start)
    pieces = list(map(cut.tokenizer.token_bytes, ids))
    caption = " | ".join(piece.hex(" ") for piece in pieces)
    return Chip(visible(readable(b"".join(pieces))), f"ids {ids}", caption=caption, color=group.start)


def _describe(cut: Cut, place: int) -> str:
    tokenizer, token = cut.tokenizer, int(cut.ids[place])
    text = f"“{tokenizer.label(token)[:40]}”  id {token}  bytes {tokenizer.token_bytes(token)[:16].hex(' ')}"
    rank = merge_tree(tokenizer, token).rank if tokenizer.merge_rules else None
    text += f"  merge rank {rank:,}" if rank is not None else ""
    return text + (f"  stands for “{cut.source(place)[:40]}”" if cut.altered[place] else "")
