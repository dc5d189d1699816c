"""Running a part of a model: every head and neuron has a gate at each token.

At 1 it computes as usual, from whatever reaches it. At 0 its output is the contrast's, so it carries nothing of
what sets the prompt apart. A circuit is the gates that are open.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from workbench.core.circuits.runs import Runs, site_name
from workbench.core.circuits.views import Part
from workbench.core.events import Job
from workbench.core.model.passes import Hook, Pass

GATED = ("attn.z", "mlp.post")
# A dictionary reads a site on the way, and its error passes beside it. So features have no part in what a circuit
# explains, and are gated only to knock them out.
FEATURES = "features"
OUTSIDE = 10_000  # the number of what belongs to no part
Gates = Callable[[int, str], Tensor]  # of a layer and a site: [rows, heads, T, 1] or [rows, T, neurons]


def site_of(part: Part) -> str:
    return {"head": "attn.z", "feature": FEATURES}.get(part.kind, "mlp.post")


def numbered(runs: Runs, parts: Sequence[Part], layer: int, site: str) -> Tensor:
    """The number of the part to which each gate belongs. A feed-forward layer has the neurons that are not listed."""
    shape = runs.base(layer, site).shape
    numbers = torch.full((*shape[:-1], 1) if site == "attn.z" else shape, OUTSIDE, dtype=torch.int16)
    here = [(number, x) for number, x in enumerate(parts) if (x.layer, site_of(x)) == (layer, site)]
    for number, part in sorted(here, key=lambda each: each[1].index is not None):
        place = (part.position or 0) - runs.first
        if part.kind == "head":
            numbers[part.index, place] = number
        else:
            numbers[place, slice(None) if part.index is None else part.index] = number
    return numbers.to(runs.network.device)


def gated_call(
    runs: Runs,
    gates: Gates,
    on_gate: Callable[[str, Tensor, Tensor], None] | None = None,
    more: Mapping[str, Hook] = {},
    with_features: Collection[int] = (),
) -> Pass:
    """`on_gate` is given each site's name, and its value before and after the gates. `with_features` are layers."""

    def gate(layer: int, site: str, computed: Tensor) -> Tensor:
        source = runs.source(layer, site)
        passed = torch.lerp(source.to(computed.dtype), computed, gates(layer, site).to(computed.dtype))
        if on_gate:
            on_gate(site_name(layer, site), computed, passed)
        return passed

    hooks: dict[str, Hook] = {site_name(n, site): partial(gate, n, site) for n in runs.layers for site in GATED}
    hooks |= {site_name(layer, FEATURES): partial(gate, layer, FEATURES) for layer in with_features}
    return runs.call(hooks | dict(more))


def gated_finals(
    runs: Runs,
    parts: Sequence[Part],
    is_open: Callable[[Tensor], Tensor],
    rows: int,
    with_features: Collection[int] = (),
) -> Job[Tensor]:
    """The last residuals [rows, D]. `is_open` takes the gates' numbers, and gives their state in each row."""
    call = gated_call(
        runs, lambda layer, site: is_open(numbered(runs, parts, layer, site)), with_features=with_features
    )
    x = runs.entering(0).expand(rows, -1, -1)
    for layer in runs.layers:
        yield None
        x = runs.network.run(x, call, layer, layer + 1)
    return x[:, -1]
