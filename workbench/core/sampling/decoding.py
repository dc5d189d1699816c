"""The one decoding loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.model.model import Model
from workbench.core.sampling.engines import Engine, TorchEngine
from workbench.core.sampling.filters import adjusted, draw, filtered, noise_source
from workbench.core.sampling.options import Candidate, SampleOptions
from workbench.core.text.tokenizer import utf8

_KEPT_ON_SLIDE = 0.75  # of the context; sliding by one token would cost a full pass for every token
_ALTERNATIVES = 10
_GUESSES = 5  # checking six rows costs little more than checking one


@dataclass
class Engines:
    """Either may be replaced between two steps."""

    main: Engine
    draft: Engine | None = None  # guesses several tokens, which `main` then checks in one pass


class Texts:
    """A batch of growing texts, and the window of them that the model sees."""

    def __init__(self, prompts: Sequence[list[int]], context: int) -> None:
        width = max(map(len, prompts))
        self.ids = np.array([[-1] * (width - len(prompt)) + prompt for prompt in prompts], dtype=np.int64)
        self._context, self.start = context, max(0, width - context)

    def append(self, drawn: Sequence[int]) -> None:
        self.ids = np.column_stack([self.ids, drawn])
        if self.room < 0:
            self.start = self.ids.shape[1] - max(1, int(self._context * _KEPT_ON_SLIDE))

    @property
    def room(self) -> int:
        return self._context - (self.ids.shape[1] - self.start)


def stop_at(model: Model, ids: Sequence[int], stops: Sequence[str]) -> int | None:
    """The byte at which the first stop string begins. In text, part of a character would read as an escape."""
    data = b"".join(map(model.tokenizer.token_bytes, ids)) if stops else b""
    return min((at for each in stops if (at := data.find(utf8(each))) >= 0), default=None)


def capacity_for(model: Model, prompts: Sequence[list[int]], options: SampleOptions) -> int:
    return min(model.network.config.context, max(map(len, prompts)) + options.max_tokens)


@contextmanager
def beside(engine: Engine) -> Iterator[None]:
    """torch's idle threads spin, and would take the cores from another runtime's. Must not span a yield."""
    threads = torch.get_num_threads()
    if not engine.uses_torch_threads:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if not engine.uses_torch_threads:
            torch.set_num_threads(threads)


def drawable(model: Model, logits: Tensor) -> Tensor:
    """Without the ids that only pad the vocabulary."""
    _require_numbers(logits)
    return logits[..., : model.tokenizer.vocab_size]


def _require_numbers(logits: Tensor) -> None:
    if logits[..., 0].isnan().any():
        raise WorkbenchError("The model's output is not a number. Its weights are broken, or need fp32.")


def decode(
    model: Model, prompts: Sequence[list[int]], options: SampleOptions, engines: Engines | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """For B prompts, each step's drawn ids [B] and the logits [B, V] that they were drawn from.

    A draft changes only the speed: every token is drawn from the main engine's logits, with its step's noise.
    """
    engines = engines or Engines(TorchEngine(model, capacity_for(model, prompts, options)))
    texts, step = Texts(prompts, model.network.config.context), 0
    noise = noise_source(options.seed or 0, len(prompts), model.tokenizer.vocab_size)

    def choose(logits: Tensor, history: np.ndarray, at: int) -> Tensor:
        with beside(engines.main):
            scores = adjusted(logits[:, : model.tokenizer.vocab_size], history, options)
            drawn = draw(filtered(scores, options), noise(at))
        _require_numbers(logits)  # last, as it waits for a GPU, which until here works while the draw is queued
        return drawn

    while step < options.max_tokens:
        guessed, draft = texts.ids, engines.draft
        guesses = min(_GUESSES, texts.room, options.max_tokens - step - 1) if draft and step else 0
        for ahead in range(guesses):
            assert draft
            guess = choose(draft.logits(guessed[:, texts.start :])[:, 0], guessed, step + ahead)
            guessed = np.column_stack([guessed, guess.tolist()])
        for logits in engines.main.logits(guessed[:, texts.start :], guesses + 1).unbind(1):
            drawn = choose(logits, texts.ids, step)
            yield drawn, logits
            texts.append(drawn.tolist())
            step += 1
            if not np.array_equal(texts.ids[:, -1:], guessed[:, texts.ids.shape[1] - 1 :][:, :1]):
                break


def continuations(model: Model, prompts: Sequence[str], options: SampleOptions) -> Job[list[str]]:
    """A text for each prompt, drawn in one batch, up to any end token."""
    return texts_after(model.packed, list(map(model.encode, prompts)), options)


def texts_after(
    model: Model, prompts: Sequence[list[int]], options: SampleOptions, is_complete: Callable[[str], bool] | None = None
) -> Job[list[str]]:
    rows: list[list[int]] = [[] for _ in prompts]
    going = set(range(len(rows)))
    for step, (drawn, _) in enumerate(decode(model, prompts, options), 1):
        tokens = drawn.tolist()
        going = {row for row in going if tokens[row] not in model.end_ids}
        for row in going:
            rows[row].append(tokens[row])
        if is_complete:
            going = {row for row in going if not is_complete(model.tokenizer.decode(rows[row]))}
        if not going:
            break
        yield Progress("Sampling", step, options.max_tokens)
    return list(map(model.tokenizer.decode, rows))


def likeliest(model: Model, probabilities: Tensor, count: int = _ALTERNATIVES) -> tuple[Candidate, ...]:
    real = probabilities[: model.tokenizer.vocab_size]
    values, ids = real.topk(min(count, len(real)))
    pairs = zip(ids.tolist(), values.tolist(), strict=True)
    return tuple(Candidate(token, model.tokenizer.label(token), value) for token, value in pairs)
