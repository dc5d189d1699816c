"""What patching and comparing return. In a notebook each shows itself, and `records` gives its numbers."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from workbench.core.inspection.views import Floats
from workbench.core.model.sites import Kind, Unit

BY_TOKEN = ("residual", "attention", "feed-forward")
INPUTS = ("query", "key", "value")
PATCHED = ("heads", *BY_TOKEN, *INPUTS, "pattern", "neurons")
RAISES, LOWERS = "#3a46b8", "#b35806"
Record = dict[str, object]
_SMALL_GAP = 0.25  # logits


@dataclass(frozen=True)
class Part:
    """A head, neuron or feature, or a layer's residual, attention or feed-forward layer. It may be at one token."""

    kind: str
    layer: int
    index: int | None = None
    position: int | None = None

    @property
    def unit(self) -> Unit | None:
        return None if self.index is None else Unit(cast("Kind", self.kind), self.layer, self.index)

    @property
    def name(self) -> str:
        if self.kind == "embedding":
            return self.kind
        return str(self.unit or f"L{self.layer}.{'FF' if self.kind == 'feed-forward' else self.kind}")

    def __str__(self) -> str:
        return self.name + f"@{self.position}" * (self.position is not None)


@dataclass(frozen=True)
class Aligned:
    """A prompt's tokens beside their partners in the contrast."""

    labels: list[str]
    contrast_labels: list[str]  # empty against the mean
    partners: list[int]
    differs: list[bool]

    @property
    def note(self) -> str:
        ours, theirs = len(self.labels), len(self.contrast_labels)
        if theirs in (0, ours):
            return ""
        return (
            f"The prompt has {ours} tokens and the contrast {theirs}. Stretches that differ are aligned at their ends. "
            "Later tokens then also differ in position, which is part of each effect."
        )


@dataclass(frozen=True)
class Outset:
    """The metric before anything is patched. With several pairs, the figures are means and the rest is the first's."""

    tokens: Aligned
    answer: str
    rival: str | None
    against: str  # what stands in for the contrast
    metric: float
    contrast_metric: float
    count: int = 1  # of pairs, or of draws of noise

    @property
    def gap(self) -> float:
        return self.metric - self.contrast_metric

    @property
    def summary(self) -> str:
        metric = f"The logit of “{self.answer}” less {f'“{self.rival}”' if self.rival else 'the mean'}"
        lead = f"Over {self.count} runs, the answer's lead" if self.count > 1 else metric
        return f"{lead} is {self.metric:.2f} on the prompt, and {self.contrast_metric:.2f} on {self.against}."

    @property
    def doubt(self) -> str:
        if abs(self.gap) < _SMALL_GAP:
            return "That is nearly the same, so there is little to explain."
        return "The model does not prefer this answer." if self.metric < 0 else ""


@dataclass(frozen=True)
class Grid:
    """A matrix with what is needed to draw it. A cell of NaN is empty."""

    title: str
    axes: tuple[str, str, str]  # what the rows, columns and values are
    rows: list[str]
    columns: list[str]
    values: Floats
    texts: Sequence[Sequence[str]] = ()  # written in the cells

    @property
    def top(self) -> float:
        return float(np.abs(np.nan_to_num(self.values)).max()) or 1.0

    @property
    def peak(self) -> tuple[int, int]:
        row, column = np.unravel_index(np.abs(np.nan_to_num(self.values)).argmax(), self.values.shape)
        return int(row), int(column)

    def records(self) -> list[Record]:
        return [
            {"map": self.title, "row": self.rows[i], "column": self.columns[j], "i": i, "j": j, "value": float(value)}
            for (i, j), value in np.ndenumerate(self.values)
            if not np.isnan(value)
        ]

    def _repr_html_(self) -> str:
        def cell(value: float, text: str, top: float = self.top) -> str:
            if np.isnan(value):
                return "<td></td>"
            color = f"{RAISES if value > 0 else LOWERS}{int(170 * abs(value) / top):02x}"
            return f"<td style='background: {color}'>{html.escape(text)} {value:.2f}</td>"

        texts = self.texts or [[""] * len(self.columns)] * len(self.rows)
        lines = ["".join(f"<th>{html.escape(x)}</th>" for x in (" / ".join(self.axes[:2]), *self.columns))]
        for name, values, words in zip(self.rows, self.values.tolist(), texts, strict=True):
            lines.append(f"<th>{html.escape(name)}</th>{''.join(map(cell, values, words))}")
        caption = html.escape(f"{self.title}: {self.axes[2]}")
        return f"<table><caption>{caption}</caption>{''.join(f'<tr>{each}</tr>' for each in lines)}</table>"


class Grids:
    """A result that is several matrices."""

    grids: dict[str, Grid]

    @property
    def summary(self) -> str:
        raise NotImplementedError

    def records(self) -> list[Record]:
        return [record for grid in self.grids.values() for record in grid.records()]

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.summary)}</p>{''.join(each._repr_html_() for each in self.grids.values())}"


