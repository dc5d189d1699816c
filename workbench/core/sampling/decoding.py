"""The one decoding loop, and sampling built on it."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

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


def decode(model: Model, prompts: Sequence[list[int]], options: SampleOptions) -> Iterator[tuple[Tensor, Tensor]]:
    """For B prompts, each step's drawn ids [B] and the logits [B, V] that they were drawn from."""
    generator = torch.Generator().manual_seed(options.seed or 0)
    context = model.network.config.context
    width = min(context, max(map(len, prompts)))
    window = unread = model.tensor([([-1] * width + prompt)[-width:] for prompt in prompts])  # -1 pads
    cache = KVCache(min(context, window.shape[1] + options.max_tokens))
    for _ in range(options.max_tokens):
        if window.shape[1] > context:
            window = unread = window[:, -max(1, int(context * _KEPT_ON_SLIDE)) :]
            cache.cut(0)
        real = window >= 0
        positions = (real.cumsum(1)[:, -unread.shape[1] :] - 1).clamp(min=0)
        layout = {} if real.all() else {"mask": real[:, None], "positions": positions}
        logits = model.logits(unread.clamp(min=0), model.call(cache=cache, **layout), slice(-1, None))[:, 0]
        if logits[:, 0].isnan().any():
            raise WorkbenchError("The model's output is not a number. Its weights are broken, or need fp32.")
        drawn = draw(filtered(logits[:, : model.tokenizer.vocab_size], options), generator)  # skip padding ids
        yield drawn, logits
        unread = drawn[:, None]
        window = torch.cat([window, unread], dim=1)


def continuations(model: Model, prompts: Sequence[str], options: SampleOptions) -> Job[list[str]]:
    """A text for each prompt, drawn in one batch, up to any end token."""
    columns = []
    for drawn, _ in decode(model.packed, list(map(model.encode, prompts)), options):
        columns.append(drawn.tolist())
        yield Progress("Sampling", len(columns), options.max_tokens)
    rows = zip(*columns, strict=True) if columns else [()] * len(prompts)
    return [model.tokenizer.decode(list(takewhile(lambda token: token not in model.end_ids, row))) for row in rows]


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
    for drawn, logits in decode(model, [prompt_ids], replace(options, seed=seed)):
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
