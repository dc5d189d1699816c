"""The circuit graph: the few heads and neurons, each at one token, that carry an answer."""

from collections.abc import Collection
from dataclasses import replace
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from workbench.core.circuits.attribution import Attribution
from workbench.core.circuits.behavior import Behavior
from workbench.core.circuits.cases import cases_of
from workbench.core.circuits.gating import GATED, gated_finals
from workbench.core.circuits.graph_view import Graph, Knockout, Node
from workbench.core.circuits.node_words import node_patches, reads, writes
from workbench.core.circuits.patching import exact_effects
from workbench.core.circuits.runs import Runs, runs_of
from workbench.core.circuits.views import Part
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress, relabel
from workbench.core.inspection.reading import read
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.model.notes import notes_of

_SIZES = (0, 3, 6, 9, 12, 15, 18, 21, 24, 28, 32, 36, 40, 50, 60)
_LARGER = (80, 100, 120)  # without a contrast the whole prompt must be carried, and a deep model has more parts
_DEEP = 12
_LEFT_OVER = 0.5  # a neuron stands alone if it leaves less than this of its layer's worth at a token
_FEATURES, _FEATURE_EVERY = 8, 6
_FIRST_CIRCUIT, _REFINEMENT = 32, 0.3
_NO_GAP, _NO_WORTH = 1e-3, 1e-6
_LIKELIEST, _NAMED = 4, 4


def _sizes(runs: Runs) -> tuple[int, ...]:
    return _SIZES if runs.case.has_contrast and len(runs.layers) <= _DEEP else _SIZES + _LARGER


def _largest(worth: Tensor, count: int) -> list[tuple[float, tuple[int, ...]]]:
    """Values with their indices. Opposing parts count too: without them a circuit would overshoot."""
    places = worth.flatten().abs().topk(min(count, worth.numel())).indices
    indices = np.transpose(np.unravel_index(places.numpy(), worth.shape)).tolist()
    values = worth.flatten()[places].tolist()
    return [(x, tuple(index)) for x, index in zip(values, indices, strict=True) if abs(x) > _NO_WORTH]


def _ranked(runs: Runs, heads: Tensor, neurons: Tensor) -> list[Part]:
    """Heads and feed-forward layers, each at one token, by the size of their worth.

    A layer's work is mostly spread over hundreds of neurons. Where one does most of it, that one is a node itself.
    """
    most, first = _sizes(runs)[-1], runs.first
    worth = {Part("head", layer, head, first + t): x for x, (layer, head, t) in _largest(heads, most)}
    if not runs.network.can(Ability.NEURONS):
        return list(worth)
    layers, best = neurons.sum(-1), neurons.abs().argmax(-1)
    alone = neurons.gather(-1, best[..., None])[..., 0]
    alone = alone * ((layers - alone).abs() < _LEFT_OVER * layers.abs())
    worth |= {Part("neuron", layer, int(best[layer, t]), first + t): x for x, (layer, t) in _largest(alone, most)}
    worth |= {Part("feed-forward", layer, None, first + t): x for x, (layer, t) in _largest(layers - alone, most)}
    return sorted(worth, key=lambda part: -abs(worth[part]))[:most]


def _refined(runs: Runs, heads: Tensor, neurons: Tensor) -> list[Part]:
    """Ranked again, partly by what the first ranking's circuit turns out to lack when it runs alone."""
    if not (circuit := _ranked(runs, heads, neurons)[:_FIRST_CIRCUIT]):
        raise WorkbenchError("No head or neuron carries this answer: it comes from the last token's embedding.")
    alone = Attribution(runs, circuit)
    mixed = (x.lerp(alone.worth(site).cpu(), _REFINEMENT) for x, site in zip((heads, neurons), GATED, strict=True))
    return _ranked(runs, *mixed)


def _with_features(runs: Runs, attribution: Attribution, parts: list[Part]) -> tuple[list[Part], dict[Part, float]]:
    """The strongest features take every few places. Returns their worth too."""
    found = {
        Part("feature", each.layer, index, runs.first + place): x
        for each in runs.model.dictionaries
        for x, (place, index) in _largest(attribution.feature_worth(each.layer).cpu(), _FEATURES)
    }
    mixed = list(parts)
    for rank, part in enumerate(sorted(found, key=lambda each: -abs(found[each]))[:_FEATURES]):
        mixed.insert(1 + _FEATURE_EVERY * rank, part)
    return mixed, found


