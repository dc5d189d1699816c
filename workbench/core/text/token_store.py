"""A corpus as token ids on disk: encoded in parallel, split, mixed, cached and memory-mapped."""

import hashlib
import os
import random
import shutil
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.storage import FORMAT_VERSION, atomic_folder, cache_dir
from workbench.core.text.chunks import chunks
from workbench.core.text.corpus import Corpus, Survey, usable_survey
from workbench.core.text.tokenizer import Ids, Tokenizer

VALIDATION_SHARE = 0.1
SPLIT_FILES = ("train.npy", "validation.npy")
_CHUNK_CHARACTERS = 2**17
_THREADS = min(16, os.cpu_count() or 1)
_COPY_TOKENS = 2**22

Stored = NDArray[np.integer[Any]]
_Owner = tuple[int, int]  # a document's source, and its family of duplicates
_Batch = list[tuple[_Owner, str | None]]  # chunks of text; None ends a document


@dataclass(frozen=True)
class Split:
    folder: Path
    train: Stored
    validation: Stored

    @classmethod
    def open(cls, folder: Path) -> "Split":
        try:
            return cls(folder, *(np.load(folder / name, mmap_mode="r") for name in SPLIT_FILES))
        except (ValueError, EOFError, SyntaxError, TokenError) as error:
            raise WorkbenchError(f"The token files in {folder} are damaged ({error}).") from error

    def counts(self, vocab_size: int) -> NDArray[np.int64]:
        """How often each id occurs."""
        total = np.zeros(vocab_size, np.int64)
        for ids in (self.train, self.validation):
            for start in range(0, len(ids), _COPY_TOKENS):
                total += np.bincount(ids[start : start + _COPY_TOKENS], minlength=vocab_size)
        return total


@dataclass(frozen=True, slots=True)
class _Span:
    """A stretch of the scratch file, in tokens."""

    start: int
    length: int


def encode_corpus(corpus: Corpus, tokenizer: Tokenizer, seed: int = 0, surveyed: Survey | None = None) -> Job[Split]:
    """With several documents, each ends in the tokenizer's end token, if it has one."""
    yield from corpus.fetch()
    stats = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for _, path in corpus.files()]
    key = repr((FORMAT_VERSION, corpus, stats, tokenizer.fingerprint, tokenizer.end_ids, seed))
    folder = cache_dir() / "tokens" / hashlib.sha256(key.encode()).hexdigest()[:32]
    with suppress(WorkbenchError, FileNotFoundError):
        return Split.open(folder)
    shutil.rmtree(folder, ignore_errors=True)  # whatever is there is damaged
    surveyed = surveyed or (yield from usable_survey(corpus))
    dtype = np.dtype(np.uint16 if tokenizer.vocab_size <= 2**16 else np.int32)
    with atomic_folder(folder, shared=True) as scratch:
        with (scratch / "all").open("w+b") as everything:
            documents = yield from _encode(surveyed, tokenizer, everything, dtype)
            for name, spans in zip(SPLIT_FILES, _split(documents, corpus, seed), strict=True):
                yield from _gather(everything, spans, scratch / name, dtype)
        (scratch / "all").unlink()
    return Split.open(folder)


def encode_long(tokenizer: Tokenizer, text: str, special: bool = False) -> Ids:
    """The ids of one text in memory, on all cores if it is long."""
    if len(text) < 4 * _CHUNK_CHARACTERS or not tokenizer.splits_at_seams:
        return tokenizer.encode_array(text, special)
    encode = partial(tokenizer.for_bulk().encode_array, special=special)
    with ThreadPoolExecutor(_THREADS) as pool:
        return np.concatenate(list(pool.map(encode, chunks([text], _CHUNK_CHARACTERS))))


def _batches(surveyed: Survey, tokenizer: Tokenizer) -> Iterator[_Batch]:
    """The corpus in order, about a chunk's worth at a time."""
    batch: _Batch = []
    size = 0
    for source, family, document in surveyed.kept():
        for chunk in chunks(document, _CHUNK_CHARACTERS) if tokenizer.splits_at_seams else ["".join(document)]:
            batch.append(((source, family), chunk))
            if (size := size + len(chunk)) >= _CHUNK_CHARACTERS:
                yield batch
                batch, size = [], 0
        batch.append(((source, family), None))
    yield batch


