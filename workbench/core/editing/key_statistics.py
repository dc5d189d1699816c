"""What a layer's keys usually look like, so that an edit can steer clear of them."""

import hashlib

import torch
from torch import Tensor

from workbench.core.editing.request import EditOptions
from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import corpus_rows, reference_text, remembered
from workbench.core.model.model import Model
from workbench.core.text.corpus import Corpus
from workbench.core.text.token_store import encode_corpus

_PASS_ROWS = 8
# Of the mean diagonal. It stands in for the directions that so short a text misses, which many edits would find.
_RIDGE, _GENTLE_RIDGE = 0.01, 0.3
_FACTORS_KEPT = 4


def second_moment(model: Model, layer: int, corpus: Corpus | str | None = None) -> Job[Tensor]:
    """C: the mean of k kᵀ [mlp_width, mlp_width] for the base weights, over a corpus or the reference text."""
    if corpus is None:
        return (yield from remembered(model, f"second-moment-{layer}", lambda: _measure(model.base, layer)))
    text = corpus_rows(model, (yield from encode_corpus(Corpus.of(corpus), model.tokenizer)).train)
    name = f"second-moment-{layer}-{hashlib.sha256(text.numpy().data).hexdigest()[:16]}"
    return (yield from remembered(model, name, lambda: _measure(model.base, layer, text)))


def _measure(model: Model, layer: int, text: Tensor | None = None) -> Job[Tensor]:
    text = (yield from reference_text(model)) if text is None else text
    network = model.packed.network
    total = torch.zeros(network.config.mlp_width, network.config.mlp_width, device=network.device)

    def accumulate(keys: Tensor) -> Tensor:
        flat = keys.flatten(0, 1).float()
        total.addmm_(flat.T, flat)
        return keys

    call = model.call(hooks={f"blocks.{layer}.mlp.post": accumulate})
    for first in range(0, len(text), _PASS_ROWS):
        yield Progress(f"Measuring the keys of layer {layer} (once a model)", first, len(text))
        network.run(network.embed(model.tensor(text[first : first + _PASS_ROWS]), call), call, stop=layer + 1)
    return total.cpu() / text.numel()


class Whitening:
    """C plus a ridge as L Lᵀ, in float64 on the CPU. Whitened keys are alike in every direction."""

    def __init__(self, moment: Tensor, ridge: float = _RIDGE) -> None:
        moment = moment.to(torch.float64, copy=True)
        moment.diagonal().add_(ridge * moment.diagonal().mean() + 1e-12)
        self._factor = torch.linalg.cholesky(moment)

    def whitened(self, keys: Tensor) -> Tensor:
        """L⁻¹k for keys [n, mlp_width]."""
        return torch.linalg.solve_triangular(self._factor, keys.cpu().double().T, upper=False).T

    def readers(self, whitened: Tensor) -> Tensor:
        """L⁻ᵀw [n, mlp_width]: its product with a key is w's product with the whitened key."""
        return torch.linalg.solve_triangular(self._factor.T, whitened.T, upper=True).T


def whitening(model: Model, layer: int, options: EditOptions) -> Job[Whitening]:
    known: dict[object, Whitening] = model.derived.setdefault("whitenings", {})
    ridge = _GENTLE_RIDGE if options.is_gentle and not model.network.config.is_small else _RIDGE
    if (key := (layer, options.corpus, ridge)) not in known:
        made = Whitening((yield from second_moment(model, layer, options.corpus)), ridge)
        for old in list(known)[: 1 - _FACTORS_KEPT]:
            del known[old]
        known[key] = made
    return known[key]
