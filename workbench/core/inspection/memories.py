"""Feed-forward layers as key-value memories (Geva et al. 2021)."""

import torch
from torch import Tensor

from workbench.core.events import Job
from workbench.core.inspection.reading import read, read_on
from workbench.core.inspection.readout import centred_row, direction, extreme_tokens, target, value_logits
from workbench.core.inspection.triggers import INDEX
from workbench.core.inspection.views import Memories, Neuron, NeuronPage
from workbench.core.model.abilities import Ability
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.notes import read_notes
from workbench.core.model.sites import Unit
from workbench.core.text.prompts import Prompt

_LISTED = 40


def value_effects(model: Model, towards: Tensor) -> Tensor:
    """[layers, F]: each value's product with a direction."""
    return torch.stack([towards @ model.value_matrix(layer) for layer in range(model.network.config.layers)])


def best_neurons(scores: Tensor, count: int = _LISTED) -> list[Unit]:
    """Those with the highest positive scores [layers, F]."""
    values, places = scores.flatten().topk(min(count, scores.numel()))
    return [Unit("neuron", *divmod(place, scores.shape[1])) for place in places[values > 0].tolist()]


def _listed(model: Model, scores: Tensor, coefficients: Tensor) -> list[Neuron]:
    if not (units := best_neurons(scores)):
        return []
    matrices = {unit.layer: model.value_matrix(unit.layer) for unit in units}
    effects = value_logits(model, torch.stack([matrices[unit.layer][:, unit.index] for unit in units]))
    return [
        Neuron(
            unit,
            float(coefficients[unit.layer, unit.index]),
            float(scores[unit.layer, unit.index]),
            extreme_tokens(model, effect, largest=True),
            extreme_tokens(model, effect, largest=False),
        )
        for unit, effect in zip(units, effects, strict=True)
    ]


def memories(
    model: Model, prompt: Prompt, token: int = -1, layer: int | None = None, answer: str = ""
) -> Job[Memories]:
    """The memories at one token that add most to the residual or, given an answer, to its logit."""
    Unit("neuron", layer or 0, 0).check(model.network.config)
    reading, norms = (yield from read(model, prompt)), _value_norms(model)
    token, posts = reading.place(token), [reading.at(each, "mlp.post") for each in reading.layers]
    wanted = target(model, answer, after=reading.ids[: token + 1]) if answer.strip() else None
    longer, place = yield from read_on(model, reading, token, wanted.prefix if wanted else [])
    coefficients = torch.stack([longer.at(each, "mlp.post")[place] for each in longer.layers]).float()
    if wanted is None:
        scores = coefficients.abs() * norms
    else:
        model.network.require("Ranking by effect", Ability.ADDITIVE_RESIDUAL)
        final = longer.at(longer.layers[-1], "resid_post")[place]
        scores = coefficients * value_effects(model, direction(model, centred_row(model, wanted.tokens[0]), final))
    if layer is not None:
        scores[:layer] = scores[layer + 1 :] = 0
    strongest = torch.stack([(post.abs() * norm).amax(-1) for post, norm in zip(posts, norms, strict=True)])
    label = wanted.labels[0] if wanted else None
    return Memories(reading.labels, token, label, strongest.cpu().numpy(), _listed(model, scores, coefficients))


def promoters(model: Model, prompt: Prompt, word: str, token: int = -1) -> Job[tuple[str, list[Neuron]]]:
    """A word's token, and the neurons whose values point most nearly towards it, by cosine."""
    wanted, reading = target(model, word).tokens[0], (yield from read(model, prompt))
    towards = direction(model, centred_row(model, wanted))
    cosines = value_effects(model, towards / towards.norm()) / _value_norms(model).clamp(min=1e-12)
    coefficients = torch.stack([reading.at(layer, "mlp.post")[reading.place(token)] for layer in reading.layers])
    return model.tokenizer.label(wanted), _listed(model, cosines, coefficients)


def neuron_page(model: Model, prompt: Prompt, neuron: Unit) -> Job[NeuronPage]:
    """All about one neuron. Triggers and the histogram come from the model's trigger index, once it has one."""
    neuron.check(model.network.config)
    reading, index = (yield from read(model, prompt)), model.memo.get(INDEX)
    effect = value_logits(model, model.value_matrix(neuron.layer)[None, :, neuron.index])[0]
    return NeuronPage(
        unit=neuron,
        labels=reading.labels,
        coefficients=reading.at(neuron.layer, "mlp.post")[:, neuron.index].float().cpu().numpy().copy(),
        promotes=extreme_tokens(model, effect, largest=True),
        suppresses=extreme_tokens(model, effect, largest=False),
        note=read_notes(model).get(str(neuron), ""),
        indexed_tokens=index.tokens if index else 0,
        triggers=index.triggers(neuron) if index else [],
        histogram=index.histogram(neuron) if index else [],
    )


_NORMS = Shelf[Tensor]()


def _value_norms(model: Model) -> Tensor:
    layers, base = range(model.network.config.layers), model.base
    norms = model.memo.once(_NORMS, lambda: torch.stack([base.value_matrix(n).norm(dim=0) for n in layers])).clone()
    for layer in {update.layer for update in model.updates}:
        norms[layer] = model.value_matrix(layer).norm(dim=0)
    return norms