def _encode(
    surveyed: Survey, tokenizer: Tokenizer, file: IO[bytes], dtype: np.dtype[Any]
) -> Job[list[tuple[_Owner, _Span]]]:
    """Write every document's ids, and return where each is. The encoders free the interpreter, so threads help."""
    encoder, threads = tokenizer.for_bulk(), _THREADS
    ending = np.array(tokenizer.end_ids if surveyed.documents["kept"] > 1 else (), np.int32)

    def encode(batch: _Batch) -> list[Ids]:
        return [ending if chunk is None else encoder.encode_array(chunk) for _, chunk in batch]

    documents: list[tuple[_Owner, _Span]] = []
    start, written, characters = 0, 0, 0
    pending: deque[tuple[_Batch, Future[list[Ids]]]] = deque()
    batches = _batches(surveyed, tokenizer)
    with ThreadPoolExecutor(threads) as pool:
        while True:
            while len(pending) < 2 * threads and (batch := next(batches, None)) is not None:
                pending.append((batch, pool.submit(encode, batch)))
            if not pending:
                return documents
            batch, encoded = pending.popleft()
            for (owner, chunk), ids in zip(batch, encoded.result(), strict=True):
                file.write(ids.astype(dtype).data)
                written, characters = written + len(ids), characters + len(chunk or "")
                if chunk is None:
                    documents.append((owner, _Span(start, written - start)))
                    start = written
            yield Progress("Tokenizing the corpus", characters, surveyed.characters["kept"])


def _split(documents: list[tuple[_Owner, _Span]], corpus: Corpus, seed: int) -> tuple[list[_Span], list[_Span]]:
    """About a tenth of each source is held out, a family of duplicates at a time. Training text is then weighted."""
    by_source: dict[int, dict[int, list[_Span]]] = defaultdict(lambda: defaultdict(list))
    for (source, family), span in documents:
        by_source[source][family].append(span)
    rng = random.Random(seed)
    # The share of each family that is for training: all, none, or the start of a source's only text.
    shares = {family: 1 - VALIDATION_SHARE for each in by_source.values() if len(each) == 1 for family in each}
    train: list[_Span] = []
    validation: list[_Span] = []
    for source, families in by_source.items():
        sizes = {family: sum(span.length for span in spans) for family, spans in families.items()}
        wanted = VALIDATION_SHARE * sum(sizes.values())
        held = sum(size * (1 - shares[family]) for family, size in sizes.items() if family in shares)
        undecided = [family for family in sizes if family not in shares]
        rng.shuffle(undecided)
        for family in undecided:
            shares[family] = 0 if held < wanted and held + sizes[family] <= 2 * wanted else 1
            held += sizes[family] * (1 - shares[family])
        if undecided and held < wanted / 2 and len(rest := [f for f in undecided if shares[f]]) > 1:
            shares[min(rest, key=sizes.__getitem__)] = 0  # only long documents are left: take the shortest

        own = []
        for family, spans in families.items():
            for span in spans:
                cut = int(span.length * shares[family])
                own += [_Span(span.start, cut)] * bool(cut)
                validation += [_Span(span.start + cut, span.length - cut)] * (cut < span.length)
        rng.shuffle(own)
        train += _weighted(own, corpus.sources[source].weight)
    rng.shuffle(train)
    return train, validation


def _weighted(spans: list[_Span], weight: float) -> Iterator[_Span]:
    left = round(weight * sum(span.length for span in spans))
    for span in cycle(spans):
        if left <= 0:
            return
        yield _Span(span.start, min(span.length, left))
        left -= span.length


def _gather(everything: IO[bytes], spans: list[_Span], path: Path, dtype: np.dtype[Any]) -> Job[None]:
    """By plain reads and writes: mapping the files would count them as this process's memory."""
    total, done = sum(span.length for span in spans), 0
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": (total,)})
        for span in spans:
            everything.seek(span.start * dtype.itemsize)
            for first in range(0, span.length, _COPY_TOKENS):
                count = min(_COPY_TOKENS, span.length - first)
                file.write(everything.read(count * dtype.itemsize))
                yield Progress("Saving the tokens", done := done + count, total)
        file.flush()
        os.fsync(file.fileno())