def _estimate(heads: Tensor, neurons: Tensor, parts: Collection[Part], part: Part, first: int) -> float:
    place = (part.position or 0) - first
    if part.kind != "feed-forward":
        return float(
            heads[part.layer, part.index, place] if part.kind == "head" else neurons[part.layer, place, part.index]
        )
    apart = [x.index for x in parts if x.kind == "neuron" and (x.layer, x.position) == (part.layer, part.position)]
    return float(neurons[part.layer, place].sum() - neurons[part.layer, place, apart].sum())


def _main_neurons(neurons: Tensor, parts: Collection[Part], part: Part, first: int) -> tuple[tuple[int, float], ...]:
    if part.kind != "feed-forward":
        return ()
    largest = _largest(neurons[part.layer, (part.position or 0) - first], _NAMED)
    return tuple((index, x) for x, (index,) in largest if replace(part, kind="neuron", index=index) not in parts)


def _runs(model: Model, behavior: Behavior) -> Job[Runs]:
    model.require_unit_interventions("The graph")
    cases = yield from cases_of(model, replace(behavior, pairs=behavior.pairs[:1]))
    return (yield from runs_of(model, cases[0]))


def circuit_graph(model: Model, behavior: Behavior) -> Job[Graph]:
    """Of the behavior's first pair. Yields the Graph before its nodes are measured and described."""
    started, runs = perf_counter(), (yield from _runs(model, behavior))
    outset = runs.outset(behavior.against)
    if not abs(outset.gap) > _NO_GAP:
        raise WorkbenchError(f"{outset.summary} There is no difference for a graph to explain.")
    yield Progress("Ranking heads and neurons")
    attribution = Attribution(runs)
    heads, neurons = (attribution.worth(site).cpu() for site in GATED)
    parts, moved = _refined(runs, heads, neurons), runs.change(-1, "embed").any(-1).tolist()
    parts, features = _with_features(runs, attribution, parts)
    tokens = [Part("embedding", 0, None, runs.first + place) for place, differs in enumerate(moved) if differs]
    edges = yield from attribution.edges(parts, tokens)
    del attribution  # it holds a whole backward pass

    yield Progress("Measuring what the graph explains")
    sizes = sorted({min(size, len(parts)) for size in _sizes(runs)})
    limits = model.tensor(sizes)
    finals = yield from gated_finals(runs, parts, lambda x: x < limits.view(-1, *[1] * x.ndim), len(sizes))
    metrics = dict(zip(sizes, runs.metric_of(finals).tolist(), strict=True))

    worth = heads, neurons, parts
    nodes = [
        Node(x, features.get(x) or _estimate(*worth, x, runs.first), _main_neurons(neurons, parts, x, runs.first))
        for x in parts
    ]
    notes = {x.id: known[unit] for known in [notes_of(model)] for x in nodes if (unit := x.part.unit) in known}
    graph = Graph(outset, tokens, nodes, edges, metrics, 0, perf_counter() - started, notes=notes)
    yield (graph := graph.resized(graph.default_size))

    yield Progress("Measuring each node")
    reading, patches = (yield from relabel(read(model, runs.given.ids), None)), node_patches(runs, parts)
    effects = (yield from exact_effects(runs, patches)).tolist()
    nodes = [
        replace(node, effect=effect, reads=reads(runs, reading, node.part, node.neurons), writes=written)
        for node, effect, written in zip(nodes, effects, writes(runs, patches), strict=True)
    ]
    return replace(graph, ranked=nodes, seconds=perf_counter() - started)


def knock_out(model: Model, behavior: Behavior, graph: Graph, nodes: Collection[str]) -> Job[Knockout]:
    """Take these nodes of the behavior's graph from the contrast, all at once."""
    runs, parts = (yield from _runs(model, behavior)), [each.part for each in graph.ranked]
    chosen = model.tensor([parts.index(graph.node(name).part) for name in nodes] or [-1])

    def is_open(numbers: Tensor) -> Tensor:
        return torch.stack([numbers >= 0, (numbers[..., None] != chosen).all(-1)])

    finals = yield from gated_finals(runs, parts, is_open, 2, {x.layer for x in parts if x.kind == "feature"})
    both = runs.network.unembed(finals).softmax(-1)[:, : model.tokenizer.vocab_size]
    ids = dict.fromkeys([*runs.case.target.tokens, *both.amax(0).topk(min(_LIKELIEST, both.shape[1])).indices.tolist()])
    rows = [(model.tokenizer.label(token), float(both[0, token]), float(both[1, token])) for token in ids]
    return Knockout(float(runs.metric_of(finals[1])), rows)
