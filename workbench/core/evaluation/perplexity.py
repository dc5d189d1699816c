"""Perplexity and bits per byte of a text, in a sliding window, or of a task's answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.likelihood import Pair, likelihoods
from workbench.core.evaluation.loss import token_losses
from workbench.core.evaluation.options import TextOptions
from workbench.core.evaluation.problems import is_problem_set, named_set, problem_ids
from workbench.core.evaluation.results import Passage, TextResult
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.text.corpus import Corpus, usable_survey
from workbench.core.text.task_sets import read_problems
from workbench.core.text.token_store import encode_long

MAX_CHARACTERS = 2**25
_LONGEST_WINDOW, _BATCH_TOKENS, _HEAD_ROWS = 1024, 1024, 256
_PASSAGE_TOKENS, _PASSAGES, _CHARACTERS_A_TOKEN = 16, 20, 20


@dataclass(frozen=True)
class _Window:
    start: int
    scored_from: int
    stop: int


def _windows(count: int, size: int, stride: int) -> Iterator[_Window]:
    """Every token but the first is predicted once, from as much text as a full window allows."""
    scored_from = 1
    while scored_from < count:
        stop = min(count, size + 1 if scored_from == 1 else scored_from + stride)
        yield _Window(max(0, stop - size - 1), scored_from, stop)
        scored_from = stop


def corpus_text(corpus: Corpus | str | Path, enough: int | None = None, records: int | None = None) -> Job[str]:
    """Its documents with an empty line between them: all, or the first `records`, or about `enough` characters."""
    parts, size = list[str](), 0
    for number, (_, _, document) in enumerate((yield from usable_survey(Corpus.of(corpus))).kept()):
        if number == records:
            break
        parts += ["\n\n"] * bool(number)
        for block in document:
            parts.append(block)
            if enough and (size + len(block)) >= enough:
                return "".join(parts)[:enough]
            if (size := size + len(block)) > MAX_CHARACTERS:
                raise WorkbenchError(f"The text has more than {MAX_CHARACTERS:,} characters. Limit the tokens.")
    return "".join(parts)


def _answers_score(model: Model, path: Path, options: TextOptions) -> Job[TextResult]:
    """Each problem is read by itself, and only its answer is scored. An answer's end counts as one byte."""
    if options.window or options.stride:
        raise WorkbenchError("Each problem is read whole and by itself, so it takes no window or stride.")
    context, tokens, pairs = model.network.config.context, 0, list[Pair]()
    for problem in (problems := read_problems(path, options.limit)):
        yield Progress("Reading the problems", len(pairs), len(problems))
        prompt, answer = problem_ids(problem, model.tokenizer, model.end_ids)
        if len(prompt) + len(answer) - 1 > context:
            raise WorkbenchError(f"“{problem.prompt[:40]}” and its answer do not fit the context of {model.name}.")
        pairs.append((prompt, answer))
        tokens += len(answer)
        if options.tokens and tokens >= options.tokens:
            break
    if not pairs:
        raise WorkbenchError(f"{path} holds no problems.")
    scored = yield from relabel(likelihoods(model, pairs), f"Reading with {model.name}")
    size = sum(int(model.tokenizer.byte_lengths[answer[:-1]].sum()) + 1 for _, answer in pairs)
    starts = np.cumsum([0, *(len(answer) for _, answer in pairs)])
    worst = [
        Passage(-scored[n].per_token, int(starts[n]), model.tokenizer.space.join(problems[n]))
        for n in np.argsort([each.per_token for each in scored])[:_PASSAGES]
    ]
    nats = -sum(each.log_probability for each in scored)
    return TextResult(model.title, tokens, size, nats, context, context, worst, len(pairs))


def text_score(model: Model, corpus: Corpus | str | Path, options: TextOptions) -> Job[TextResult]:
    """Yields the TextResult as it grows. `corpus` may be a set of a run's problems, such as held-out."""
    model.network.require("Perplexity", Ability.CAUSAL)
    if not isinstance(corpus, Corpus) and is_problem_set(path := named_set(corpus, model.run_folder)):
        return (yield from _answers_score(model, Path(path), options))
    text = yield from corpus_text(corpus, options.tokens and _CHARACTERS_A_TOKEN * options.tokens, options.limit)
    ids = np.append(model.tokenizer.start_ids, encode_long(model.tokenizer, text)[: options.tokens]).astype(np.int64)
    if len(ids) < 2:
        raise WorkbenchError("The text has fewer than two tokens, so there is nothing to predict.")
    context = model.network.config.context
    size = options.window or min(context, _LONGEST_WINDOW)
    stride = options.stride or max(1, size // 2)
    if not stride <= size <= context:
        raise WorkbenchError(
            f"The stride ({stride}) cannot exceed the window ({size}), nor that the context ({context})."
        )
    network, losses = model.packed.network, np.zeros(len(ids))
    sizes = np.cumsum(model.tokenizer.byte_lengths[ids[1:]])
    windows, rows = list(_windows(len(ids), size, stride)), max(1, _BATCH_TOKENS // size)
    result = TextResult(model.title, 0, 0, 0.0, size, stride, [])
    for first in range(0, len(windows), rows):
        batch = windows[first : first + rows]
        yield Progress(f"Reading with {model.name}", batch[0].scored_from, len(ids))
        tokens, most = (
            model.tensor(np.stack([ids[w.start : w.stop] for w in batch])),
            max(w.stop - w.scored_from for w in batch),
        )
        final = network.run(network.embed(tokens[:, :-1], model.call()), model.call(), only=slice(-most, None))
        parts = zip(final.flatten(0, 1).split(_HEAD_ROWS), tokens[:, -most:].flatten().split(_HEAD_ROWS), strict=True)
        found = (
            torch.cat([token_losses(network.unembed(x), wanted) for x, wanted in parts]).view(-1, most).cpu().numpy()
        )
        for w, row in zip(batch, found, strict=True):
            losses[w.scored_from : w.stop] = row[w.scored_from - w.stop :]
        done, nats = batch[-1].stop - 1, result.nats + float(losses[batch[0].scored_from : batch[-1].stop].sum())
        yield (result := TextResult(model.title, done, max(1, int(sizes[done - 1])), nats, size, stride, []))
    length = min(_PASSAGE_TOKENS, len(ids) - 1)
    means = losses[1 : 1 + (len(ids) - 1) // length * length].reshape(-1, length).mean(1)
    for place in np.argsort(-means)[:_PASSAGES].tolist():
        start = 1 + place * length
        result.passages.append(
            Passage(float(means[place]), start, model.tokenizer.decode(ids[start : start + length].tolist()))
        )
    return result