@dataclass(frozen=True)
class Effect:
    part: Part
    by: str
    value: float
    exact: bool
    margin: float  # half the width of its 95% interval; NaN for a single run


@dataclass(frozen=True)
class Effects:
    """By how much the metric changes when one part's activation comes from the other run. Arrays are [layers, n]."""

    by: str
    outset: Outset
    denoising: bool  # the contrast is run, and the part comes from the prompt
    columns: list[str]
    parts: list[list[Part | None]]
    estimate: Floats  # by the gradient
    exact: Floats  # NaN until measured
    margins: Floats
    seconds: float

    @property
    def values(self) -> Floats:
        return np.where(np.isnan(self.exact), self.estimate, self.exact)

    @property
    def pending(self) -> int:
        """How many values are still estimates."""
        return int((np.isnan(self.exact) & ~np.isnan(self.estimate)).sum())

    @property
    def ranked(self) -> list[Effect]:
        """Largest first."""
        cells = [
            Effect(part, self.by, float(value), not np.isnan(self.exact[i, j]), float(self.margins[i, j]))
            for (i, j), value in np.ndenumerate(self.values)
            if (part := self.parts[i][j])
        ]
        return sorted(cells, key=lambda each: -abs(each.value))

    @property
    def grid(self) -> Grid:
        across = "token" if self.by in BY_TOKEN else "neuron, by rank" if self.by == "neurons" else "head"
        texts = [[str(each and each.index) for each in row] for row in self.parts] if self.by == "neurons" else ()
        axes = "layer", across, "change in the answer's lead" + " (estimate)" * bool(self.pending)
        return Grid(self.by, axes, list(map(str, range(len(self.parts)))), self.columns, self.values, texts)

    def records(self) -> list[Record]:
        return [
            {"by": self.by, "part": str(x.part), **vars(x.part), "effect": x.value, "exact": x.exact}
            | {"margin": None if np.isnan(x.margin) else x.margin}
            for x in self.ranked
        ]

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.outset.summary)}</p>{self.grid._repr_html_()}"


@dataclass(frozen=True)
class Paths:
    """The effects of earlier parts through one head's query, key or value, and through nothing else."""

    receiver: Unit
    query: Effects
    key: Effects
    value: Effects

    @property
    def inputs(self) -> tuple[Effects, ...]:
        return self.query, self.key, self.value

    @property
    def ranked(self) -> list[Effect]:
        return sorted((x for each in self.inputs for x in each.ranked), key=lambda each: -abs(each.value))

    def records(self) -> list[Record]:
        return [record for each in self.inputs for record in each.records()]

    def _repr_html_(self) -> str:
        tables = "".join(each.grid._repr_html_() for each in self.inputs)
        return f"<p>Paths into {self.receiver}. {html.escape(self.query.outset.summary)}</p>{tables}"


@dataclass(frozen=True)
class HeadWeights(Grids):
    head: Unit
    grids: dict[str, Grid]  # QK, OV, and for a head above the first layer, Q-, K- and V-composition
    promotes: dict[str, list[str]]  # for each token that is read, what the head's output raises most
    copied: float  # the share of the tokens that are among their own promoted ones
    chance: float  # the composition of two random heads

    @property
    def summary(self) -> str:
        return (
            f"{self.head} promotes the very token that it reads for {self.copied:.0%} of these. "
            f"Two random heads would compose at {self.chance:.3f}."
        )


@dataclass(frozen=True)
class Differences(Grids):
    models: tuple[str, str]
    labels: list[str]
    grids: dict[str, Grid]  # origin, weights, residual, lens, attention and neurons
    neurons: list[tuple[Part, float, float]]  # those whose output differs most, with their two coefficients
    likeliest: tuple[str, str]

    @property
    def origin(self) -> tuple[int, int] | None:
        """The layer and position at which the two blocks do most differently with the same input."""
        return self.grids["origin"].peak if self.grids["origin"].values.any() else None

    @property
    def summary(self) -> str:
        says = "; ".join(f"{model} says “{word}”" for model, word in zip(self.models, self.likeliest, strict=True))
        if self.origin is None:
            return f"{says}. Their blocks do the same on this prompt."
        layer, position = self.origin
        return f"{says}. Most of the difference enters in layer {layer}, at “{self.labels[position]}”."


@dataclass(frozen=True)
class Formation:
    """A behavior at each checkpoint of a run, and the effects of the heads that matter most in the end."""

    steps: list[int]
    metric: list[float]
    contrast_metric: list[float]
    effects: dict[str, list[float]]

    @property
    def curves(self) -> dict[str, list[float]]:
        return {"metric": self.metric, "contrast_metric": self.contrast_metric, **self.effects}

    def records(self) -> list[Record]:
        return [{"step": step} | {name: x[n] for name, x in self.curves.items()} for n, step in enumerate(self.steps)]

    def _repr_html_(self) -> str:
        values, axes = np.array(list(self.curves.values()), np.float32), ("curve", "step", "logits")
        return Grid("Across checkpoints", axes, list(self.curves), list(map(str, self.steps)), values)._repr_html_()
