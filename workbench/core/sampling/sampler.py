"""Sampling as users ask for it: on the best engine, with stop strings, batches, beams and a vote."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

import torch
from torch import Tensor

from workbench.core.events import Fallback, Job, Progress
from workbench.core.model.model import Model
from workbench.core.sampling.beams import beam_search
from workbench.core.sampling.decoding import beside, capacity_for, decode, likeliest, stop_at
from workbench.core.sampling.engine_choice import EngineChoice
from workbench.core.sampling.options import Candidate, Drawn, EngineInUse, Sample, SampleOptions, tally
from workbench.core.settings import MAX_SEED
from workbench.core.text.prompts import Prompt
from workbench.core.text.tokenizer import readable

_LOOK_EVERY = 16  # tokens between two looks for a better engine
_MOST_BYTES = 4  # of one character, each of which may be a token


def drawn_from(model: Model, logits: Tensor, token: int, row: int = 0) -> Drawn:
    logs = logits.log_softmax(-1)
    probabilities = logs.exp()
    chosen = Candidate(token, model.tokenizer.label(token), float(probabilities[token]))
    return Drawn(chosen, likeliest(model, probabilities), -float(probabilities @ logs) * 1.442695, row)


def sample(model: Model, prompt: Prompt, options: SampleOptions, details: bool = True) -> Job[Sample]:
    """Continue a text or ids. Yields EngineInUse, and with `details` a Drawn for each token of each sample."""
    options = replace(options, seed=secrets.randbelow(MAX_SEED) if options.seed is None else options.seed)
    start, searching = model.encode(prompt), options.beams > 1
    choice = EngineChoice(model, options, capacity_for(model, [start], options))
    yield from choice.improve(may_load=searching)
    yield EngineInUse(choice.label)
    if searching:
        began = perf_counter()
        rows = yield from beam_search(model, start, options, choice.engines.main)
        count, seconds = len(rows[0]), perf_counter() - began
        for row, ids in enumerate(rows if details else ()):
            yield from _replay(model, start, ids, row)
    else:
        rows, seconds = yield from _draw_rows(model, start, options, choice, details)
        count = sum(map(len, rows))
    choice.engines.main.release()
    texts = [_text(model, ids, options.stop) for ids in rows]
    return Sample(
        text=texts[0],
        ids=rows[0],
        tokens_per_second=count / seconds,
        seed=options.seed or 0,
        window_slid=len(start) + max(map(len, rows)) - 1 > model.network.config.context,
        ended=any(token in model.end_ids for token in rows[0][-1:]),
        engine=choice.label,
        texts=texts,
        votes=tally(texts, options.vote) if options.samples > 1 else [],
    )


def _draw_rows(
    model: Model, start: list[int], options: SampleOptions, choice: EngineChoice, details: bool
) -> Job[tuple[list[list[int]], float]]:
    rows: list[list[int]] = [[] for _ in range(options.samples)]
    going, began = list(range(len(rows))), perf_counter()
    tail = 1 + _MOST_BYTES * max(map(len, options.stop), default=0)
    for step, (drawn, logits) in enumerate(decode(model, [start] * len(rows), options, choice.engines)):
        tokens = drawn.tolist()
        with beside(choice.engines.main):
            events = [drawn_from(model, logits[row], tokens[row], row) for row in going if details]
        for row in list(going):
            rows[row].append(tokens[row])
            if tokens[row] in model.end_ids or stop_at(model, rows[row][-tail:], options.stop) is not None:
                going.remove(row)
        yield from events
        if told := choice.engines.main.fallback:
            choice.engines.main.fallback = None
            yield from (Fallback(told), EngineInUse(choice.label))
        yield Progress("Sampling", step + 1, options.max_tokens)
        if not going:
            break
        if step % _LOOK_EVERY == 0 and step + 1 < options.max_tokens:
            paused = perf_counter()
            if (yield from choice.improve(may_load=True)):
                yield EngineInUse(choice.label)
            began += perf_counter() - paused
    return rows, perf_counter() - began


def _text(model: Model, ids: list[int], stops: Sequence[str]) -> str:
    ids = ids[:-1] if ids and ids[-1] in model.end_ids else ids
    if (end := stop_at(model, ids, stops)) is None:
        return model.tokenizer.decode(ids)
    return readable(b"".join(map(model.tokenizer.token_bytes, ids))[:end])


def logits_along(model: Model, start: list[int], ids: list[int]) -> Job[Tensor]:
    """[len(ids), V]: the logits before each id. Long texts are read in windows that overlap by half."""
    context, whole, parts = model.network.config.context, start + ids, []
    for first in range(len(start), len(whole), stride := max(1, context // 2)):
        yield Progress("Scoring the text", first - len(start), len(ids))
        end = min(first + stride, len(whole))
        parts.append(model.packed.logits([whole[: end - 1][-context:]], logits_at=slice(first - end, None))[0])
    return torch.cat(parts) if parts else torch.zeros(0, model.network.config.vocab_size)


def _replay(model: Model, start: list[int], ids: list[int], row: int) -> Job[None]:
    for token, logits in zip(ids, (yield from logits_along(model, start, ids)), strict=True):
        yield drawn_from(model, logits, token, row)
