"""All about one neuron or feature."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.inspection.reading import Reading, read
from workbench.core.inspection.readout import extreme_tokens, value_logits
from workbench.core.inspection.summaries import summary_of
from workbench.core.inspection.triggers import TriggerIndex, index_of
from workbench.core.inspection.units import best_units, keys_of, layers_of, over_texts, value_norms, values_of
from workbench.core.inspection.views import Band, Causes, NeuronPage, Relatives, Trigger
from workbench.core.model.abilities import Ability
from workbench.core.model.dictionary import as_vectors
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.notes import notes_of
from workbench.core.model.sites import Kind, Unit
from workbench.core.text.prompts import Prompt
from workbench.core.text.tokenizer import visible

_TOP, _IN_A_BAND, _BANDS = 10, 2, (0.8, 0.6, 0.4, 0.2, 0.0)
_BEFORE, _AFTER = 16, 3
_ALIKE_TOKENS, _APART_PASSAGES = 5, 3
_RELATIVES, _FEEDERS, _REMOVED = 8, 6, 12
_MEASURED = Shelf[list[float]](2000)


def _varied(index: TriggerIndex, found: Iterable[tuple[float, int]], taken: list[int], count: int) -> list[int]:
    """The first few places that neither repeat one that is taken nor lie beside it in the corpus."""
    ids, length, start = index.text.ids, index.text.length, len(taken)
    reach = 0 if index.text.are_apart or index.read < 200 else _APART_PASSAGES

    def ending(place: int) -> list[int]:
        return list(ids[max(0, place - _ALIKE_TOKENS) : place + 1].tolist())

    for _, place in found:
        is_new = all(abs(place // length - x // length) > reach and ending(place) != ending(x) for x in taken)
        if is_new and len(taken) < start + count:
            taken.append(place)
    return taken[start:]


def _passage(index: TriggerIndex, place: int, after: int = 0) -> list[int]:
    """The ids that the model read, up to a place and a little beyond."""
    start = place - place % index.text.length
    return list(index.text.ids[start : min(place + 1 + after, start + index.text.length)].tolist())


def _triggers(model: Model, index: TriggerIndex, unit: Unit, places: Sequence[int]) -> Job[dict[int, Trigger]]:
    """The index keeps only each passage's peak, so the passages are read again."""
    model, name = model.base, model.dictionary(unit.layer).digest if unit.kind == "feature" else None
    texts = {place: _passage(index, place, _AFTER) for place in places}
    known = {place: model.memo.get(_MEASURED, (unit, name, *ids)) for place, ids in texts.items()}
    missing = [place for place in places if known[place] is None]
    (found,) = yield from over_texts(
        model, [texts[x] for x in missing], [unit.site], lambda x: x[:, unit.index].clone()
    )
    for place, each in zip(missing, found, strict=True):
        known[place] = model.memo.put(_MEASURED, each.tolist(), (unit, name, *texts[place]))
    return {
        place: _trigger(model, place, place % index.text.length, texts[place], known[place] or []) for place in places
    }


def _trigger(model: Model, place: int, column: int, ids: list[int], coefficients: list[float]) -> Trigger:
    """Its context stops where its own text does."""
    ends = {*model.end_ids, *model.tokenizer.end_ids}

    def text(some: Sequence[int]) -> str:
        return model.tokenizer.decode(list(some)).replace("\n", "↵")

    def within_text(some: Sequence[int]) -> int:
        return len(list(takewhile(lambda token: token not in ends, some)))

    first = column - within_text(ids[max(0, column - _BEFORE) : column][::-1])
    stop = column + 1 + within_text(ids[column + 1 :]) * (ids[column] not in ends)
    shades = [0.0, *coefficients[1:]][first:stop]
    around = text(ids[first:column]), visible(text([ids[column]])), text(ids[column + 1 : stop])
    return Trigger(coefficients[column], *around, [text([x]) for x in ids[first:stop]], shades, column - first, place)


def _error(model: Model, reading: Reading, unit: Unit) -> str:
    """For a feature: what its dictionary misses, in general and on this prompt."""
    if unit.kind != "feature":
        return ""
    dictionary = model.dictionary(unit.layer)
    claims = [f"{1 - x.variance_explained:.0%} of the variance on {x.text}" for x in [dictionary.quality] if x]
    if len(reading.ids) > 1:
        error, site = reading.sites[dictionary.sites[1]][1:], as_vectors(reading.sites[dictionary.writes][None])[0, 1:]
        share = error.square().sum() / (site - dictionary.decoder_bias).square().sum().clamp(min=1e-12)
        claims.append(f"{float(share):.0%} on this prompt")
    longer = f" It learned from texts of {dictionary.context} tokens." * (len(reading.ids) > dictionary.context > 0)
    return f"Left unexplained by its dictionary: {', and '.join(claims)}.{longer}" if claims else ""


