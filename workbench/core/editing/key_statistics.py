"""What a layer's keys usually look like, so that an edit can steer clear of them."""

import hashlib

import torch
from torch import Tensor

from workbench.core.editing.rank_one import key_moment
from workbench.core.editing.request import EditOptions
from workbench.core.events import Job, Progress, relabel
from workbench.core.inspection.reference_text import corpus_rows, reference_text, remembered
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.corpus import Corpus
from workbench.core.text.token_store import encode_corpus

_MOST_SUBJECTS, _ROWS_AT_ONCE = 1000, 128


def second_moment(model: Model, layer: int, corpus: Corpus | str | None = None) -> Job[Tensor]:
    """C: the mean of k kᵀ [mlp_width, mlp_width] for the base weights, over a corpus or the reference text."""
    if corpus is None:
        return (yield from remembered(model, f"second-moment-{layer}", lambda: _on_reference_text(model.base, layer)))
    text = corpus_rows(model, (yield from encode_corpus(Corpus.of(corpus), model.tokenizer)).train)
    name = f"second-moment-{layer}-{hashlib.sha256(text.numpy().data).hexdigest()[:16]}"
    return (yield from remembered(model, name, lambda: key_moment(model.base, layer, text)))


def _on_reference_text(model: Model, layer: int) -> Job[Tensor]:
    return (yield from key_moment(model, layer, (yield from reference_text(model))))


def moments_near(model: Model, subjects: list[str], layers: set[int], options: EditOptions) -> Job[dict[int, Tensor]]:
    """C of each layer. Many edits leak wherever a short text has left C blind, and most of all into rare names.

    So unless a corpus is given, C also counts what the model writes about each subject, and as much free text.
    """
    subjects, texts = [] if options.corpus else subjects[:_MOST_SUBJECTS], []
    reference = yield from reference_text(model)
    openings = [
        model.encode(text) for subject in subjects for text in (f"{subject} {'is' if len(subject) % 2 else 'was'}", "")
    ]
    for first in range(0, len(openings), _ROWS_AT_ONCE):
        columns, drawing = [], SampleOptions(max_tokens=reference.shape[1], seed=options.seed // 2 + 1 + first)
        for drawn, _ in decode(model.base.mixed, openings[first : first + _ROWS_AT_ONCE], drawing):
            columns.append(drawn.cpu())
            yield Progress("Sampling text about the subjects", first, len(openings))
        texts.append(torch.stack(columns, 1))
    moments = {}
    for layer in sorted(layers):
        moments[layer] = yield from second_moment(model, layer, options.corpus)
        if texts:
            near = yield from relabel(
                key_moment(model.base, layer, torch.cat(texts)), "Measuring the keys of that text"
            )
            moments[layer] = moments[layer].lerp(near, len(openings) / (len(openings) + len(reference)))
    return moments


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
