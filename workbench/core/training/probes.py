"""What is recorded at a checkpoint beside the loss: samples, pinned answers and the induction score."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.recall import check_answers
from workbench.core.events import Job, Notice, relabel
from workbench.core.inspection.head_scores import head_scores
from workbench.core.model.model import Model
from workbench.core.sampling.options import SampleOptions
from workbench.core.sampling.sampler import sample
from workbench.core.text.token_store import Stored
from workbench.core.training.recipe import Controls, Metrics

_SAMPLING = SampleOptions(max_tokens=32, temperature=0.8, seed=0, engine="torch")
_COPY_BYTES, _SEARCHED_TOKENS = 24, 2_000_000


def mark_copies(model: Model, ids: list[int], corpus: Stored) -> list[tuple[str, bool]]:
    """The text in stretches, each with whether it is part of a passage of 24 bytes or more from the corpus."""
    haystack, copied = corpus[:_SEARCHED_TOKENS].tobytes(), np.zeros(len(ids), bool)
    ends = np.cumsum([0, *(len(model.tokenizer.token_bytes(token)) for token in ids)])
    for start, stop in enumerate(np.searchsorted(ends, ends + _COPY_BYTES)):
        if stop <= len(ids) and np.array(ids[start:stop], corpus.dtype).tobytes() in haystack:
            copied[start:stop] = True
    stretches = groupby(zip(ids, copied.tolist(), strict=True), key=lambda pair: pair[1])
    return [(model.tokenizer.decode([token for token, _ in pairs]), flag) for flag, pairs in stretches]


def probe(model: Model, metrics: Metrics, controls: Controls, corpus: Stored) -> Job[Metrics]:
    """A probe that the model cannot take is reported, and never stops the run."""
    try:
        if model.network.config.context > 4 and model.tokenizer.vocab_size > 1:
            scores = yield from relabel(head_scores(model), None)
            metrics = replace(metrics, induction=float(scores["induction"].max()))
        samples = {}
        for prompt in controls.prompts:
            ids = (yield from relabel(sample(model, prompt, _SAMPLING, details=False), None)).ids
            samples[prompt] = mark_copies(model, ids, corpus)
        metrics, pins = replace(metrics, samples=samples or None), controls.pins
        answers = yield from relabel(check_answers(model, pins), None)
        chances = {" → ".join(pin): answer.probability for pin, answer in zip(pins, answers, strict=True)}
        return replace(metrics, answers=chances or None)
    except WorkbenchError as error:
        yield Notice(f"A prompt or pinned answer was left out: {error}")
        return metrics
