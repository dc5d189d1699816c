"""Changes to what a model computes that leave its weights alone: ablation, patching and steering."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, get_args

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.model.sites import UNIT_SITES, Unit

Operation = Literal["scale", "set", "add", "take", "mean"]


@dataclass(frozen=True, eq=False)
class Intervention:
    """At a site, the activation x becomes:

    scale   amount * x
    set     amount * value, or with no value, amount
    add     x + amount * value, where value is a direction
    take    what another run has at the same position; value is that run's whole site
    mean    the mean of such a value over its rows and positions
    """

    site: str
    operation: Operation
    amount: float = 1.0
    value: Tensor | None = None
    index: int | None = None  # only this head, or at a site without heads, this neuron or channel
    positions: tuple[int, ...] | None = None  # only these, counted from the start of the text
    name: str = ""  # of a direction. A later one of that name takes its place.
    first_row: int = 0  # the rows of a batch before this one are controls, and stay as they are

    @property
    def is_positional(self) -> bool:
        return self.positions is not None or self.operation == "take"

    def apply(self, x: Tensor, positions: Tensor | None = None) -> Tensor:
        """x is [B, T, size] or [B, heads, T, size], at `positions` [B or 1, T]."""
        x = x.clone()
        part = self._part(x[self.first_row :])
        value = part.new_ones(()) if self.value is None else self.value.to(part)
        value, chosen = value[:, None] if (value.ndim, x.ndim) == (3, 4) else value, None  # a norm's scale, by heads
        if positions is not None:
            at = positions[self.first_row * (len(positions) > 1) :].view(-1, *[1] * (x.ndim - 3), x.shape[-2], 1)
            chosen = at >= 0 if self.positions is None else (at == at.new_tensor(self.positions)).any(-1, keepdim=True)
        if self.operation == "take":
            assert chosen is not None
            chosen = chosen & (at < value.shape[-2])  # the other run may be shorter
            changed = self._part(value).take_along_dim(at.clamp(max=value.shape[-2] - 1), dim=-2)
        elif self.operation == "mean":
            changed = self._part(value).mean((0, -2), keepdim=True)
        elif self.operation == "scale":
            changed = part.where(part.isinf(), part * self.amount)  # a masked score stays masked
        else:
            changed = value * self.amount + (part if self.operation == "add" else 0)
        part.copy_(changed if chosen is None else changed.where(chosen, part))
        return x

    def _part(self, x: Tensor) -> Tensor:
        return x if self.index is None else x.narrow(1 if x.ndim == 4 else -1, self.index, 1)

    def check(self, heads: int, size: int) -> None:
        """For one that a model carries, which must mean the same in every batch and every job. See `site_shapes`."""
        numbers = [*(self.positions or ()), *([] if self.index is None else [self.index])]
        if self.operation not in get_args(Operation):
            need = f"an operation among {', '.join(get_args(Operation))}"
        elif self.site == "final_norm.scale" or (not size and self.operation != "scale") or self.first_row:
            need = "a pass of its own, or a hook"
        elif any(type(each) is not int or each < 0 for each in numbers):
            need = "positions and an index that count from 0"
        elif self.index is not None and (self.index >= (heads or size) or size == 1):
            need = f"an index below {heads or size}" if size != 1 else "no index"
        elif not (math.isfinite(self.amount) and self._value_fits(heads, size)):
            need = "finite numbers that fit the model"
        else:
            return
        raise WorkbenchError(f"The intervention on {self.unit or self.site} needs {need}.")

    def _value_fits(self, heads: int, size: int) -> bool:
        if (value := self.value) is None:
            return self.operation in ("scale", "set")
        if self.operation == "scale" or not (value.numel() and value.isfinite().all()):
            return False
        if self.operation in ("set", "add"):
            return value.shape == (size if heads or self.index is None else 1,)
        rows = 1 if self.operation == "take" or not value.ndim else len(value)
        return self.amount == 1 and (*value.shape[:-2], *value.shape[-1:]) == (rows, *[heads] * bool(heads), size)

    @cached_property
    def unit(self) -> Unit | None:
        """The head, neuron or feature that it acts on, if it acts on one."""
        layer, _, site = self.site.removeprefix("blocks.").partition(".")
        kind = next((kind for kind, name in UNIT_SITES.items() if name == site), None)
        return Unit(kind, int(layer), self.index) if kind and self.index is not None else None

    @property
    def is_dial(self) -> bool:
        """Whether it scales or pins one unit everywhere, as the window's sliders and --intervene do."""
        return self.unit is not None and self.positions is None and self.operation in ("scale", "set")

    @property
    def is_steering(self) -> bool:
        """Whether it adds so many times the usual size of a named direction, a neuron or a feature."""
        return self.operation == "add" and bool(self.name)

    @property
    def places(self) -> str:
        """The positions, as in 0-3,7."""
        runs = [list(run) for _, run in groupby(enumerate(self.positions or ()), lambda pair: pair[1] - pair[0])]
        return ",".join(f"{run[0][1]}" + f"-{run[-1][1]}" * (len(run) > 1) for run in runs)

    @cached_property
    def signature(self) -> str:
        """Equal for those that do the same. Stored compressed files depend on how a dial's is spelled."""
        if self.is_dial:
            held = (1.0,) if self.value is None else tuple(self.value.tolist())
            held_or_not = held if self.operation == "set" else None
            return f"Intervention(unit={self.unit!r}, level={self.amount!r}, held={held_or_not!r})"
        data = b"" if self.value is None else self.value.detach().cpu().float().numpy().tobytes()
        return f"{self} {self.amount!r} {hashlib.sha256(data).hexdigest()}"

    def __str__(self) -> str:
        if self.is_dial:
            return f"{self.unit}{'*' if self.operation == 'scale' else '='}{self.amount:g}"
        if self.is_steering:
            return f"{self.name}{self.amount:+g}" + ("" if self.positions is None else f"@{self.places}")
        where = self.unit or self.site + f"[{self.index}]" * (self.index is not None)
        at = "" if self.positions is None else f" at {', '.join(map(str, self.positions))}"
        return f"{where} {self.operation}" + f" {self.amount:g}" * (self.amount != 1) + at
