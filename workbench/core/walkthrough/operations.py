"""The arithmetic of each step in plain NumPy, which also says where any one number came from. No torch here.

A step's numbers are the model's own. These operations only account for them, and tests check that they do.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.core.inspection.views import Floats

ALL = slice(None)
Cells = tuple[int | slice, int | slice]  # rows and columns of an input
_TERMS = 3

FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "relu": lambda x: x.clip(0),
    "relu_squared": lambda x: x.clip(0) ** 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "gelu": lambda x: (x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2).astype(x.dtype),
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


def number(value: float | np.floating) -> str:
    return "−∞" if value == -math.inf else f"{value:z.3g}".replace("-", "−")


def _products(left: Floats, right: Floats) -> str:
    """A long sum of products, with the largest written out."""
    terms = left * right
    order = np.argsort(-np.abs(terms))
    shown = [f"{number(left[n])} × {number(right[n])}" for n in order[:_TERMS] if terms[n]]
    rest = int(np.count_nonzero(terms)) - len(shown)
    return (
        " + ".join([*shown, *[f"{number(terms[order[_TERMS:]].sum())} (from {rest:,} more products)"] * (rest > 0)])
        or "0"
    )


class Operation:
    def compute(self, *inputs: Floats) -> Floats | None:
        """None where the step's numbers come from somewhere that is not shown."""
        return None

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        raise NotImplementedError

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        """For each input."""
        return [(row, column)] * len(inputs)


@dataclass(frozen=True)
class Given(Operation):
    origin: str

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        return self.origin

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        return [(row, ALL)] * len(inputs)


class FromAll(Given):
    """Each number depends on the whole of each input."""

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        return [(ALL, ALL)] * len(inputs)


@dataclass(frozen=True)
class Intervened(Operation):
    by: str
    changed: NDArray[np.bool_]

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        before = number(inputs[0][row, column])
        return f"{before}, changed by {self.by}" if self.changed[row, column] else f"{before}, unchanged"


class Sum(Operation):
    def compute(self, *inputs: Floats) -> Floats:
        return np.asarray(np.sum(inputs, 0), np.float32)

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        return " + ".join(number(x[row, column]) for x in inputs)


