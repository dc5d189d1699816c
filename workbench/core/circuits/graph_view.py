"""A circuit graph as plain values. Importable without torch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from workbench.core.circuits.views import Outset, Part, Record
from workbench.core.errors import WorkbenchError
from workbench.core.storage import FORMAT_VERSION, write_json, write_text

ANSWER = "answer"
_WELL_EXPLAINED, _POORLY_EXPLAINED = 0.9, 0.5
_SMALL, _READABLE, _WORTH_A_NODE = 12, 40, 0.004
_EDGES_A_NODE = 2


def check_suffix(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in (".svg", ".json"):
        raise WorkbenchError(f"A graph is saved as .svg or .json, not as {path.name}.")
    return suffix


@dataclass(frozen=True)
class Node:
    part: Part
    estimate: float  # its share of the gap, in logits, by integrated gradients
    neurons: tuple[tuple[int, float], ...]  # of a feed-forward layer: those with the largest shares
    effect: float | None = None  # measured: the change in the metric if it alone comes from the contrast
    reads: str = "…"
    writes: str = "…"

    @property
    def id(self) -> str:
        return str(self.part)


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    via: str  # a head's query, key or value
    weight: float  # an estimate of the logits that pass along it


@dataclass(frozen=True)
class Knockout:
    """The prompt with some nodes taken from the contrast, and the rest of the model running as usual."""

    metric: float
    probabilities: list[tuple[str, float, float]]  # of the answer, the rival and the likeliest tokens: before, after


@dataclass(frozen=True)
class Graph:
    """The first `size` of the ranked nodes, and the strongest edges among them."""

    outset: Outset
    tokens: list[Part]  # where the prompt's embedding differs from the contrast's
    ranked: list[Node]
    links: list[Edge]  # among all the ranked nodes
    metrics: dict[int, float]  # for some sizes, measured with only that many nodes running
    size: int
    seconds: float
    names: Mapping[str, str] = field(default_factory=dict)  # by a node's id
    groups: Mapping[str, str] = field(default_factory=dict)  # nodes of one group are drawn as one
    knocked_out: frozenset[str] = frozenset()
    notes: Mapping[str, str] = field(default_factory=dict)  # the user's, on the nodes' units

    def explained_at(self, size: int) -> float:
        """The share of the gap that these nodes keep. Overshooting it counts as much as falling short."""
        return max(0.0, 1 - abs(self.outset.metric - self.metrics[size]) / abs(self.outset.gap))

    @property
    def explained(self) -> float:
        return self.explained_at(self.size)

    @property
    def default_size(self) -> int:
        """The smallest that explains nearly all, or else the best that can still be read."""
        sizes = [size for size in self.metrics if size <= _READABLE]
        enough = [size for size in sizes if size and self.explained_at(size) >= _WELL_EXPLAINED]
        if enough:
            return min(enough)
        return max(
            [x for x in sizes if x >= _SMALL] or sizes[-1:],
            key=lambda size: self.explained_at(size) - _WORTH_A_NODE * size,
        )

    def resized(self, size: int) -> "Graph":
        """To the nearest size that was measured."""
        return replace(self, size=min(self.metrics, key=lambda each: abs(each - size)))

    def node(self, name: str) -> Node:
        found = [each for each in self.ranked if each.id.casefold() == name.strip().casefold()]
        if not found:
            raise WorkbenchError(f"The graph has no node {name!r}. It has {', '.join(x.id for x in self.nodes[:4])}…")
        return found[0]

    @property
    def nodes(self) -> list[Node]:
        return self.ranked[: self.size]

    @property
    def edges(self) -> list[Edge]:
        """The strongest into each node and out of it, and then the strongest of the rest."""
        shown = {ANSWER, *map(str, self.tokens), *(each.id for each in self.nodes)}
        links = sorted((x for x in self.links if {x.source, x.target} <= shown), key=lambda x: -abs(x.weight))
        into, out_of = {x.target: x for x in reversed(links)}, {x.source: x for x in reversed(links)}
        needed = {*into.values(), *(out_of[each.id] for each in self.nodes if each.id in out_of)}
        return [x for rank, x in enumerate(links) if x in needed or rank < _EDGES_A_NODE * max(3, self.size)]

    @property
    def summary(self) -> str:
        return (
            f"These {self.size} nodes explain {self.explained:.0%}: with every other head and neuron as in "
            f"{self.outset.against}, the answer's lead is {self.metrics[self.size]:.2f}."
        )

    @property
    def advice(self) -> str:
        if self.explained_at(self.default_size) >= _POORLY_EXPLAINED:
            return ""
        return "No small graph explains this. A contrast that differs in one word usually has one."

    def describe(self, node: Node) -> str:
        name, token = self.names.get(node.id), self.outset.tokens.labels[node.part.position or 0]
        effect = "still being measured" if node.effect is None else f"{node.effect:+.2f}"
        lines = f"{node.part.name} at “{token}”" + f": {name}" * bool(name), node.reads, node.writes
        note = [f"Your note: {self.notes[node.id]}"] if node.id in self.notes else []
        return "\n".join([*lines, f"Knocked out alone, the change in the lead is {effect}", *note])

    def records(self) -> list[Record]:
        return [
            {"id": x.id, **vars(x.part), "token": self.outset.tokens.labels[x.part.position or 0]}
            | {"estimate": x.estimate, "effect": x.effect, "reads": x.reads, "writes": x.writes}
            | {"name": self.names.get(x.id), "group": self.groups.get(x.id), "knocked_out": x.id in self.knocked_out}
            for x in self.nodes
        ]

    def as_json(self) -> Record:
        outset = {
            name: getattr(self.outset, name) for name in ("answer", "rival", "against", "metric", "contrast_metric")
        }
        return {
            **outset,
            "tokens": self.outset.tokens.labels,
            "contrast_tokens": self.outset.tokens.contrast_labels,
            "nodes": self.records(),
            "edges": list(map(asdict, self.edges)),
            "explained": self.explained,
            "sizes": [{"size": n, "metric": x, "explained": self.explained_at(n)} for n, x in self.metrics.items()],
            "seconds": self.seconds,
        }

    def as_file(self) -> Record:
        return {"format_version": FORMAT_VERSION, **self.as_json()}

    def _repr_svg_(self) -> str:
        from workbench.core.circuits.drawing import Drawing

        return Drawing(self).svg(captioned=True)

    def save(self, path: str | Path) -> Path:
        """As a figure or as JSON, by the name's ending."""
        if check_suffix(path := Path(path)) == ".svg":
            write_text(path, self._repr_svg_())
        else:
            write_json(path, self.as_file())
        return path.resolve()
