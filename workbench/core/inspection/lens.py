"""The logit lens, and the loss on each token of the prompt."""

import numpy as np
import torch

from workbench.core.evaluation.loss import token_losses
from workbench.core.events import Job, Progress
from workbench.core.inspection.reading import read, read_on
from workbench.core.inspection.readout import as_target, target
from workbench.core.inspection.views import Lens, Surprise
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.text.prompts import Prompt

_BATCH_CELLS = 64
_BULK_CELLS = 256  # faster for each cell, but too long a turn for the window, which asks for a page


def lens(model: Model, prompt: Prompt, token: int = -1, answer: str = "", columns: int | None = None) -> Job[Lens]:
    """What each layer would predict if it were the last: its own residual goes through the final norm and head.

    With `columns`, only the page of that many positions which holds `token` is computed.
    """
    reading, real = (yield from read(model, prompt)), model.tokenizer.vocab_size
    token, count = reading.place(token), len(reading.ids)
    end = count - (count - 1 - token) // columns * columns if columns else count  # pages count from the end
    first = max(0, end - columns) if columns else 0
    residuals = torch.stack([reading.at(layer, "resid_post")[first:end] for layer in reading.layers])
    tops = []
    for done, cells in enumerate(batches := residuals.flatten(0, 1).split(_BATCH_CELLS if columns else _BULK_CELLS)):
        yield Progress("Looking through the lens", done, len(batches))
        tops.append(model.network.unembed(cells).softmax(-1)[:, :real].max(-1))
    probability, ids = (torch.cat(parts).view(len(residuals), -1).cpu() for parts in zip(*tops, strict=True))

    aim = (
        target(model, answer, after=reading.ids[: token + 1])
        if answer.strip()
        else as_target(model, int(ids[-1, token - first]))
    )
    (wanted,), (longer, place) = aim.tokens, (yield from read_on(model, reading, token, aim.prefix))
    states = torch.stack([longer.at(layer, "resid_post")[place] for layer in longer.layers])
    through_layers = model.network.unembed(states).softmax(-1)
    return Lens(
        first=first,
        labels=reading.labels[first:end],
        top=[list(map(model.tokenizer.label, row)) for row in ids.tolist()],
        top_probability=probability.numpy(),
        answer=aim.labels[0],
        answer_probability=through_layers[:, wanted].cpu().numpy().copy(),
        answer_rank=((through_layers > through_layers[:, wanted, None]).sum(-1) + 1).tolist(),
    )


def token_surprise(model: Model, prompt: Prompt, token: int = -1) -> Job[Surprise]:
    """Each token's loss given those before it. Yields a Surprise as it fills in, starting around `token`."""
    model.network.require("A token's loss", Ability.CAUSAL)
    reading = yield from read(model, prompt)
    final, ids = reading.at(reading.layers[-1], "resid_post"), model.tensor(reading.ids)
    losses, middle = np.full(len(ids), np.nan, np.float32), reading.place(token) - _BATCH_CELLS // 2
    for start in sorted(range(1, len(ids), _BATCH_CELLS), key=lambda start: abs(start - middle)):
        targets = ids[start : start + _BATCH_CELLS]
        logits = model.network.unembed(final[start - 1 : start - 1 + len(targets)])
        losses[start : start + len(targets)] = token_losses(logits, targets).cpu().numpy()
        yield Surprise(reading.labels, losses.copy())
    return Surprise(reading.labels, losses)
