"""Streaming text, as a tree of branches."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFileDialog, QTreeWidget, QTreeWidgetItem, QWidget

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.events import Notice
from workbench.core.lessons.origin import Origin
from workbench.core.sampling.options import BeamStep, Candidate, Distribution, Drawn, Sample, SampleOptions
from workbench.core.sampling.tree import SampleTree
from workbench.core.text.prompts import Prompt, as_prompt
from workbench.ui.panels.base import CopyCommand, ModelPanel
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.panels.sample.beam_view import BeamView
from workbench.ui.widgets.basics import STRETCH, button, choice, column, hint, holder, percent, row, scrolling, tabs
from workbench.ui.widgets.controls import typed
from workbench.ui.widgets.table import Table
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_FULL_SHADE_BITS, _TITLE_TOKENS, _TREES = 10, 16, "Trees of samples (*.json)"
CATCH_UP_MILLISECONDS = 100


def chip_of(drawn: Drawn, by_entropy: bool = False) -> Chip:
    token = drawn.token
    lines = [f"{token.label}  {percent(token.probability)}; entropy {drawn.entropy:.1f} bits", ""]
    lines += [f"{percent(each.probability)}  {each.label}" for each in drawn.likeliest[:5]]
    shade = -min(1, drawn.entropy / _FULL_SHADE_BITS) if by_entropy else token.probability
    return Chip(token.label, "\n".join(lines), shade)


class TextPage(QWidget):
    """A sample is a record of one draw, so it stays when the model or prompt moves on, and says whose it is."""

    moved, started = Signal(), Signal()  # to another token; a new sample

    def __init__(self, panel: ModelPanel, options: Callable[[], SampleOptions]) -> None:
        super().__init__()
        self._options = options
        self._panel, self._state = panel, panel.state
        self.result: Sample | None = None
        self.tree: SampleTree | None = None
        self.current: int | None = None
        self._growing: list[int] = []  # the branch of each row that is being drawn
        self._drawn_with: dict[str, Any] = {}  # the settings of the newest draw
        self._items: list[QTreeWidgetItem] = []
        self.byline, self.note, self.copy = hint("Press Sample to continue the prompt."), hint(), CopyCommand()
        self.shading = choice("What the colour of each token shows.", "Probability", "Entropy")
        self.shading.setMinimumContentsLength(10)
        self.tokens, self.beams, self.votes = TokenStrip(break_lines=True), BeamView(), Table({"Answer": 0, "Votes": 0})
        self.votes.setAccessibleName("Votes among the samples")
        self.branches = QTreeWidget()
        self.branches.setHeaderHidden(True)
        self._beam_area = scrolling(self.beams)
        self.below = tabs(Branches=self.branches, Beams=self._beam_area, Vote=self.votes)
        self._needing_text = [
            button("Copy text", "Copy the prompt and its continuation.", self._to_clipboard, "quiet"),
            button("Save…", "Save the tree, with every branch.", self._ask_save, "quiet"),
        ]
        tools = row(self.shading, STRETCH, self._needing_text[0], self.copy, spacing=0)
        load = button("Open…", "Open a saved tree.", self._ask_open, "quiet")
        self.below.setCornerWidget(holder(row(self._needing_text[1], load, spacing=0)))
        self.setLayout(column(tools, self.byline, (self.tokens, 3), self.note, (self.below, 2)))
        self._catch_up = QTimer(self, singleShot=True, interval=CATCH_UP_MILLISECONDS)
        self._catch_up.timeout.connect(self._show_new_tokens)
        self.tokens.chosen.connect(self.moved)
        self.shading.currentIndexChanged.connect(lambda: self._select(self.current))
        self.branches.currentItemChanged.connect(
            lambda item: self._select(item and item.data(0, Qt.ItemDataRole.UserRole))
        )
        self._select(None)

    def origin(self) -> Origin:
        if not self.tree or self.current is None:
            return Origin()
        settings = self._drawn_with if self.current in self._growing else {}
        return Origin(self.tree.branches[self.current].model, self.tree.prompt, settings)

    def stored(self) -> Any:
        return to_plain({"tree": self.tree, "branch": self.current}) if self.tree and self.tree.branches else {}

    def restore(self, stored: dict[str, Any]) -> None:
        tree, current = from_plain(stored["tree"], SampleTree), typed(stored["branch"], int)
        if any(x.parent is not None and not 0 <= x.parent < n for n, x in enumerate(tree.branches)):
            raise ValueError("a branch comes before its parent")
        if not 0 <= current < len(tree.branches):
            raise ValueError(f"it has no branch {current}")
        self._forget_draw()
        self.show_tree(tree)
        self._list(current)

    def _forget_draw(self) -> None:
        self.result, self._drawn_with = None, {}
        self.beams.clear()
        self.votes.set_rows([])
        self.note.clear()
        self.copy.withdraw("There is no result yet.")

    def _fits(self) -> bool:
        """Whether the current model and prompt can go on from the tree."""
        model, tree = self._state.model, self.tree
        if not (model and tree):
            return False
        return (as_prompt(tree.prompt, tree.special), tree.tokenizer) == (
            self._state.asked,
            model.tokenizer.fingerprint,
        )

    @property
    def _path(self) -> list[Drawn]:
        return self.tree.path(self.current) if self.tree and self.current is not None else []

    @property
    def chosen_label(self) -> str | None:
        return (
            self._path[self.tokens.selected].token.label if self._fits() and self.tokens.selected is not None else None
        )

    def place(self) -> tuple[str, Prompt]:
        """Where a token would be drawn next, and the text before it."""
        if not (self.tree and self._fits() and self._path):
            return "After the prompt", self._state.asked
        at = self.tokens.selected
        return "After the text" if at is None else f"At token {at + 1}", self.tree.ids(self.current, at)

    def _tree_for(self, model: core.Model) -> SampleTree:
        if not (self.tree and self._fits()):
            self.show_tree(
                SampleTree(
                    self._state.prompt,
                    model.encode(self._state.asked),
                    model.tokenizer.fingerprint,
                    special=self._state.special,
                )
            )
        assert self.tree
        return self.tree

    def start(self) -> None:
        model, options = self._state.model, self._options()
        assert model
        tree = self._tree_for(model)
        self._grow(model, [tree.add(model.title) for _ in range(max(options.samples, options.beams))], options)

    def step(self) -> None:
        self.started.emit()
        self._go_on(None, 1)

    def branch(self, token: Candidate, among: Distribution) -> None:
        self._go_on(Drawn(token, among.candidates[:10], among.entropy), None)

    def _go_on(self, token: Drawn | None, count: int | None) -> None:
        """From the chosen token, or else the end of the text."""
        model, options = self._state.model, replace(self._options(), samples=1, beams=1)
        assert model
        self._panel.stop_job("sample")
        tree, at, place = self._tree_for(model), self.tokens.selected, self.current
        if place is None or at is not None or tree.branches[place].model != model.title:
            place = tree.add(model.title, place, len(self._path) if at is None else at)
        if token:
            tree.branches[place].tokens.append(token)
        if options.seed is not None:  # or every step would meet the same noise
            options = replace(options, seed=(options.seed + len(tree.path(place))) % 2**31)
        self._grow(model, [place], replace(options, max_tokens=count or options.max_tokens))

    def _grow(self, model: core.Model, places: list[int], options: SampleOptions) -> None:
        assert self.tree
        ids, self._growing = self.tree.ids(places[0]), places
        self._forget_draw()
        self.below.setCurrentIndex(int(options.beams > 1))
        self._list(places[0])
        self._panel.submit(
            "sample",
            lambda: core.sample(model, ids, options),
            lambda result: self._finish(result, model, options, ids),
            on_event=self._panel.state.noting_engine(self._add),
            on_stop=lambda: self._list(self.current),
        )

    def _add(self, event: object) -> None:
        if isinstance(event, Drawn) and self.tree:
            self.tree.branches[self._growing[event.row]].tokens.append(event)
            if not self._catch_up.isActive():
                self._catch_up.start()
        elif isinstance(event, BeamStep):
            self.beams.add(event.beams)
        elif isinstance(event, Notice):
            self._state.notice.emit(event.text)

    def _show_new_tokens(self) -> None:
        self.tokens.extend(
            [chip_of(each, bool(self.shading.currentIndex())) for each in self._path[len(self.tokens.chips) :]]
        )

    def _finish(self, result: Sample, model: core.Model, options: SampleOptions, ids: list[int]) -> None:
        assert self.tree
        self.result = result
        slid = f" The text outgrew the context of {model.network.config.context} tokens, so the window slid."
        self.note.setText(
            f"{result.tokens_per_second:,.0f} tokens per second on {result.engine}, seed {result.seed}. "
            f"Click a token, then one of its rivals to branch.{slid * result.window_slid}"
        )
        self.votes.set_rows(result.votes)
        if result.votes:
            self.below.setCurrentWidget(self.votes)
        self._list(self.current, self.tokens.selected)
        named = {**asdict(options), "seed": result.seed, "stop": list(options.stop)}
        changed = {name: value for name, value in named.items() if value != getattr(SampleOptions, name)}
        self._drawn_with = {name: value for name, value in changed.items() if value not in (None, [], [""])}
        if ids == self.tree.prompt_ids:
            self.copy.offer_on(model, "sample", as_prompt(self.tree.prompt, self.tree.special), **changed)
        else:
            self.copy.withdraw("A branch starts from tokens that a command cannot name.")

    def show_tree(self, tree: SampleTree) -> None:
        self._panel.cancel_job("sample")
        self.tree, self._items = tree, []
        self.branches.blockSignals(True)
        self.branches.clear()
        self.branches.blockSignals(False)
        self._list(len(tree.branches) - 1 if tree.branches else None)

    def _list(self, current: int | None, token: int | None = None) -> None:
        self.branches.blockSignals(True)
        for place, branch in enumerate(self.tree.branches if self.tree else ()):
            if place == len(self._items):
                self._items.append(
                    QTreeWidgetItem(self.branches if branch.parent is None else self._items[branch.parent])
                )
                self._items[place].setData(0, Qt.ItemDataRole.UserRole, place)
            words = "".join(each.token.label for each in branch.tokens[:_TITLE_TOKENS]).replace("·", " ").strip()
            self._items[place].setText(
                0, f"from token {branch.fork + 1}: " * (branch.parent is not None) + (words or "…")
            )
        self.branches.expandAll()
        if current is not None:
            self.branches.setCurrentItem(self._items[current])
        self.branches.blockSignals(False)
        self._select(current, token)

    def return_to_prompt(self) -> None:
        """The branches stay listed, but none is open."""
        self.branches.setCurrentItem(None)  # type: ignore[call-overload]
        self.byline.setText("")
        self._select(None)
        self.moved.emit()

    def _select(self, place: int | None, token: int | None = None) -> None:
        self.current = place
        self.tokens.set_chips([chip_of(each, bool(self.shading.currentIndex())) for each in self._path], token)
        self.tokens.setAccessibleName(f"A sample, shaded by {self.shading.currentText().lower()}")
        for each in self._needing_text:
            each.setEnabled(place is not None)
        if self.tree and place is not None:
            prompt = self.tree.prompt
            self.byline.setText(
                f"By {self.tree.branches[place].model}, after “{'…' * (len(prompt) > 200)}{prompt[-200:]}”"
            )
            self.moved.emit()

    def _text(self, count: int | None = None) -> str:
        model, tree = self._state.model, self.tree
        if not (model and tree and tree.tokenizer == model.tokenizer.fingerprint):
            raise WorkbenchError("Sample a text with this model first.")
        return tree.prompt + model.tokenizer.decode([each.token.id for each in self._path[:count]])

    def open_in(self, title: str) -> None:
        def go() -> None:
            self._state.set_prompt(self._text(None if self.tokens.selected is None else self.tokens.selected + 1))
            self._state.panel_wanted.emit(title)

        self._panel.guarded(go)()

    def _to_clipboard(self) -> None:
        self._panel.guarded(lambda: QGuiApplication.clipboard().setText(self._text()))()

    def _ask_save(self) -> None:
        if (tree := self.tree) and (
            path := QFileDialog.getSaveFileName(self, "Save the tree", "samples.json", _TREES)[0]
        ):
            self._panel.guarded(lambda: tree.save(path))()

    def _ask_open(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a tree", "", _TREES)[0]:
            self._panel.guarded(lambda: self.open_tree(path))()

    def open_tree(self, path: str) -> None:
        tree = SampleTree.load(path)
        self._state.set_prompt(tree.prompt, tree.special)
        self.show_tree(tree)
