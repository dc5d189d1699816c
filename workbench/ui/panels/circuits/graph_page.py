"""The Graph page: the drawing, its size, and what the user has named, grouped and knocked out."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QCheckBox, QLineEdit, QSlider

from workbench import core
from workbench.core.circuits.graph_view import Graph, Knockout, Node
from workbench.ui.noted import About
from workbench.ui.panels.circuits.graph_canvas import GraphCanvas
from workbench.ui.panels.circuits.page import Page
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.widgets.basics import Shown, button, column, heading, hint, holder, label, percent, row
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import (
    AUTO,
    Control,
    Value,
    typed,
)
from workbench.ui.widgets.table import Table

_CHOOSE = (
    "Hover a node to see what it reads and writes, and click it to open its page. "
    "To name, group or knock it out, right-click it or take it from the list."
)


@dataclass
class Marks:
    """By a node's id."""

    names: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    knocked_out: set[str] = field(default_factory=set)


class GraphPage(Page):
    command = "graph"

    def __init__(self, *shared: Any) -> None:
        super().__init__(*shared)
        self.graph: Graph | None = None  # as it is drawn
        self.chosen = ""
        self.wanted_size: int | None = None  # until the user moves the slider, each graph has its own
        self._marks: dict[str, Marks] = {}  # by design, so that they hold across edits and checkpoints
        self.canvas, self.slider, self.explained = GraphCanvas(), QSlider(Qt.Orientation.Horizontal), heading()
        self.slider.setPageStep(1)
        self.slider.setToolTip("More nodes explain more. Each size was measured, with only its nodes running.")
        self.table, self.about = Table({"Node": 0, "Knocked out": 92}), hint(_CHOOSE)
        self.table.setAccessibleName("The circuit's nodes")
        self.name, self.group = QLineEdit(placeholderText="Name"), QLineEdit(placeholderText="Group")
        self.name.setToolTip("Your name for this node.")
        self.group.setToolTip("Nodes with the same group are drawn as one, and knocked out together.")
        self.out = QCheckBox("Knock out")
        self.out.setToolTip("Take it from the contrast, with the rest of the model running as usual.")
        self.knockout = label(wrap=True)
        self.bring_back = button("Bring all back", "Undo every knock-out.", self._bring_back, "quiet")
        self._controls = holder(row(self.name, self.group, self.out))
        self._knocked = holder(row((self.knockout, 1), self.bring_back))
        side = column(self.explained, self.slider, (self.table, 1), self.about, self._controls, self._knocked)
        self.set_body(Columns((self.canvas, 70), (holder(side), 30)))
        self.canvas.node_menu.addAction("Name", self.name.setFocus)
        self.canvas.node_menu.addAction("Group", self.group.setFocus)
        self.canvas.node_menu.addAction("Knock out, or bring back", self.out.click)
        self.canvas.chosen.connect(self._choose)
        self.canvas.opened.connect(lambda node: self.open(node.part))
        self.table.row_chosen.connect(lambda place: self.graph and self._choose(self.graph.nodes[place]))
        self.table.doubleClicked.connect(lambda index: self.graph and self.open(self.graph.nodes[index.row()].part))
        self.slider.valueChanged.connect(self._resize)
        self.name.textEdited.connect(lambda text: self._label(self.marks.names, text))
        self.group.textEdited.connect(lambda text: self._label(self.marks.groups, text))
        self.out.clicked.connect(self._knock_out)

    @property
    def marks(self) -> Marks:
        design = self.state.model.network.config.signature if self.state.model else ""
        return self._marks.setdefault(f"{zlib.crc32(design.encode()):08x}", Marks())

    def work(self, model: core.Model) -> Callable[[], Any]:
        self.panel.cancel_job("knockout")
        return partial(core.circuit_graph, model, self.form.behavior())

    def flags(self) -> tuple[list[object], dict[str, Any]] | None:
        if self.form.many.isChecked() or not (asked := self.form.command()):
            return None
        knocked_out = sorted(self.graph.knocked_out) if self.graph else []
        return asked[0], asked[1] | {"size": self.wanted_size, "knock_out": knocked_out}

    def draw(self, result: Graph) -> None:
        first_only = "The graph is of the first pair." * self.form.many.isChecked()
        self.form.show_outset(result.outset, first_only)
        self._redraw()
        self._measure_knockout()

    def _redraw(self) -> None:
        if self.result is None:
            return
        marks, graph = (
            self.marks,
            self.result.resized(self.result.size if self.wanted_size is None else self.wanted_size),
        )
        present = frozenset(marks.knocked_out.intersection(each.id for each in graph.nodes))
        graph = self.graph = replace(graph, names=dict(marks.names), groups=dict(marks.groups), knocked_out=present)
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(len(graph.metrics) - 1)
            self.slider.setValue(list(graph.metrics).index(graph.size))
        self.explained.setText(f"{graph.size} nodes explain {graph.explained:.0%}, measured")
        self.explained.setToolTip(graph.summary)
        labels = graph.outset.tokens.labels
        self.table.set_rows(
            [
                (
                    About(f"{marks.names.get(x.id) or x.part.name} at {labels[x.part.position or 0]}", x.part.unit),
                    "…" if x.effect is None else Shown(x.effect, "+.2f"),
                )
                for x in graph.nodes
            ]
        )
        node = next((each for each in graph.nodes if each.id == self.chosen), None)
        self.about.setText(f"{node.reads}\n{node.writes}" if node else graph.advice or _CHOOSE)
        self._controls.setVisible(node is not None)
        self._knocked.setVisible(bool(present))
        self.out.setChecked(self.chosen in present)
        if node:
            self.table.selectRow(graph.nodes.index(node))
        else:
            self.table.clearSelection()
        self.canvas.show_graph(graph, self.chosen)
        self.offer_command()

    def _resize(self, place: int) -> None:
        if self.result:
            self.wanted_size = list(self.result.metrics)[place]
            self._redraw()
            self._measure_knockout()

    def _choose(self, node: Node | None) -> None:
        self.chosen = node.id if node else ""
        self.name.setText(self.marks.names.get(self.chosen, ""))
        self.group.setText(self.marks.groups.get(self.chosen, ""))
        self._redraw()

    def _label(self, labels: dict[str, str], text: str) -> None:
        labels.pop(self.chosen, None)
        if text.strip():
            labels[self.chosen] = text.strip()
        self._redraw()

    def _knock_out(self, is_out: bool) -> None:
        marks = self.marks
        together = {self.chosen, *(x for x, group in marks.groups.items() if group == marks.groups.get(self.chosen))}
        marks.knocked_out = marks.knocked_out | together if is_out else marks.knocked_out - together
        self._redraw()
        self._measure_knockout()

    def _bring_back(self) -> None:
        self.marks.knocked_out.clear()
        self._redraw()

    def _measure_knockout(self) -> None:
        graph, model = self.graph, self.state.model

        def show(left: Knockout) -> None:
            assert graph
            moves = ", ".join(
                f"{token} {percent(before)} → {percent(after)}" for token, before, after in left.probabilities[:3]
            )
            self.knockout.setText(f"The lead goes from {graph.outset.metric:.2f} to {left.metric:.2f}: {moves}")

        self.panel.cancel_job("knockout")
        self.knockout.setText("Measuring…")
        if self.result and graph and model and graph.knocked_out:
            self.panel.submit(
                "knockout", partial(core.knock_out, model, self.form.behavior(), graph, graph.knocked_out), show
            )

    def controls(self) -> dict[str, Control]:
        def resize(size: object) -> None:
            self.wanted_size = None if size == AUTO else typed(size, int)

        def knock_out(nodes: object) -> None:
            self.marks.knocked_out = typed(nodes, set[str])

        return {
            "nodes": Value(lambda: AUTO if self.wanted_size is None else self.wanted_size, resize, self.slider),
            "knock_out": Value(lambda: sorted(self.marks.knocked_out), knock_out),
        }

    def stored_labels(self) -> Any:
        return to_plain({design: (x.names, x.groups) for design, x in self._marks.items() if x.names or x.groups})

    def restore_labels(self, stored: object) -> None:
        for design, labels in from_plain(stored, dict[str, tuple[dict[str, str], dict[str, str]]]).items():
            self._marks[design] = Marks(*labels)
