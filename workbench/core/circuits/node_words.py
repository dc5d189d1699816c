"""What each node of a graph reads and writes, in tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.core.circuits.gating import FEATURES, numbered, site_of
from workbench.core.circuits.patching import Patch
from workbench.core.circuits.runs import Runs
from workbench.core.circuits.views import Part
from workbench.core.inspection.attention import output_matrices
from workbench.core.inspection.reading import Reading
from workbench.core.inspection.readout import value_logits
from workbench.core.inspection.summaries import summary_of
from workbench.core.inspection.triggers import index_of
from workbench.core.inspection.units import values_of

_WORDS, _NOTICED = 3, 0.05


def node_patches(runs: Runs, parts: Sequence[Part]) -> list[Patch]:
    """For each part, the patch that takes it alone from the contrast."""
    patches = {}
    for layer, site in {(part.layer, site_of(part)) for part in parts}:
        numbers, change = numbered(runs, parts, layer, site), runs.change(layer, site)
        for number, part in enumerate(parts):
            if (part.layer, site_of(part)) == (layer, site):
                place = (part.position or 0) - runs.first
                own = change[part.index, place] if part.kind == "head" else change[place] * (numbers[place] == number)
                patches[number] = Patch(layer, site, own[None], part.index if part.kind == "head" else None, place)
    return [patches[number] for number in range(len(parts))]


def reads(runs: Runs, reading: Reading, part: Part, neurons: Sequence[tuple[int, float]]) -> str:
    labels, position = reading.labels, part.position or 0
    if part.kind == "head":
        shares = reading.patterns(part.layer, part.index)[0, position].tolist()
        keys = sorted(range(len(shares)), key=lambda key: -shares[key])[:_WORDS]
        return "Attends to " + ", ".join(
            f"{labels[n]} {shares[n]:.0%}" for n in keys if shares[n] > _NOTICED or n == keys[0]
        )
    if part.index is not None:
        ours, theirs = (
            float(at(part.layer, site_of(part))[position - runs.first, part.index]) for at in (runs.base, runs.source)
        )
        unit, here = part.unit, f"Fires {ours:.2f} on {labels[position]}, against {theirs:.2f}"
        assert unit
        usual = summary_of(runs.model, index_of(runs.model, unit), unit).fires
        quality = runs.model.dictionary(part.layer).quality if part.kind == "feature" else None
        error = f". Its dictionary leaves {1 - quality.variance_explained:.0%} unexplained" if quality else ""
        return here + f". Elsewhere it fires {usual}" * bool(usual) + error
    return "Its main neurons, by their estimated shares: " + ", ".join(f"N{n} {x:+.2f}" for n, x in neurons)


def writes(runs: Runs, patches: Sequence[Patch]) -> list[str]:
    """What each adds to the logits directly, beyond what it adds in the contrast."""
    model = runs.model

    def written(patch: Patch) -> Tensor:
        if patch.index is None:
            return -patch.change[0] @ values_of(model, "feature" if patch.site == FEATURES else "neuron", patch.layer)
        return -patch.change[0] @ output_matrices(model, patch.layer)[patch.index]

    logits = value_logits(model, torch.stack(list(map(written, patches))))
    up, down = (logits.topk(min(_WORDS, logits.shape[1]), largest=each).indices.tolist() for each in (True, False))
    label = model.tokenizer.label
    return [
        f"Raises {' '.join(map(label, x))}; lowers {' '.join(map(label, y))}" for x, y in zip(up, down, strict=True)
    ]