class Product(Operation):
    """The second input may have one column for each group of the first's."""

    def compute(self, *inputs: Floats) -> Floats:
        x, by = inputs
        return x * by.repeat(x.shape[1] // by.shape[1], 1)

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        return [(row, column * each.shape[1] // inputs[0].shape[1]) for each in inputs]

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        return " × ".join(
            number(float(x[at])) for x, at in zip(inputs, self.sources(row, column, *inputs), strict=True)
        )


@dataclass(frozen=True)
class Function(Operation):
    name: str

    def compute(self, *inputs: Floats) -> Floats:
        return FUNCTIONS[self.name](inputs[0])

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        return f"{self.name}({number(inputs[0][row, column])})"


class _OverARow(Operation):
    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        return [(row, ALL)]


@dataclass(frozen=True)
class Norm(_OverARow):
    gain: Floats
    bias: Floats | None  # a layer norm has one, and takes out the mean
    eps: float

    def _mean_and_size(self, x: Floats) -> tuple[Floats, Floats]:
        mean = x.mean(-1, keepdims=True) * (self.bias is not None)
        return mean, np.sqrt(((x - mean) ** 2).mean(-1, keepdims=True) + self.eps)

    def compute(self, *inputs: Floats) -> Floats:
        mean, size = self._mean_and_size(inputs[0])
        return (inputs[0] - mean) / size * self.gain + (0 if self.bias is None else self.bias)

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        (mean,), (size,) = self._mean_and_size(inputs[0][row])
        x, scaled = (
            number(inputs[0][row, column]),
            f"÷ {number(size)} (the row's size) × {number(self.gain[column])} (gain)",
        )
        if self.bias is None:
            return f"{x} {scaled}"
        return f"({x} less the row's mean, {number(mean)}) {scaled} + {number(self.bias[column])} (bias)"


@dataclass(frozen=True)
class Linear(_OverARow):
    weight: Floats  # [outputs, inputs]
    bias: Floats | None = None

    def compute(self, *inputs: Floats) -> Floats:
        return inputs[0] @ self.weight.T + (0 if self.bias is None else self.bias)

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        bias = "" if self.bias is None else f" + {number(self.bias[column])} (bias)"
        return f"the row times a row of weights: {_products(inputs[0][row], self.weight[column])}{bias}"


@dataclass(frozen=True)
class Rotation(Operation):
    """RoPE: each pair of channels is a point in a plane, which is turned. Any other channels stay as they are."""

    angles: Floats  # [T, pairs]
    pairs: NDArray[np.int_]  # [2, pairs]: the channels of each

    def compute(self, *inputs: Floats) -> Floats:
        turned, (x, y) = inputs[0].copy(), (inputs[0][:, each] for each in self.pairs)
        turned[:, self.pairs[0]] = x * np.cos(self.angles) - y * np.sin(self.angles)
        turned[:, self.pairs[1]] = y * np.cos(self.angles) + x * np.sin(self.angles)
        return turned

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        x = inputs[0][row]
        for side, pair in np.argwhere(self.pairs == column):
            partner, angle = self.pairs[1 - side, pair], number(self.angles[row, pair])
            other = f"{number(x[partner])} (channel {partner})"
            return f"{number(x[column])} × cos({angle}) {'−+'[side]} {other} × sin({angle})"
        return f"{number(x[column])}, unchanged: this design turns only the first {self.pairs.size} channels"

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        for _, pair in np.argwhere(self.pairs == column):
            first, second = self.pairs[:, pair].tolist()
            return [(row, slice(first, second + 1, second - first))]
        return [(row, column)]


class Scores(Operation):
    def compute(self, *inputs: Floats) -> Floats:
        q, k = inputs
        return q @ k.T / math.sqrt(q.shape[1])

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        return f"({_products(inputs[0][row], inputs[1][column])}) ÷ √{inputs[0].shape[1]}"

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        return [(row, ALL), (column, ALL)]


@dataclass(frozen=True)
class Mask(Operation):
    added: Floats  # -inf where a token may not look, and elsewhere 0 or a bias for the distance

    def compute(self, *inputs: Floats) -> Floats:
        return inputs[0] + self.added

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        if (added := self.added[row, column]) == -math.inf:
            return "masked: this token may not look at that one"
        return number(inputs[0][row, column]) + (f" + {number(added)} (for their distance)" if added else ", unchanged")


@dataclass(frozen=True)
class Softmax(_OverARow):
    hidden: float = -math.inf  # the log of the sum of exponentials of any columns that are not shown
    kept: int = 0  # if only the largest few stay

    def _log_totals(self, x: Floats) -> Floats:
        return np.asarray(np.logaddexp(np.logaddexp.reduce(x, -1, keepdims=True), self.hidden), np.float32)

    def compute(self, *inputs: Floats) -> Floats:
        shares = np.exp(inputs[0] - self._log_totals(inputs[0]))
        return shares * (shares >= np.sort(shares)[:, -self.kept, None]) if self.kept else shares

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        x = inputs[0][row]
        if self.kept and x[column] < np.sort(x)[-self.kept]:
            return f"not among the {self.kept} largest"
        top = float(x.max())
        total = math.exp(self._log_totals(x)[0] - top)
        return (
            f"exp({number(x[column])} less the row's largest, {number(top)}) ÷ {number(total)} (the row's sum of those)"
        )


class Mix(Operation):
    def compute(self, *inputs: Floats) -> Floats:
        return inputs[0] @ inputs[1]

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        return f"each token's share times its value: {_products(inputs[0][row], inputs[1][:, column])}"

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        return [(row, ALL), (ALL, column)]


@dataclass(frozen=True)
class SideBySide(Operation):
    head: int
    heads: int

    def compute(self, *inputs: Floats) -> Floats:
        """NaN for the other heads."""
        whole = np.full((len(inputs[0]), self.heads, inputs[0].shape[1]), np.nan, np.float32)
        whole[:, self.head] = inputs[0]
        return whole.reshape(len(whole), -1)

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        head, channel = divmod(column, inputs[0].shape[1])
        return f"channel {channel} of head {head}" + ", which worked in the same way" * (head != self.head)

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        head, channel = divmod(column, inputs[0].shape[1])
        return [(row, channel if head == self.head else slice(0))]


@dataclass(frozen=True)
class OneRow(Operation):
    row: int

    def compute(self, *inputs: Floats) -> Floats:
        return inputs[0][self.row, None]

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        return f"copied from row {self.row}"

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        return [(self.row, column)]


class RunningTotal(Operation):
    def compute(self, *inputs: Floats) -> Floats:
        return inputs[0].cumsum(-1)

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        return f"{number(inputs[0][row, :column].sum())} (the likelier tokens) + {number(inputs[0][row, column])}"

    def sources(self, row: int, column: int, *inputs: Floats) -> list[Cells]:
        return [(row, slice(column + 1))]


class Surprise(Operation):
    def compute(self, *inputs: Floats) -> Floats:
        return -np.log(inputs[0].clip(1e-38))

    def working(self, row: int, column: int, *inputs: Floats) -> str:
        return f"−ln({number(inputs[0][row, column])})"
