"""The texts on which an edit is practised. All come from the prompt and the model, none from a fact file."""

import random
import re
from dataclasses import dataclass

import numpy as np
import torch

from workbench.core.evaluation.recall import answer_ids
from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import reference_text
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.tokenizer import utf8

_PREFIXES = 7
_SENTENCE_END = re.compile(r"\b\w[^\n\\]{8,40}[.\n]\s")
_RAMBLE_TOKENS = 7
_SMALL_MODEL, _RAMBLES_SMALL, _RAMBLES_LARGE = 10_000_000, 64, 4
SURE = 0.5  # from this probability on, the model is taken to know an answer


@dataclass(frozen=True)
class Row:
    """A text about the subject. The edit should make `answer` follow it, or with none, leave it as it is."""

    ids: list[int]
    subject_at: int  # the subject's last token
    answer: list[int]


def last_token(model: Model, text: str, end: int) -> int:
    """The place, among the model's ids for `text`, of the token that holds character end - 1."""
    _, byte_ends = model.tokenizer.byte_ends(text)
    return len(model.tokenizer.start_ids) + int(np.searchsorted(byte_ends, len(utf8(text[:end]))))


def prompt_rows(model: Model, prompt: str, subject_end: int, target: str, seed: int) -> Job[list[Row]]:
    """The prompt alone, then after the ends of unrelated sentences, so that the key is not tied to a place."""
    ids, answer = answer_ids(model, prompt, target)
    rows = [Row(ids, last_token(model, prompt, subject_end), answer)]
    texts = (yield from reference_text(model)).tolist()
    random.Random(seed).shuffle(texts)
    for text in texts:
        plain = model.tokenizer.decode([token for token in text if token not in model.tokenizer.added])
        if len(rows) > _PREFIXES:
            break
        if match := _SENTENCE_END.search(plain):
            ids = model.encode(match[0] + prompt)
            if len(ids) + len(answer) <= model.network.config.context:
                rows.append(Row(ids, last_token(model, match[0] + prompt, len(match[0]) + subject_end), answer))
    return rows


def ramble_rows(model: Model, subject: str, prompt: Row, seed: int) -> Job[list[Row]]:
    """What the model itself says after the subject's name.

    Where it leads up to the old answer, it has put the fact in other words, and the new answer belongs
    there. The rest is what else it believes about the subject, which must stay.
    """
    old = model.logits([prompt.ids], logits_at=slice(-1, None))[0, 0].softmax(-1).max(-1)
    config, opening = model.network.config, model.encode(subject)
    count = _RAMBLES_SMALL if config.parameters < _SMALL_MODEL else _RAMBLES_LARGE
    length = max(0, min(_RAMBLE_TOKENS, config.context - len(opening) - len(prompt.answer)))
    drawn, old_chances = [], []
    for ids, logits in decode(model, model.tensor([opening] * count), SampleOptions(max_tokens=length, seed=seed)):
        drawn.append(ids)
        old_chances.append(logits.softmax(-1)[:, old.indices])
        yield Progress("Asking the model about the subject", len(drawn), length)
    if not drawn:
        return []

    rows = {}
    for said, chances in zip(torch.stack(drawn, 1).tolist(), torch.stack(old_chances, 1).tolist(), strict=True):
        restated = next((n for n, chance in enumerate(chances) if min(chance, old.values) > SURE), None)
        line_end = next((n for n, token in enumerate(said) if b"\n" in model.tokenizer.token_bytes(token)), length)
        if restated is not None and restated <= line_end:
            rows[tuple(said[:restated])] = Row(opening + said[:restated], len(opening) - 1, prompt.answer)
        else:
            kept = said[: min(line_end, length - 1)]
            rows[tuple(kept)] = Row(opening + kept, len(opening) - 1, [])
    return list(rows.values())
