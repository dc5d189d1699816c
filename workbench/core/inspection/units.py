"""Neurons and features alike: each has a key that it matches, a coefficient, and a value that it writes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.model.abilities import Ability
from workbench.core.model.dictionary import as_vectors
from workbench.core.model.forest import Forest
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.sites import Kind, Unit
from workbench.core.text.task_sets import is_task_run

_IN_THE_RESIDUAL = ("resid_pre", "resid_mid", "resid_post", "attn.out", "mlp.out")
_NODES_A_PASS = 512
_NORMS = Shelf[Tensor](512)


def layers_of(model: Model, kind: Kind) -> list[int]:
    if kind == "neuron":
        model.network.require("A list of neurons", Ability.NEURONS)
        return list(range(model.network.config.layers))
    if kind != "feature" or not model.dictionaries:
        raise WorkbenchError(f"{model.name} has no {kind}s to list. Train or open a dictionary of features.")
    return [each.layer for each in model.dictionaries]


def site_of(kind: Kind, layer: int) -> str:
    return Unit(kind, layer, 0).site


def values_of(model: Model, kind: Kind, layer: int, rows: slice | list[int] = slice(None)) -> Tensor:
    """[units, D]: what each adds to the residual. Zero for features of a site that has no direct path there."""
    if kind == "neuron":
        return model.value_matrix(layer).T[rows]
    site, values = model.dictionary(layer).writes, model.dictionary(layer).decoder[rows]
    if site.endswith("mlp.post"):
        return values @ model.value_matrix(layer).T
    if site.endswith("attn.z"):
        return values @ model.network.get_parameter(f"blocks.{layer}.attn.out.weight").float().T
    return values if site.endswith(_IN_THE_RESIDUAL) else values.new_zeros(len(values), model.network.config.width)


def keys_of(model: Model, kind: Kind, layer: int) -> Tensor | None:
    """[units, D], where the units read the residual or a part of it."""
    if kind == "feature":
        dictionary = model.dictionary(layer)
        return dictionary.encoder if dictionary.reads.endswith((*_IN_THE_RESIDUAL, "mlp.in")) else None
    return model.network.get_parameter(f"blocks.{layer}.mlp.{'gate' if model.network.config.gated else 'up'}.weight")


def value_norms(model: Model, kind: Kind, layer: int) -> Tensor:
    edits = tuple(each for each in model.edits if each.on and any(x.layer == layer for x in each.updates))
    key = layer, edits, model.dictionary(layer).digest if kind == "feature" else None
    return model.memo.once(_NORMS, lambda: values_of(model, kind, layer).norm(dim=1), key)


def best_units(kind: Kind, scores: Mapping[int, Tensor], count: int) -> list[tuple[Unit, float]]:
    """Those with the highest positive scores, which come by layer."""
    found = []
    for layer, row in scores.items():
        values, places = row.topk(min(count, len(row)))
        found += [(Unit(kind, layer, n), x) for x, n in zip(values.tolist(), places.tolist(), strict=True) if x > 0]
    return sorted(found, key=lambda each: -each[1])[:count]


def over_texts(
    model: Model, texts: Sequence[list[int]], sites: Sequence[str], reduce: Callable[[Tensor], Tensor], label: str = ""
) -> Job[list[list[Tensor]]]:
    """For each site and text, what `reduce` makes of its activations [T, size]. Texts are packed without padding."""
    found, network, done = [list[Tensor]() for _ in sites], model.network, 0

    def keep(results: list[Tensor], paths: list[list[int]], x: Tensor) -> None:
        results += [reduce(as_vectors(x)[0, path]) for path in paths]

    while done < len(texts):
        forest, paths = Forest(), list[list[int]]()
        while done + len(paths) < len(texts) and len(forest) < _NODES_A_PASS:
            paths.append(forest.add(texts[done + len(paths)]))
        hooks = {site: partial(keep, results, paths) for site, results in zip(sites, found, strict=True)}
        call = model.call(hooks=hooks, **forest.layout(network.device))
        x = network.embed(torch.tensor([forest.ids], device=network.device), call)
        for layer in range(1 + max(int(site.split(".")[1]) for site in sites)):
            yield Progress(label, done, len(texts)) if label else None
            x = network.run(x, call, layer, layer + 1)
        done += len(paths)
    return found


def in_running_text(model: Model, text: str, most: int) -> list[int]:
    """Ids that put a text's first word after a start token and a space, where it is read as it is anywhere else.

    A model of a task has seen nothing before a prompt, so it reads the text as one.
    """
    if is_task_run(model.run_folder):
        return model.encode(text[: 50 * most])[: min(most, model.network.config.context)]
    start, spaced = model.encode(""), model.tokenizer.space * text[:1].isalnum() + text
    return [*start, *model.tokenizer.encode(spaced[: 50 * most])][: min(most, model.network.config.context)]
