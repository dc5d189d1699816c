"""What a layer's keys usually look like, so that an edit can steer clear of them."""

import hashlib
from itertools import cycle

import torch
from torch import Tensor

from workbench.core.editing.rank_one import key_moment
from workbench.core.editing.request import EditOptions
from workbench.core.events import Job, Progress, relabel
from workbench.core.inspection.reference_text import ROW_TOKENS, corpus_rows, reference_text, remembered
from workbench.core.model.devices import free_bytes
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.corpus import Corpus
from workbench.core.text.token_store import encode_corpus

_LONG_ROWS, _ROWS_AT_ONCE = 768, 128
_ROOM = 8  # times its own size must be free, for a factor of C to stay on the GPU


def second_moment(model: Model, layer: int, corpus: Corpus | str | None = None) -> Job[Tensor]:
    """C: the mean of k kᵀ [mlp_width, mlp_width] for the base weights, over a corpus or the reference text."""
    if corpus is None:
        return (yield from remembered(model, f"second-moment-{layer}", lambda: _on_reference_text(model.base, layer)))
    text = corpus_rows(model, (yield from encode_corpus(Corpus.of(corpus), model.tokenizer)).train)
    name = f"second-moment-{layer}-{hashlib.sha256(text.numpy().data).hexdigest()[:16]}"
    return (yield from remembered(model, name, lambda: key_moment(model.base, layer, text)))


def _on_reference_text(model: Model, layer: int) -> Job[Tensor]:
    return (yield from key_moment(model, layer, (yield from reference_text(model))))


def _sampled(model: Model, openings: list[str], seed: int) -> Job[Tensor]:
    """[openings, T]: how the unedited model goes on from each."""
    texts, length = [], min(ROW_TOKENS, model.network.config.context)
    for first in range(0, len(openings), _ROWS_AT_ONCE):
        prompts, columns = list(map(model.encode, openings[first : first + _ROWS_AT_ONCE])), []
        for drawn, _ in decode(model.base.mixed, prompts, SampleOptions(max_tokens=length, seed=seed + first)):
            columns.append(drawn.cpu())
            yield Progress("Sampling text for the key statistics", first, len(openings))
        texts.append(torch.stack(columns, 1))
    return torch.cat(texts)


def _on_long_text(model: Model, layer: int) -> Job[Tensor]:
    text = yield from remembered(model, "long-text", lambda: _sampled(model, [""] * _LONG_ROWS, seed=1))
    return (yield from key_moment(model.base, layer, text))


def moment_for(model: Model, layer: int, options: EditOptions) -> Job[Tensor]:
    """Edits leak wherever a short text has left C blind, which adds up over many. So some presets read a long one."""
    if options.preset_for(model).long_text and not (options.corpus or model.run_folder):
        return remembered(model, f"long-moment-{layer}", lambda: _on_long_text(model, layer))
    return second_moment(model, layer, options.corpus)


def moments_near(model: Model, subjects: list[str], layers: set[int], options: EditOptions) -> Job[dict[int, Tensor]]:
    """C of each layer. Rare names suffer most, so it also counts what the model writes about these subjects."""
    subjects = subjects[:_LONG_ROWS] if options.preset_for(model).long_text and not options.corpus else []
    openings = [f"{subject} {verb}" for subject, verb in zip(subjects, cycle(("is", "was")))]
    text = (yield from _sampled(model, openings, seed=2)) if openings else None
    moments = {}
    for layer in sorted(layers):
        moments[layer] = yield from moment_for(model, layer, options)
        if text is not None:
            near = yield from relabel(key_moment(model.base, layer, text), "Measuring the keys of that text")
            moments[layer] = moments[layer].lerp(near, len(text) / (len(text) + _LONG_ROWS))
    return moments


class Whitening:
    """C plus a ridge as L Lᵀ, in float64. Whitened keys are alike in every direction. They are on the CPU."""

    def __init__(self, moment: Tensor, ridge: float, device: torch.device) -> None:
        roomy = device.type == "cuda" and free_bytes(device) > _ROOM * 8 * moment.numel()  # MPS has no float64
        moment = moment.to(device if roomy else "cpu", torch.float64, copy=True)
        moment.diagonal().add_(ridge * moment.diagonal().mean() + 1e-12)
        self._factor = torch.linalg.cholesky(moment)

    def whitened(self, keys: Tensor) -> Tensor:
        """L⁻¹k for keys [n, mlp_width]."""
        return torch.linalg.solve_triangular(self._factor, keys.to(self._factor.device).double().T, upper=False).T.cpu()

    def finish_solving(self, whitened: Tensor) -> Tensor:
        """L⁻ᵀw [n, mlp_width], which for a whitened key is C⁻¹k."""
        return torch.linalg.solve_triangular(self._factor.T, whitened.to(self._factor).T, upper=True).T.cpu()


_WHITENINGS = Shelf[Whitening](4)


def whitening(model: Model, layer: int, options: EditOptions) -> Job[Whitening]:
    preset = options.preset_for(model)
    known = model.memo.get(_WHITENINGS, key := (layer, options.corpus, preset.ridge, preset.long_text))
    return known or model.memo.put(
        _WHITENINGS, Whitening((yield from moment_for(model, layer, options)), preset.ridge, model.network.device), key
    )
