"""A graph laid out by layer and position, and drawn as SVG for the window, files and notebooks. No torch here."""

import html
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby

from workbench.core.circuits.graph_view import ANSWER, Graph, Node
from workbench.core.circuits.views import LOWERS, RAISES

ON_PAPER = {
    "surface": "#ffffff",
    "raised": "#f3f4f8",
    "text": "#1c2030",
    "muted": "#626980",
    "accent": RAISES,
    "bad": LOWERS,
}
_FONT, _CHIP, _GAP, _MARGIN, _LEFT, _LINE = 12, 20, 5, 10, 34, 18
_LEAST_PITCH, _MOST_PITCH, _LONGEST_LABEL, _LONGEST_STRETCH = 25, 70, 22, 38
_LEGEND = (
    "H head, N neuron, F feature, FF feed-forward layer. By estimate, blue supports the answer and orange opposes it."
)


@dataclass
class Box:
    """A token, the answer, a node, or a group of nodes."""

    label: str
    position: int
    layer: int
    nodes: list[Node]
    x: float = 0  # of its centre
    y: float = 0

    @property
    def width(self) -> float:
        """A guess, as the font is not known: wide scripts take two columns, and the dot for a space a half."""
        columns = sum(0.5 if each == "·" else 1 + (unicodedata.east_asian_width(each) in "WF") for each in self.label)
        return 14 + 0.6 * _FONT * columns

    def holds(self, x: float, y: float) -> bool:
        return abs(x - self.x) <= self.width / 2 + 1 and abs(y - self.y) <= _CHIP / 2 + 2


def _shortened(text: str, limit: int = _LONGEST_LABEL) -> str:
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def _tag(name: str, inside: str = "", /, **attributes: object) -> str:
    values = {key: f"{x:.2f}" if isinstance(x, float) else html.escape(str(x)) for key, x in attributes.items()}
    listed = "".join(f' {key.replace("_", "-")}="{value}"' for key, value in values.items())
    return f"<{name}{listed}>{inside}</{name}>"


def _text(x: float, y: float, text: str, color: str, anchor: str = "middle", size: int = _FONT) -> str:
    return _tag("text", html.escape(text), x=x, y=y + 0.35 * size, fill=color, text_anchor=anchor, font_size=size)