def neuron_page(model: Model, prompt: Prompt, neuron: Unit) -> Job[NeuronPage]:
    """Of a neuron or a feature. Triggers come from the trigger index, once there is one. Yields the rest first."""
    if (unit := neuron).kind == "head":
        raise WorkbenchError(f"{unit} is a head. Name a neuron or a feature.")
    model.check(unit)
    reading, index = (yield from read(model, prompt)), index_of(model, unit)
    effect, summary = (
        value_logits(model, values_of(model, unit.kind, unit.layer, [unit.index]))[0],
        summary_of(model, index, unit),
    )
    promotes, suppresses = (extreme_tokens(model, effect, largest=x) if effect.any() else [] for x in (True, False))
    promoted = f"romotes {' '.join(text for text, _ in promotes[:4])}" * bool(promotes)
    line = (
        f"Fires {summary.fires}{'; p' * bool(promoted)}{promoted}" if summary.fires else f"P{promoted}" * bool(promoted)
    )
    page = NeuronPage(
        unit=unit,
        labels=reading.labels,
        coefficients=reading.sites[unit.site][:, unit.index].float().cpu().numpy().copy(),
        promotes=promotes,
        suppresses=suppresses,
        note=notes_of(model).get(unit, ""),
        summary=line,
        coverage=summary.coverage,
        error=_error(model, reading, unit),
        indexed_tokens=index.tokens if index else 0,
        indexed_text=index.text.name if index else "",
        histogram=index.histogram(unit) if index else [],
    )
    if not (index and (strongest := index.strongest(unit))):
        return page
    yield page
    peak, taken = strongest[0][0], list[int]()
    top, pool = _varied(index, strongest, taken, _TOP), [*(each[:2] for each in index.sample(unit)), *strongest[::-1]]
    bands = {
        (low, high): _varied(index, (x for x in pool if low * peak < x[0] <= high * peak), taken, _IN_A_BAND)
        for high, low in pairwise(_BANDS)
    }
    found = yield from _triggers(model, index, unit, taken)
    # Measured exactly, one that barely made a dictionary's top k in the index may turn out not to fire.
    fired = {place: each for place, each in found.items() if each.coefficient > 0}
    banded = (Band(*edges, [fired[x] for x in places if x in fired]) for edges, places in bands.items())
    strongest_first = sorted((fired[x] for x in top if x in fired), key=lambda each: -each.coefficient)
    return replace(page, triggers=strongest_first, bands=[each for each in banded if each.triggers])


def similar_units(model: Model, unit: Unit) -> Job[Relatives]:
    """The neurons and features whose keys, and whose values, point most nearly the same way."""
    model.check(unit)
    keys, value = keys_of(model, unit.kind, unit.layer), values_of(model, unit.kind, unit.layer, [unit.index])[0]
    kinds: list[Kind] = ["neuron"] if model.network.can(Ability.NEURONS) else []
    kinds += ["feature"] if model.dictionaries else []
    reading, writing = list[tuple[Unit, float]](), list[tuple[Unit, float]]()
    for kind, layer in [(each, n) for each in kinds for n in layers_of(model, each)]:
        yield None
        norms = (value_norms(model, kind, layer) * value.norm()).clamp(min=1e-12)
        writing += best_units(kind, {layer: values_of(model, kind, layer) @ value / norms}, _RELATIVES + 1)
        if keys is not None and (others := keys_of(model, kind, layer)) is not None:
            key, others = keys[unit.index].float(), others.float()
            norms = (others.square().sum(1).sqrt() * key.norm()).clamp(min=1e-12)
            reading += best_units(kind, {layer: others @ key / norms}, _RELATIVES + 1)
    ranked = (
        sorted((x for x in each if x[0] != unit), key=lambda x: -x[1])[:_RELATIVES] for each in (reading, writing)
    )
    return Relatives(
        *([(x, cosine, summary_of(model, index_of(model, x), x).fires) for x, cosine in each] for each in ranked)
    )


def _feeders(model: Model, unit: Unit, ids: list[int]) -> list[tuple[Unit, float]]:
    """Each earlier head's and neuron's output times the coefficient's gradient there, summed over the tokens."""
    seen: dict[str, Tensor] = {}
    kinds: tuple[Kind, ...] = ("head", "neuron")
    sites = {Unit(kind, layer, 0).site: (kind, layer) for kind in kinds for layer in range(unit.layer + 1)}
    call = model.call(hooks={site: lambda x, site=site: seen.__setitem__(site, x) for site in (*sites, unit.site)})
    with torch.enable_grad():
        model.network.run(model.network.embed(model.tensor([ids]), call).requires_grad_(), call, 0, unit.layer + 1)
        names = [site for site in sites if site != unit.site]
        found = torch.autograd.grad(seen[unit.site][0, -1, unit.index], [seen[x] for x in names], allow_unused=True)
    feeders: list[tuple[Unit, float]] = []
    for kind in kinds:
        shares = {
            sites[name][1]: (seen[name].detach().float() * gradient)[0, ..., 1:, :].sum((1, 2) if kind == "head" else 0)
            for name, gradient in zip(names, found, strict=True)
            if gradient is not None and sites[name][0] == kind
        }
        feeders += best_units(kind, shares, _FEEDERS)
    return sorted(feeders, key=lambda each: -each[1])


def trigger_causes(model: Model, unit: Unit, trigger: Trigger) -> Job[Causes]:
    """Which earlier tokens a trigger needs, by removing each, and which heads and neurons feed it."""
    model.check(unit)
    if not (index := index_of(model, unit)) or not 0 < trigger.place < len(index.text.ids):
        raise WorkbenchError("That trigger is not from this model's index.")
    model, ids = model.base, _passage(index, trigger.place)
    removed = range(max(1, len(ids) - 1 - _REMOVED), len(ids) - 1)
    texts = [ids, *(ids[:n] + ids[n + 1 :] for n in removed)]
    (found,) = yield from over_texts(model, texts, [unit.site], lambda x: x[-1, unit.index].clone())
    whole, *without = torch.stack(found).tolist()
    labels = [model.tokenizer.label(each) for each in ids[removed.start :]]
    return Causes(labels, whole, without, _feeders(model, unit, ids))
