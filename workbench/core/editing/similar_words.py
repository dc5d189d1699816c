"""Words that lie close together in a model's token table."""

import re
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import normalize

from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model

_WORD_TOKEN = re.compile(rb" [A-Za-z0-9]+")


class Words(NamedTuple):
    """The tokens that are a space and a word."""

    ids: list[int]
    texts: list[str]
    centre: Tensor  # [width]: what all their embeddings share says nothing about meaning
    directions: Tensor  # [words, width]: from the centre, of length 1


_WORDS = Shelf[Words]()


def words_of(model: Model) -> Words:
    def find() -> Words:
        spelled = map(model.tokenizer.token_bytes, range(model.tokenizer.vocab_size))
        found = {token: data[1:].decode() for token, data in enumerate(spelled) if _WORD_TOKEN.fullmatch(data)}
        embeddings = model.network.token_table[list(found)].float()
        return Words(list(found), list(found.values()), centre := embeddings.mean(0), normalize(embeddings - centre))

    return model.memo.once(_WORDS, find)


def nearest_words(model: Model, tokens: list[int], count: int) -> dict[int, str]:
    """By cosine to the tokens' mean embedding, nearest first."""
    words = words_of(model)
    cosines = words.directions @ (model.network.token_table[tokens].float().mean(0) - words.centre)
    return {words.ids[n]: words.texts[n] for n in cosines.topk(min(count, len(cosines))).indices.tolist()}


def similar_words(model: Model, word: str, count: int) -> list[str]:
    """Without the word's own forms. A name is like names only."""
    nearest = nearest_words(model, model.tokenizer.encode(f" {word}"), 8 * count).values()
    return [each for each in nearest if each[0].islower() == word[0].islower() and not same_word(each, word)][:count]


def same_word(one: str, other: str) -> bool:
    """Such as Obama and OBAMA, or Tower and Towers. World War I is not World War II."""
    short, long = sorted((one.casefold(), other.casefold()), key=len)
    return short == long or (len(short) > 3 and long.startswith(short))
