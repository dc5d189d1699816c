"""The next token's distribution under the filters, and two models side by side."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from workbench.core.events import Job, relabel
from workbench.core.model.abilities import Ability
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import drawable, likeliest
from workbench.core.sampling.filters import adjusted, filtered
from workbench.core.sampling.options import Contrast, Distribution, SampleOptions
from workbench.core.sampling.sampler import drawn_from, logits_along, sample
from workbench.core.text.prompts import Prompt

_SHOWN = 30
_NEXT_LOGITS = Shelf[Tensor](2)


def distribution(model: Model, prompt: Prompt, options: SampleOptions) -> Distribution:
    """The last text's logits are kept, so that turning a dial costs no pass."""
    ids = model.encode(prompt)
    model.network.require("Sampling", Ability.CAUSAL)
    window, key = [ids[-model.network.config.context :]], (model.changes, tuple(ids))
    logits = model.memo.once(_NEXT_LOGITS, lambda: model.logits(window, logits_at=slice(-1, None))[:, 0], key)
    own = logits[0].softmax(-1)
    weights = filtered(adjusted(drawable(model, logits), np.array([ids]), options), options)[0]
    candidates, kept = likeliest(model, own, _SHOWN), weights > 0
    chances = (weights / weights.sum())[[each.id for each in candidates]].tolist()
    return Distribution(
        candidates,
        chances,
        int(kept.sum()),
        float(own[: len(kept)][kept].sum()),
        drawn_from(model, logits[0], 0).entropy,
    )


def compare_samples(first: Model, second: Model, prompt: Prompt, options: SampleOptions) -> Job[list[Contrast]]:
    """A sample from each with one seed, and at each of its tokens, how far the other model disagrees."""
    options, contrasts = replace(options, samples=1), []
    alike = first.tokenizer.fingerprint == second.tokenizer.fingerprint
    for model, other in ((first, second), (second, first)):
        drawn = yield from relabel(sample(model, prompt, options, details=False), f"Sampling from {model.title}")
        options = replace(options, seed=drawn.seed)
        contrast = Contrast(drawn, list(map(model.tokenizer.label, drawn.ids)), [], [])
        if alike:
            own = drawable(model, (yield from logits_along(model, model.encode(prompt), drawn.ids))).softmax(-1).cpu()
            theirs = (
                drawable(other, (yield from logits_along(other, model.encode(prompt), drawn.ids))).softmax(-1).cpu()
            )
            distances, tops = ((own - theirs).abs().sum(-1) / 2).tolist(), theirs.argmax(-1).tolist()
            contrast = replace(contrast, disagreement=distances, other_says=list(map(model.tokenizer.label, tops)))
        contrasts.append(contrast)
    return contrasts
