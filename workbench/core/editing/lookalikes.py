"""Subjects that an edit could mistake for its own. All are found in the model, and none comes from a list."""

import random
import re

import torch
from torch import Tensor

from workbench.core.editing.similar_words import same_word, similar_words, words_of
from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import remembered
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import texts_after
from workbench.core.sampling.options import SampleOptions

_NEAREST, _UNRELATED = 20, 16  # words that are tried in place of each of the subject's
_SWAPPED_WORDS = 4  # from the end: earlier ones hardly reach the last token's key
_FOLLOWERS, _ROWS_AT_ONCE = 12, 128
_LISTINGS, _LISTING_TOKENS = 16, 7
_NAME = re.compile(r" (?:[Tt]he )?([A-Z][\w-]*(?: (?:of )?[A-Z][\w-]*)*)(?=[,.;]| (?!of\b)[a-z(])")


def swapped_subjects(model: Model, subject: str, nearest: int = _NEAREST) -> list[str]:
    """The subject with one word swapped for a similar one: from Barack Obama, Michelle Obama and Barack Clinton."""
    words = subject.split()
    return [
        " ".join([*words[:place], other, *words[place + 1 :]])
        for place in range(len(words))[-_SWAPPED_WORDS:]
        for other in similar_words(model, words[place], nearest)
    ]


def spared_subjects(model: Model, subject: str, seed: int) -> list[str]:
    """Those that an edit steers clear of. The key is read at the last word, so any name that ends alike is at risk."""
    *first, last = subject.split()
    names = [each for each in words_of(model).texts if each.istitle() and each not in first] if first else []
    unrelated = random.Random(seed).sample(names, min(_UNRELATED, len(names)))
    return [*swapped_subjects(model, subject), *(f"{name} {last}" for name in unrelated)]


def other_subjects(model: Model, subject: str) -> Job[list[str]]:
    """Those that a report tries. Most are found in other ways than the spared ones, so they test the edit."""
    if not words_of(model).ids:  # a model of characters
        return []
    found = [*(yield from _listed_beside(model, subject)), *(yield from _ending_alike(model, subject))]
    found += swapped_subjects(model, subject, 2 * _NEAREST)
    return [each for each in dict.fromkeys(found) if not _is_part_of(each, subject)]


def _is_part_of(other: str, subject: str) -> bool:
    """Obama is another name for Barack Obama."""
    return all(any(same_word(word, own) for own in subject.split()) for word in other.split())


def _listed_beside(model: Model, subject: str) -> Job[list[str]]:
    """Subjects of the same kind: those with which the model goes on with a list."""
    openings = [model.encode(text) for text in (f"such as {subject},", f"Both {subject} and")] * _LISTINGS
    texts = yield from texts_after(model.mixed, openings, SampleOptions(max_tokens=_LISTING_TOKENS, top_k=40, seed=0))
    return [match[1] for text in texts if (match := _NAME.match(text))]


def _ending_alike(model: Model, subject: str) -> Job[list[str]]:
    """Names that the model knows with the same last word: from Eiffel Tower, Sears Tower."""
    *first, last = subject.split()
    if not first:
        return []
    names = {token: text for token, text in zip(*words_of(model)[:2], strict=True) if text[0].isupper()}
    followers = yield from remembered(model, "name-followers", lambda: _followers(model.base, list(names)))
    leads_to_it = (followers == model.tokenizer.encode(f" {last}")[0]).any(1).tolist()
    return [f"{name} {last}" for name, leads in zip(names.values(), leads_to_it, strict=True) if leads]


def _followers(model: Model, tokens: list[int]) -> Job[Tensor]:
    """[tokens, _FOLLOWERS]: the likeliest tokens after each. A text's first token is read oddly, so a comma leads."""
    lead, found = model.encode(",")[-1:], [torch.empty(0, _FOLLOWERS, dtype=torch.long)]
    for first in range(0, len(tokens), _ROWS_AT_ONCE):
        yield Progress("Finding the names that the model knows (once per model)", first, len(tokens))
        rows = [[*lead, token] for token in tokens[first : first + _ROWS_AT_ONCE]]
        found.append(model.mixed.logits(rows, logits_at=slice(-1, None))[:, 0].topk(_FOLLOWERS).indices.cpu())
    return torch.cat(found)
