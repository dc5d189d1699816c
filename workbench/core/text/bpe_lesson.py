"""BPE's learning rule (Sennrich et al. 2016) on a few words, with every step kept for display."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from workbench.core.errors import WorkbenchError

END_OF_WORD = "_"
CLASSIC = "low ×5\nlower ×2\nnewest ×6\nwidest ×3"
MAX_CHARACTERS, MAX_MERGES = 5000, 200

Pair = tuple[str, str]
Word = tuple[str, ...]


@dataclass(frozen=True)
class Stage:
    """The state after some merges."""

    words: dict[Word, int]
    pairs: list[tuple[Pair, int]]  # commonest first, ties to the first seen; the first is merged next
    merges: tuple[Pair, ...]
    vocabulary: tuple[str, ...]

    def spell(self, word: str) -> Word:
        symbols = (*word, END_OF_WORD)
        for pair in self.merges:
            symbols = _merged(symbols, pair)
        return symbols


def _merged(symbols: Word, pair: Pair) -> Word:
    result: list[str] = []
    for symbol in symbols:
        if result and (result[-1], symbol) == pair:
            result[-1] += symbol
        else:
            result.append(symbol)
    return tuple(result)


def learn(corpus: str) -> list[Stage]:
    """Every stage, from single characters until no pair repeats. `word ×5` or `word *5` counts five times."""
    if len(corpus) > MAX_CHARACTERS:
        raise WorkbenchError(f"The lesson takes at most {MAX_CHARACTERS:,} characters. Train a real tokenizer on more.")
    words: Counter[Word] = Counter()
    for word, times in re.findall(r"(\S+?)(?:\s*[×*](\d{1,9}))?(?!\S)(?!\s*[×*]\d{1,9}(?!\S))", corpus):
        words[(*word, END_OF_WORD)] += int(times or 1)
    vocabulary = tuple(sorted({symbol for word in words for symbol in word}))
    merges: tuple[Pair, ...] = ()
    stages = []
    while True:
        pairs: Counter[Pair] = Counter()
        for word, count in words.items():
            for pair in pairwise(word):
                pairs[pair] += count
        stages.append(Stage(words, pairs.most_common(), merges, vocabulary))
        if max(pairs.values(), default=0) < 2 or len(merges) == MAX_MERGES:
            return stages
        best = stages[-1].pairs[0][0]
        merges, vocabulary = (*merges, best), (*vocabulary, "".join(best))
        words = Counter({_merged(word, best): count for word, count in words.items()})
