"""Feed-forward layers as key-value memories (Geva et al. 2021), and dictionaries of features read the same way."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.inspection.passages import openings
from workbench.core.inspection.reading import Reading, read, read_on
from workbench.core.inspection.readout import as_target, centred_row, direction, extreme_tokens, target, value_logits
from workbench.core.inspection.reference_text import reference_text
from workbench.core.inspection.summaries import summary_of
from workbench.core.inspection.triggers import index_of
from workbench.core.inspection.units import (
    best_units,
    in_running_text,
    layers_of,
    over_texts,
    site_of,
    value_norms,
    values_of,
)
from workbench.core.inspection.views import Memories, Neuron
from workbench.core.model.abilities import Ability
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.sites import Kind, Unit
from workbench.core.text.prompts import Prompt
from workbench.core.text.task_sets import is_task_run

LISTED = 40
_MOST_TEXTS, _TEXT_TOKENS, _ORDINARY_ROWS, _ORDINARY_TOKENS = 200, 128, 48, 12
_SPREAD_FLOOR = 0.5  # of a layer's usual spread, or a unit that barely stirs would lead
_ORDINARY = Shelf[list[Tensor]](2)


def _listed(model: Model, kind: Kind, scores: Mapping[int, Tensor], coefficients: Mapping[int, Tensor]) -> list[Neuron]:
    if not (best := best_units(kind, scores, LISTED)):
        return []
    matrices = {layer: values_of(model, kind, layer) for layer in {unit.layer for unit, _ in best}}
    effects = value_logits(model, torch.stack([matrices[unit.layer][unit.index] for unit, _ in best]))
    return [
        Neuron(
            unit,
            float(coefficients[unit.layer][unit.index]),
            score,
            extreme_tokens(model, effect, largest=True) if effect.any() else [],
            extreme_tokens(model, effect, largest=False) if effect.any() else [],
            summary_of(model, index_of(model, unit), unit).fires,
        )
        for (unit, score), effect in zip(best, effects, strict=True)
    ]


def _coefficients(reading: Reading, kind: Kind, layers: Sequence[int], place: int) -> dict[int, Tensor]:
    return {layer: reading.sites[site_of(kind, layer)][place].float() for layer in layers}


def memories(
    model: Model,
    prompt: Prompt,
    token: int = -1,
    layer: int | None = None,
    answer: str = "",
    by: str = "",
    kind: Kind = "neuron",
) -> Job[Memories]:
    """The neurons or features at one token that add most, `by` their size or their effect on an answer's logit.

    The default is the effect if an answer is given. Without one, the effect is on the likeliest token.
    """
    layers = layers_of(model, kind)
    Unit("neuron" if model.network.can(Ability.NEURONS) else "head", layer or 0, 0).check(model.network.config)
    if by not in ("", "effect", "size"):
        raise WorkbenchError(f"Rank by effect or by size, not by {by!r}.")
    reading = yield from read(model, prompt)
    token, wanted = reading.place(token), None
    if answer.strip() and by != "size":
        wanted = target(model, answer, after=reading.ids[: token + 1])
    elif by == "effect":
        logits = reading.last_logits
        if token < len(reading.ids) - 1:
            logits = model.network.unembed(reading.at(reading.layers[-1], "resid_post")[token])
        wanted = as_target(model, int(logits[: model.tokenizer.vocab_size].argmax()))
    longer, place = yield from read_on(model, reading, token, wanted.prefix if wanted else [])
    coefficients, norms = _coefficients(longer, kind, layers, place), {n: value_norms(model, kind, n) for n in layers}
    chosen = [each for each in layers if layer in (None, each)]
    if wanted is None:
        scores = {n: coefficients[n].abs() * norms[n].where(norms[n].any(), 1) for n in chosen}
    else:
        model.network.require("Ranking by effect", Ability.ADDITIVE_RESIDUAL)
        final = longer.at(longer.layers[-1], "resid_post")[place]
        towards = direction(model, centred_row(model, wanted.tokens[0]), final)
        scores = {n: coefficients[n] * (values_of(model, kind, n) @ towards) for n in chosen}
    strongest = torch.zeros(len(reading.layers), len(reading.ids))
    for n in layers:
        strongest[n] = (reading.sites[site_of(kind, n)].abs() * norms[n]).amax(-1).cpu()
    label = wanted.labels[0] if wanted else None
    return Memories(reading.labels, token, label, strongest.numpy(), _listed(model, kind, scores, coefficients))


def promoters(
    model: Model, prompt: Prompt, word: str, token: int = -1, kind: Kind = "neuron"
) -> Job[tuple[str, list[Neuron]]]:
    """A word's token, and the units whose values point most nearly towards it, by cosine."""
    wanted, reading, layers = target(model, word).tokens[0], (yield from read(model, prompt)), layers_of(model, kind)
    towards = direction(model, centred_row(model, wanted))
    cosines = {
        n: values_of(model, kind, n) @ (towards / towards.norm()) / value_norms(model, kind, n).clamp(min=1e-12)
        for n in layers
    }
    coefficients = _coefficients(reading, kind, layers, reading.place(token))
    return model.tokenizer.label(wanted), _listed(model, kind, cosines, coefficients)


def _peaks(model: Model, texts: Sequence[list[int]], sites: list[str]) -> Job[list[Tensor]]:
    """[texts, units] for each site, over all but each text's first token."""
    found = yield from over_texts(model, texts, sites, lambda x: x[min(1, len(x) - 1) :].amax(0), "Searching")
    return list(map(torch.stack, found))


def search_units(
    model: Model, having: Sequence[str] | str, lacking: Sequence[str] | str = (), kind: Kind = "neuron"
) -> Job[list[Neuron]]:
    """The units that fire on a phrase or on texts that have a concept, and not on those that lack it.

    By default those are ordinary texts. A score is the gap between the two means, in standard deviations.
    """

    def encoded(texts: Sequence[str] | str) -> list[list[int]]:
        kept = list(filter(None, map(str.strip, [texts] if isinstance(texts, str) else texts)))
        if len(kept) > _MOST_TEXTS:
            raise WorkbenchError(f"Search with at most {_MOST_TEXTS} texts of each sort, not {len(kept):,}.")
        return [in_running_text(model, each, _TEXT_TOKENS) for each in kept]

    layers, ours, theirs = layers_of(model, kind), encoded(having), encoded(lacking)
    sites = [site_of(kind, layer) for layer in layers]
    if not ours:
        raise WorkbenchError("Give a phrase to search by.")
    if theirs:
        without = yield from _peaks(model, theirs, sites)
    elif (without := model.memo.get(_ORDINARY, (model.changes, kind)) or []) == []:
        if model.run_folder:
            tokens = None if is_task_run(model.run_folder) else _ORDINARY_TOKENS  # a problem's start is not typical
            theirs = (yield from reference_text(model))[:_ORDINARY_ROWS, :tokens].tolist()
        without = yield from _peaks(model, theirs or encoded(openings()), sites)
        model.memo.put(_ORDINARY, without, (model.changes, kind))
    scores, means = {}, {}
    for layer, have, lack in zip(layers, (yield from _peaks(model, ours, sites)), without, strict=True):
        variance = have.var(0, correction=0) + lack.var(0, correction=0)
        both = torch.cat([have, lack])
        floor = _SPREAD_FLOOR * both[both > 0].square().mean().nan_to_num(1).sqrt()
        means[layer] = have.mean(0)
        scores[layer] = (means[layer] - lack.mean(0)) / (variance + floor**2).sqrt()
    return _listed(model, kind, scores, means)
