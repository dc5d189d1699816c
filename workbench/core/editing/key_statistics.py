"""What a layer's keys usually look like, so that an edit can steer clear of them."""

import hashlib

import torch
from torch import Tensor

from workbench.core.editing.rank_one import key_moment
from workbench.core.editing.request import EditOptions
from workbench.core.events import Job
from workbench.core.inspection.reference_text import corpus_rows, reference_text, remembered
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.text.corpus import Corpus
from workbench.core.text.token_store import encode_corpus


def second_moment(model: Model, layer: int, corpus: Corpus | str | None = None) -> Job[Tensor]:
    """C: the mean of k kᵀ [mlp_width, mlp_width] for the base weights, over a corpus or the reference text."""
    if corpus is None:
        return (yield from remembered(model, f"second-moment-{layer}", lambda: _on_reference_text(model.base, layer)))
    text = corpus_rows(model, (yield from encode_corpus(Corpus.of(corpus), model.tokenizer)).train)
    name = f"second-moment-{layer}-{hashlib.sha256(text.numpy().data).hexdigest()[:16]}"
    return (yield from remembered(model, name, lambda: key_moment(model.base, layer, text)))


def _on_reference_text(model: Model, layer: int) -> Job[Tensor]:
    return (yield from key_moment(model, layer, (yield from reference_text(model))))


class Whitening:
    """C plus a ridge as L Lᵀ, in float64 on the CPU. Whitened keys are alike in every direction."""

    def __init__(self, moment: Tensor, ridge: float) -> None:
        moment = moment.to(torch.float64, copy=True)
        moment.diagonal().add_(ridge * moment.diagonal().mean() + 1e-12)
        self._factor = torch.linalg.cholesky(moment)

    def whitened(self, keys: Tensor) -> Tensor:
        """L⁻¹k for keys [n, mlp_width]."""
        return torch.linalg.solve_triangular(self._factor, keys.cpu().double().T, upper=False).T

    def finish_solving(self, whitened: Tensor) -> Tensor:
        """L⁻ᵀw [n, mlp_width], which for a whitened key is C⁻¹k."""
        return torch.linalg.solve_triangular(self._factor.T, whitened.T, upper=True).T


_WHITENINGS = Shelf[Whitening](4)


def whitening(model: Model, layer: int, options: EditOptions) -> Job[Whitening]:
    key = layer, options.corpus, (ridge := options.preset_for(model).ridge)
    known = model.memo.get(_WHITENINGS, key)
    return known or model.memo.put(
        _WHITENINGS, Whitening((yield from second_moment(model, layer, options.corpus)), ridge), key
    )
