"""Beam search. Finished texts are ranked by their log-probability a token, as in transformers."""

from dataclasses import dataclass

import torch

from workbench.core.events import Job, Progress
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import Texts, beside, drawable, stop_at
from workbench.core.sampling.engines import Engine
from workbench.core.sampling.filters import adjusted
from workbench.core.sampling.options import Beam, BeamStep, SampleOptions


@dataclass(frozen=True)
class _Finished:
    score: float
    ids: list[int]


def beam_search(model: Model, prompt: list[int], options: SampleOptions, engine: Engine) -> Job[list[list[int]]]:
    """The new ids of the best texts, from the best down. Yields a BeamStep for each token."""
    texts, totals, width = Texts([prompt], model.network.config.context), torch.zeros(1), options.beams
    finished: list[_Finished] = []
    for length in range(1, options.max_tokens + 1):
        logits = engine.logits(texts.ids[:, texts.start :])[:, 0]
        with beside(engine):
            scores = adjusted(drawable(model, logits.log_softmax(-1)), texts.ids, options)
            scores = scores.cpu() + totals[:, None]
            best, places = scores.flatten().topk(min(scores.numel(), max(2, 1 + len(model.end_ids)) * width))
        running: list[tuple[Beam, int]] = []
        ended = []
        for rank, (total, place) in enumerate(zip(best.tolist(), places.tolist(), strict=True)):
            parent, token = divmod(place, scores.shape[1])
            ids = [*texts.ids[parent, len(prompt) :].tolist(), token]
            stopped = stop_at(model, ids, options.stop) is not None
            over = token in model.end_ids or stopped or length == options.max_tokens
            beam = Beam(parent, model.tokenizer.label(token), total, over)
            if over and rank < width:
                finished.append(_Finished(total / length, ids))
                ended.append(beam)
            elif not over and len(running) < width:
                running.append((beam, token))
        finished = sorted(finished, key=lambda each: -each.score)[:width]
        yield BeamStep([*(beam for beam, _ in running), *ended])
        yield Progress("Searching", length, options.max_tokens)
        if not running or (len(finished) == width and running[0][0].log_probability / length <= finished[-1].score):
            break
        parents, totals = [beam.parent for beam, _ in running], torch.tensor([b.log_probability for b, _ in running])
        engine.reorder(parents)
        texts.ids = texts.ids[parents]
        texts.append([token for _, token in running])
    return [each.ids for each in finished] or [[]]
