"""The one decoding loop, and sampling built on it."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.model.cache import KVCache
from workbench.core.model.model import Model
from workbench.core.sampling.filters import draw, filtered
from workbench.core.sampling.options import Candidate, Drawn, Sample, SampleOptions
from workbench.core.settings import MAX_SEED

_KEPT_ON_SLIDE = 0.75  # of the context; sliding by one token would cost a full pass for every token
_ALTERNATIVES = 10


def decode(model: Model, prompts: Tensor, options: SampleOptions) -> Iterator[tuple[Tensor, Tensor]]:
    """For prompts [B, T], each step's drawn ids [B] and the logits [B, V] that they were drawn from."""
    generator = torch.Generator().manual_seed(options.seed or 0)
    context = model.network.config.context
    window = unread = prompts[:, -context:]
    cache = KVCache(min(context, window.shape[1] + options.max_tokens))
    for _ in range(options.max_tokens):
        if window.shape[1] > context:
            window = unread = window[:, -max(1, int(context * _KEPT_ON_SLIDE)) :]
            cache.cut(0)
        logits = model.logits(unread, model.call(cache=cache), slice(-1, None))[:, 0]
        if logits[:, 0].isnan().any():
            raise WorkbenchError("The model's output is not a number. Its weights are broken, or need fp32.")
        drawn = draw(filtered(logits[:, : model.tokenizer.vocab_size], options), generator)  # skip padding ids
        yield drawn, logits
        unread = drawn[:, None]
        window = torch.cat([window, unread], dim=1)


def likeliest(model: Model, probabilities: Tensor, count: int = _ALTERNATIVES) -> tuple[Candidate, ...]:
    real = probabilities[: model.tokenizer.vocab_size]
    values, ids = real.topk(min(count, len(real)))
    pairs = zip(ids.tolist(), values.tolist(), strict=True)
    return tuple(Candidate(token, model.tokenizer.label(token), value) for token, value in pairs)


def sample(model: Model, prompt: str, options: SampleOptions) -> Job[Sample]:
    """Continue a prompt, yielding a Drawn for each token."""
    seed = secrets.randbelow(MAX_SEED) if options.seed is None else options.seed
    prompt_ids, ids = model.encode(prompt), []
    ended, started = False, time.perf_counter()
    for drawn, logits in decode(model, model.tensor([prompt_ids]), replace(options, seed=seed)):
        token, probabilities = int(drawn), logits[0].softmax(-1)
        ids.append(token)
        chosen = Candidate(token, model.tokenizer.label(token), float(probabilities[token]))
        yield Drawn(chosen, likeliest(model, probabilities))
        yield Progress("Sampling", len(ids), options.max_tokens)
        if ended := token in model.end_ids:
            break
    return Sample(
        text=model.tokenizer.decode(ids[:-1] if ended else ids),
        ids=ids,
        tokens_per_second=len(ids) / (time.perf_counter() - started),
        seed=seed,
        window_slid=len(prompt_ids) + len(ids) - 1 > model.network.config.context,
        ended=ended,
    )
