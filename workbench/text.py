"""The Python API for tokenizers and corpora. None of it needs torch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.core.events import drain
from workbench.core.text import corpus as _corpus
from workbench.core.text import language_cost, token_store, tokenizer_training
from workbench.core.text.bpe_lesson import learn as bpe_lesson
from workbench.core.text.corpus import Cleaning, Corpus, CorpusSource, Survey
from workbench.core.text.cut import Cut, cut_text
from workbench.core.text.merges import merge_tree, replay
from workbench.core.text.tokenizer import Tokenizer
from workbench.core.text.vocabulary import browse

__all__ = [
    "Cleaning",
    "Corpus",
    "CorpusSource",
    "blocks",
    "bpe_lesson",
    "browse",
    "cut",
    "encode_corpus",
    "language_costs",
    "merge_tree",
    "replay",
    "survey",
    "train_tokenizer",
]


def cut(tokenizer: Tokenizer, text: str, *, special: bool = False) -> Cut:
    """A text's ids, with each token's place in it."""
    return drain(cut_text(tokenizer, text, special))


def survey(corpus: Corpus | str | Path) -> Survey:
    """Each file's size and encoding or why it is skipped, and what cleaning drops."""
    return drain(_corpus.survey(Corpus.of(corpus)))


def blocks(corpus: Corpus | str | Path) -> Iterator[tuple[str, str]]:
    """The text that is kept, in blocks of at most a million characters, each after its file's name."""
    found = survey(corpus)
    found.check()
    return found.named_blocks()


def encode_corpus(corpus: Corpus | str | Path, tokenizer: Tokenizer, *, seed: int = 0) -> token_store.Split:
    """Memory-mapped `train` and `validation` ids, cached on disk."""
    return drain(token_store.encode_corpus(Corpus.of(corpus), tokenizer, seed))


def train_tokenizer(
    corpus: Corpus | str | Path, *, kind: str = "bpe", size: int = 4096, out: str | Path | None = None
) -> tokenizer_training.Learned:
    """Learn a "bpe", "wordpiece" or "unigram" vocabulary, and save it if `out` names a new folder."""
    return drain(tokenizer_training.train_tokenizer(Corpus.of(corpus), kind, size, Path(out) if out else None))


def language_costs(tokenizers: Sequence[Tokenizer], files: Sequence[str | Path] = ()) -> language_cost.Costs:
    """Tokens for the same content, in parallel files or the built-in model-translated sentences."""
    return drain(language_cost.language_costs(tokenizers, language_cost.parallel_texts(files)))
