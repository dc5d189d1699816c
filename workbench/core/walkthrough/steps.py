"""A walk through the model as plain values. No torch here."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, count

import numpy as np

from workbench.core.circuits.views import Grid, Record
from workbench.core.inspection.views import Floats
from workbench.core.storage import resource
from workbench.core.walkthrough.operations import Operation, number

STAGES = INPUT, ATTENTION, FEED_FORWARD, OUTPUT, LEARNING = "input", "attention", "feed-forward", "output", "learning"


@cache
def _texts() -> dict[str, dict[str, str]]:
    return tomllib.loads(resource("walkthrough.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True, eq=False)
class Step:
    kind: str  # its entry in walkthrough.toml
    stage: str
    values: Floats  # [rows, columns]
    rows: Sequence[str]
    operation: Operation
    inputs: tuple["Step", ...] = ()
    columns: Sequence[str] = ()  # their names, if they are more than numbered channels
    facts: dict[str, object] = field(default_factory=dict)  # for the blanks in its texts

    def _text(self, name: str) -> str:
        return _texts()[self.kind].get(name, "").format(**self.facts)

    title = property(lambda self: self._text("title"))
    sentence = property(lambda self: self._text("sentence"))
    formula = property(lambda self: self._text("formula"))
    panel = property(lambda self: self._text("panel"))  # that has more on it

    @property
    def axes(self) -> tuple[str, str]:
        """What its rows and columns are."""
        return self._text("rows") or "token", self._text("columns") or "channel"

    @property
    def shape(self) -> str:
        return " × ".join(f"{n:,} {x}{'s' * (n != 1)}" for n, x in zip(self.values.shape, self.axes, strict=True))

    def record(self) -> Record:
        return {name: getattr(self, name) for name in ("kind", "stage", "title", "sentence", "formula", "shape")}

    def recomputed(self) -> Floats | None:
        """From the numbers of its inputs."""
        return self.operation.compute(*(each.values for each in self.inputs))

    def working(self, row: int, column: int) -> str:
        """Where one number came from."""
        how = self.operation.working(row, column, *(each.values for each in self.inputs))
        where = self.columns[column] if self.columns else f"{self.axes[1]} {column}"
        return f"{self.rows[row]}, {where}: {number(self.values[row, column])} ← {how}"

    def _repr_html_(self) -> str:
        shown = np.where(np.isinf(self.values), np.nan, self.values)[-16:, :12]
        columns = list(self.columns[:12] or map(str, range(shown.shape[1])))
        return Grid(self.title, (*self.axes, self.formula), list(self.rows[-16:]), columns, shown)._repr_html_()


def step_names(steps: Sequence[Step]) -> list[str]:
    """Their titles. One that comes again gets its stage, and then a number: "Norm", "Norm (output)"."""
    names: list[str] = []
    for step in steps:
        numbered = (f"{step.title} ({step.stage} {n})" for n in count(2))
        names.append(next(x for x in chain([step.title, f"{step.title} ({step.stage})"], numbered) if x not in names))
    return names


def step_titles() -> list[str]:
    """Of every design, in their usual order."""
    return list(dict.fromkeys(each["title"].format(part=part) for each in _texts().values() for part in "QK"))


def is_learning(name: str) -> bool:
    """Whether the step of this name is one of those that are computed only when asked for."""
    return name in (_texts()[kind]["title"] for kind in ("right", "loss", "gradients", "update"))


@dataclass(frozen=True)
class Walk:
    """The way in, one block, and the way out, for one token and one head."""

    steps: list[Step]
    labels: list[str]
    token: int
    layer: int
    head: int
    residuals: Floats  # [layers + 1, D]: the token's vector before each block, and after the last
    guesses: list[str]  # what each of those would predict
    drawn: int  # a token's id

    def records(self) -> list[Record]:
        return [step.record() for step in self.steps]
