"""Changes to what a model computes that leave its weights alone: ablation, patching and steering."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.model.sites import Unit, site_shape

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
    first_row: int = 0  # the rows of a batch before this one are controls, and stay as they are

    @property
    def is_positional(self) -> bool:
        return self.positions is not None or self.operation == "take"

    def apply(self, x: Tensor, positions: Tensor | None = None) -> Tensor:
        """x is [B, T, size] or [B, heads, T, size], at `positions` [B or 1, T]."""
        x = x.clone()
        part = self._part(x[self.first_row :])
        value = part.new_ones(()) if self.value is None else self.value.to(part)
        chosen = None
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

    def check(self, config: ModelConfig) -> None:
        """For one that a model carries, which must mean the same in every batch and every job."""
        heads, size = site_shape(self.site, config)
        if self.unit:
            self.unit.check(config)
        shape, whole = None if self.value is None else tuple(self.value.shape), self.operation in ("take", "mean")
        if whole:
            fits = bool(shape and all(shape) and len(shape) == 3 + bool(heads) and shape[-1] == size)
            fits &= bool(
                shape and (not heads or shape[1:2] == (heads,)) and (self.operation == "mean" or shape[0] == 1)
            )
        else:
            usual = (size if heads or self.index is None else 1,)
            fits = self.operation != "add" if shape is None else self.operation != "scale" and shape == usual
        numbers = [*(self.positions or ()), *([] if self.index is None else [self.index])]
        faults = {
            f"an operation among {', '.join(get_args(Operation))}": self.operation not in get_args(Operation),
            "another site, or a hook": self.site == "final_norm.scale" or (not size and self.operation != "scale"),
            "finite numbers that fit the model": not (fits and math.isfinite(self.amount))
            or (self.value is not None and not self.value.isfinite().all()),
            "positions and an index that count from 0": any(type(each) is not int or each < 0 for each in numbers),
            f"an index below {heads or size}": type(self.index) is int and self.index >= (heads or size),
            "an amount of 1, and all rows": self.first_row or (whole and self.amount != 1),
        }
        if needs := [need for need, fault in faults.items() if fault]:
            raise WorkbenchError(f"The intervention on {self.unit or self.site} needs {needs[0]}.")

    @cached_property
    def unit(self) -> Unit | None:
        """The head or neuron that it acts on, if it acts on one."""
        layer, _, site = self.site.removeprefix("blocks.").partition(".")
        if self.index is None or site not in ("attn.z", "mlp.post"):
            return None
        return Unit("head" if site == "attn.z" else "neuron", int(layer), self.index)

    @property
    def is_dial(self) -> bool:
        """Whether it scales or pins one head or neuron everywhere, as the window's sliders and --intervene do."""
        return self.unit is not None and self.positions is None and self.operation in ("scale", "set")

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
        where = self.unit or self.site + f"[{self.index}]" * (self.index is not None)
        at = "" if self.positions is None else f" at {', '.join(map(str, self.positions))}"
        return f"{where} {self.operation}" + f" {self.amount:g}" * (self.amount != 1) + at
