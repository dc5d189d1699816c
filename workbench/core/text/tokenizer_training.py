"""Learning a vocabulary from a corpus, through the `tokenizers` library."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.hub import in_background
from workbench.core.storage import atomic_folder, require_unused
from workbench.core.text.chunks import chunks
from workbench.core.text.corpus import Corpus, Survey, usable_survey
from workbench.core.text.json_tokenizer import BYTE_ALPHABET, JsonTokenizer
from workbench.core.text.tokenizer import END_OF_TEXT

KINDS = ("bpe", "wordpiece", "unigram")
MIN_SIZE, MAX_SIZE = 257, 500_000
SAMPLE_CHARACTERS = 20_000_000  # more text hardly changes a vocabulary, and the trainers hold it all
_UNKNOWN = "[UNK]"
_CURVE_POINTS = 5


@dataclass(frozen=True)
class Compression:
    vocab_size: int
    bytes_per_token: float  # on text held out from learning
    unknown_share: float  # of those tokens; an unknown one hides any number of bytes


@dataclass(frozen=True)
class Learned:
    tokenizer: JsonTokenizer
    curve: list[Compression]

    def save(self, folder: Path) -> Path:
        with atomic_folder(folder) as scratch:
            self.tokenizer.save(scratch)
        return folder.resolve()


def learn_vocabulary(texts: Iterable[str], kind: str, size: int) -> JsonTokenizer:
    """It stops short of the size when the text has nothing more to offer."""
    common = {"vocab_size": size, "show_progress": False}
    if kind == "wordpiece":
        backend = tokenizers.Tokenizer(models.WordPiece(unk_token=_UNKNOWN))
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
        trainer = trainers.WordPieceTrainer(special_tokens=[END_OF_TEXT, _UNKNOWN], **common)
    else:  # over bytes, so that every text can be encoded and decoded unchanged
        backend = tokenizers.Tokenizer(models.BPE() if kind == "bpe" else models.Unigram())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        common |= {"initial_alphabet": BYTE_ALPHABET, "special_tokens": [END_OF_TEXT]}  # type: ignore[dict-item]
        trainer = trainers.BpeTrainer(min_frequency=2, **common) if kind == "bpe" else trainers.UnigramTrainer(**common)
    backend.train_from_iterator(texts, trainer)
    return JsonTokenizer(backend, kind)


def sample_passages(surveyed: Survey) -> Job[list[str]]:
    """Passages from all over the corpus, SAMPLE_CHARACTERS in all at most."""
    total, done, passages, rng = surveyed.characters["kept"], 0, [], random.Random(0)
    for _, _, document in surveyed.kept():
        for passage in chunks(document, min(2000, 1 + total // 50)):
            if rng.random() * total < SAMPLE_CHARACTERS:
                passages.append(passage)
            yield Progress("Sampling the corpus", done := done + len(passage), total)
    return passages


def train_tokenizer(corpus: Corpus, kind: str, size: int, out: Path | None = None, curve: bool = True) -> Job[Learned]:
    """Yields a Compression for each of several halvings of the size, smallest first."""
    if kind not in KINDS:
        raise WorkbenchError(f"Unknown kind of tokenizer {kind!r}. Use {', '.join(KINDS)}.")
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise WorkbenchError(f"The vocabulary size must be between {MIN_SIZE} and {MAX_SIZE:,}, not {size:,}.")
    if out:
        require_unused(out)
    surveyed = yield from usable_survey(corpus)
    passages = yield from sample_passages(surveyed)
    if len(passages) < 2:
        raise WorkbenchError(f"{corpus.name} is too short to learn a vocabulary from and test it on.")
    cut = min(len(passages) - 1, int(len(passages) * 0.9))
    points: list[Compression] = []
    for each in [size >> n for n in reversed(range(_CURVE_POINTS if curve else 1)) if size >> n >= MIN_SIZE]:

        def learn(_: object, each: int = each) -> tuple[JsonTokenizer, Compression]:
            made = learn_vocabulary(passages[:cut], kind, each)
            return made, _compression(made, "".join(passages[cut:]))

        tokenizer, point = yield from in_background(f"Learning {each:,} tokens", learn)
        if point not in points:
            points.append(point)
            yield point
    learned = Learned(tokenizer, points)
    if out:
        learned.save(out)
    return learned


def _compression(tokenizer: JsonTokenizer, text: str) -> Compression:
    ids = tokenizer.encode(text)
    count, unknown = max(1, len(ids)), tokenizer.unknown_id
    return Compression(tokenizer.vocab_size, len(text.encode()) / count, sum(token == unknown for token in ids) / count)