class Drawing:
    def __init__(self, graph: Graph, width: float = 820, height: float = 500) -> None:
        """It fills that size, and is larger if it must be."""
        self.graph, self._box_of = graph, dict[str, Box]()
        self.boxes = [*self._node_boxes(), *self._token_boxes()]
        last, top = len(graph.outset.tokens.labels) - 1, max(each.layer for each in self.boxes) + 1
        words = graph.outset.answer + (f" − {graph.outset.rival}" if graph.outset.rival else "")
        self._box_of[ANSWER] = Box(_shortened(words), last, top, [])
        self.boxes.append(self._box_of[ANSWER])
        self._lay_out(width, height)

    def _node_boxes(self) -> list[Box]:
        graph, members = self.graph, defaultdict[tuple[str, str], list[Node]](list)
        for node in sorted(graph.nodes, key=lambda x: (x.part.kind != "head", x.part.index is None, x.part.index)):
            members[(group, "") if (group := graph.groups.get(node.id)) else ("", node.id)].append(node)
        boxes = []
        for (group, name), nodes in members.items():
            label = (
                f"{_shortened(group)} ×{len(nodes)}"
                if group
                else graph.names.get(name) or nodes[0].part.name.split(".")[1] + " ✎" * (name in graph.notes)
            )
            layer = round(sum(each.part.layer for each in nodes) / len(nodes))
            boxes.append(
                Box(label if group else _shortened(label), max(x.part.position or 0 for x in nodes), layer, nodes)
            )
            self._box_of |= dict.fromkeys((each.id for each in nodes), boxes[-1])
        return boxes

    def _token_boxes(self) -> list[Box]:
        """A stretch of tokens that no node or edge touches is one box, to leave room for the rest."""
        labels, sources = self.graph.outset.tokens.labels, {each.source for each in self.graph.edges}
        used = {each.part.position for each in self.graph.nodes} | {len(labels) - 1}
        used |= {each.position for each in self.graph.tokens if str(each) in sources}
        boxes: dict[int, Box] = {}
        for _, stretch in groupby(range(len(labels)), lambda place: place if place in used else None):
            places = list(stretch)
            boxes[places[0]] = Box(_shortened("".join(labels[n] for n in places), _LONGEST_STRETCH), places[0], -1, [])
        self._box_of |= {str(each): boxes[place] for each in self.graph.tokens if (place := each.position or 0) in used}
        return list(boxes.values())

    def _lay_out(self, width: float, height: float) -> None:
        cells = defaultdict[tuple[int, int], list[Box]](list)
        for box in self.boxes:
            cells[box.position, box.layer].append(box)
        needs = dict.fromkeys(sorted({position for position, _ in cells}), 0.0)
        for (position, _), boxes in cells.items():
            needs[position] = max(needs[position], sum(each.width + _GAP for each in boxes))
        busy = {each.position for each in self.boxes if each.nodes}
        self.width = max(width, _LEFT + sum(needs.values()) + _MARGIN)
        spare = self.width - _LEFT - _MARGIN - sum(needs.values())  # it goes where the edges are
        shares = {position: need * (4 if position in busy else 1) for position, need in needs.items()}
        widths = {position: need + spare * shares[position] / sum(shares.values()) for position, need in needs.items()}
        self._columns = {
            position: (_LEFT + end - widths[position], widths[position])
            for position, end in zip(widths, accumulate(widths.values()), strict=True)
        }

        layers, fixed = sorted({layer for _, layer in cells}, reverse=True), 2 * _MARGIN + _CHIP + 2 * _LINE
        pitch = min(_MOST_PITCH, max(_LEAST_PITCH, (height - fixed) / (len(layers) - 1)))
        self.height = fixed + pitch * (len(layers) - 1)
        self._rows = {layer: _MARGIN + _CHIP / 2 + pitch * row for row, layer in enumerate(layers)}
        for (position, layer), boxes in cells.items():
            (left, room), taken = self._columns[position], sum(each.width for each in boxes)
            gap = min(4 * _GAP, (room - taken) / len(boxes))
            x = left + (room - taken - gap * (len(boxes) - 1)) / 2
            for box in boxes:
                box.x, box.y, x = x + box.width / 2, self._rows[layer], x + box.width + gap

    def box_at(self, x: float, y: float) -> Box | None:
        return next((each for each in self.boxes if each.holds(x, y)), None)

    def _edges(self, colors: Mapping[str, str], focus: Box | None) -> list[str]:
        weights, vias = defaultdict[tuple[int, int], float](float), defaultdict[tuple[int, int], Counter[str]](Counter)
        places = {id(box): place for place, box in enumerate(self.boxes)}
        for edge in self.graph.edges:
            ends = places[id(self._box_of[edge.source])], places[id(self._box_of[edge.target])]
            if ends[0] != ends[1]:
                weights[ends] += edge.weight
                vias[ends][edge.via[:1].upper()] += 1
        top, lines, letters = max(map(abs, weights.values()), default=0) or 1, [], []
        for ends, weight in sorted(weights.items(), key=lambda each: abs(each[1])):
            source, target = (self.boxes[each] for each in ends)
            strength, color = (abs(weight) / top) ** 0.5, colors["accent" if weight > 0 else "bad"]
            is_near = focus is source or focus is target
            opacity = 0.9 if is_near else (0.22 + 0.5 * strength) * (0.25 if focus else 1)
            start, end = source.y - _CHIP / 2, target.y + _CHIP / 2 * (1 if target.y < source.y else -1)
            bends = [(start + end) / 2] * 2 if target.y < source.y else [start - 10, end - 10]
            points = source.x, start, source.x, bends[0], target.x, bends[1], target.x, end
            path = "M{:.1f} {:.1f} C{:.1f} {:.1f} {:.1f} {:.1f} {:.1f} {:.1f}".format(*points)
            pen = {"stroke": color, "stroke_width": 0.5 + 4.5 * strength, "stroke_opacity": opacity}
            lines.append(_tag("path", d=path, fill="none", **pen))
            if is_near and (via := "".join(vias[ends])):
                letters.append(_text((source.x + target.x) / 2 + 8, (start + end) / 2, via, colors["text"], size=10))
        return lines + letters

    def _chip(self, box: Box, colors: Mapping[str, str], focus: Box | None) -> str:
        graph, worth = self.graph, sum(each.estimate for each in box.nodes)
        strongest = max((abs(each.estimate) for each in graph.nodes), default=0) or 1
        is_answer, tokens = box is self._box_of[ANSWER], graph.outset.tokens
        differs = box.layer < 0 and box.label == tokens.labels[box.position] and tokens.differs[box.position]
        is_out = any(each.id in graph.knocked_out for each in box.nodes)
        if box.nodes:
            color = colors["muted" if is_out else "bad" if worth < 0 else "accent"]
            tint = 0.06 + 0.4 * min(1, abs(worth) / strongest) ** 0.5
        elif is_answer:
            color, tint = colors["accent"], 1
        else:
            color, tint = (colors["accent"], 0.22) if differs else (colors["muted"], 0.1)
        is_round = box.nodes and box.nodes[0].part.kind == "head"
        left, radius = box.x - box.width / 2, _CHIP / 2 if is_round else 4
        shape = {"x": left, "y": box.y - _CHIP / 2, "width": box.width, "height": _CHIP, "rx": radius}
        outline = {"stroke": colors["text"], "stroke_width": 2} if box is focus else {"stroke": color}
        parts = [
            _tag("title", html.escape(self.describe(box))) * bool(box.nodes),
            _tag("rect", **shape, fill=colors["surface"]),
            _tag("rect", **shape, fill=color, fill_opacity=tint, **(outline if box.nodes else {})),
            _text(box.x, box.y, box.label, colors["surface" if is_answer else "text"]),
            _tag("path", d=f"M{left:.1f} {box.y:.1f} h{box.width:.1f}", stroke=colors["bad"], stroke_width=2) * is_out,
        ]
        if differs and (others := graph.outset.tokens.contrast_labels):
            other = _shortened(others[graph.outset.tokens.partners[box.position]])
            parts.append(
                _text(box.x, box.y + _LINE, "noise" if other == box.label else other, colors["muted"], size=10)
            )
        return _tag("g", "".join(parts))

    def describe(self, box: Box) -> str:
        return "\n\n".join(map(self.graph.describe, box.nodes))

    def svg(
        self,
        colors: Mapping[str, str] = ON_PAPER,
        focus: Box | None = None,
        captioned: bool = False,
        font: str = "sans-serif",
    ) -> str:
        """`focus` brings out one box and its edges."""
        lines = [_LEGEND, *[self.graph.outset.summary, self.graph.summary] * captioned]
        height, (top, *_, bottom) = self.height + _LINE * (len(lines) - 1), self._rows.values()
        parts = [_tag("rect", width=self.width, height=height, fill=colors["surface"])]
        for left, width in (self._columns[each] for each in sorted({x.position for x in self.boxes if x.nodes})):
            band = {"x": left + 1, "y": top + _CHIP * 0.7, "width": width - 2, "height": bottom - top, "rx": 6}
            parts.append(_tag("rect", **band, fill=colors["raised"], fill_opacity=0.55))
        parts += [
            _text(_LEFT - 6, y, f"L{n}", colors["muted"], "end") for n, y in self._rows.items() if top < y < bottom
        ]
        parts += [*self._edges(colors, focus), *(self._chip(each, colors, focus) for each in self.boxes)]
        for row, line in enumerate(lines):
            parts.append(_text(_LEFT, bottom + _LINE * (row + 2) + 2, line, colors["muted"], "start", 11))
        size = {"width": self.width, "height": height, "viewBox": f"0 0 {self.width:.2f} {height:.2f}"}
        return _tag("svg", "".join(parts), xmlns="http://www.w3.org/2000/svg", font_family=font, **size)
