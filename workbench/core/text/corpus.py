"""What a corpus is made of, and a survey of it: which files and documents count, and why the others do not."""

import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice, Progress
from workbench.core.settings import Checked, setting
from workbench.core.text.duplicates import Duplicates, sketch
from workbench.core.text.fact_world import FACT_WORLD, invent_facts, told_file
from workbench.core.text.files import UnreadableError, detect_encoding
from workbench.core.text.hub_data import fetch, files_of, located, spelled
from workbench.core.text.readers import BINARY_KINDS, Document, holds_records, kind_of, read_documents

MAX_FILES = 200_000
MAX_WEIGHT = 100
_EXCLUDED, _SKIPS_TOLD = "excluded", 10
_REPETITION_SAMPLE = 2**14
_NO_PASSAGES = np.zeros(0, np.uint64)


@dataclass(frozen=True)
class CorpusSource:
    path: Path  # a file, a folder, or a data set on the hub, as hf:NAME:SPLIT
    weight: float = 1.0  # how many times its training text is read in one epoch

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", located(self.path))
        if not 0 < self.weight <= MAX_WEIGHT:
            raise WorkbenchError(f"The weight of {self.path} must be above 0 and at most {MAX_WEIGHT}.")


@dataclass(frozen=True, kw_only=True)
class Cleaning(Checked):
    """Beside these filters, cleaning keeps only the first of exact and near duplicates."""

    min_characters: int = setting(20, "Shortest", "Drop documents with fewer characters than this.", 0, 10**12)
    max_characters: int | None = setting(None, "Longest", "Drop documents with more characters than this.", 1, 10**12)
    max_repetition: float = setting(
        0.85,
        "Repetition",
        "Drop documents that compress by more than this share; prose compresses by about 0.6.",
        0,
        1,
    )


@dataclass(frozen=True)
class Corpus:
    sources: tuple[CorpusSource, ...]
    exclude: tuple[str, ...] = ()  # paths, or patterns such as *.log
    encoding: str | None = None
    column: str | None = None  # of record files
    cleaning: Cleaning | None = None

    @classmethod
    def of(cls, corpus: "Corpus | str | Path") -> "Corpus":
        if isinstance(corpus, Corpus):
            return corpus
        return cls((CorpusSource(told_file(invent_facts()) if corpus == FACT_WORLD else Path(corpus)),))

    @property
    def name(self) -> str:
        return " + ".join(spelled(source.path) for source in self.sources)

    def fetch(self) -> Job[None]:
        return fetch(*(source.path for source in self.sources))

    def files(self) -> list[tuple[int, Path]]:
        """(source, file) for every file, hidden ones in folders apart. A file counts once, for its first source."""
        found: dict[Path, int] = {}
        for number, source in enumerate(self.sources):
            for path in _walk(source.path):
                found.setdefault(path, number)
                if len(found) > MAX_FILES:
                    raise WorkbenchError(f"{source.path} has more than {MAX_FILES:,} files, the limit for a corpus.")
        return [(number, path) for path, number in found.items()]

    def excludes(self, path: Path) -> bool:
        places = (path, *path.parents)
        return any(
            Path(pattern).absolute() in places or any(place.match(pattern) for place in places)
            for pattern in self.exclude
            if pattern
        )


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield from files_of(path)
        return

    def refuse(error: OSError) -> None:
        raise error

    for folder, below, names in os.walk(path, onerror=refuse):
        below[:] = sorted(name for name in below if not name.startswith("."))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_file, files)


@dataclass
class FileReport:
    path: Path
    source: int
    size: int
    encoding: str | None = None
    skipped: str | None = None  # why none of it is used
    error: str | None = None  # why the corpus cannot be used until this file is mended or excluded
    remarks: list[str] = field(default_factory=list)  # on what it holds beside the text that is used
    families: list[int | None] = field(default_factory=list)  # for each document; None if it is dropped

    @property
    def kept(self) -> int:
        return sum(family is not None for family in self.families)


@dataclass
class Survey:
    corpus: Corpus
    files: list[FileReport] = field(default_factory=list)
    documents: Counter[str] = field(default_factory=Counter)  # "kept", and each reason for dropping
    characters: Counter[str] = field(default_factory=Counter)

    def check(self) -> None:
        for file in self.files:
            if file.error:
                raise WorkbenchError(file.error)
        if not self.documents["kept"]:
            reasons = [file.skipped for file in self.files if file.skipped][:1] + list(self.documents)
            raise WorkbenchError(f"{self.corpus.name} holds no text to use: {'; '.join(reasons) or 'it is empty'}.")

    def kept(self) -> Iterator[tuple[int, int, Document]]:
        """(source, family, document), read afresh. Duplicates share a family."""
        for file in self.files:
            if file.kept:
                documents = read_documents(file.path, file.encoding, self.corpus.column)
                for family, document in zip(file.families, documents, strict=True):
                    if family is not None:
                        yield file.source, family, document

    def named_blocks(self) -> Iterator[tuple[str, str]]:
        for file in self.files:
            yield from ((file.path.name, block) for block in Survey(self.corpus, [file]).blocks())

    def blocks(self) -> Iterator[str]:
        return (block for _, _, document in self.kept() for block in document)

    def summary(self) -> str:
        before = f"{self.documents.total():,} documents ({self.characters.total():,} characters)"
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in self.documents.items() if reason != "kept")
        after = f"{self.documents['kept']:,} ({self.characters['kept']:,} characters)"
        skipped = sum(bool(file.skipped) for file in self.files)
        text = f"{before} before, {after} after. Dropped: {dropped}." if dropped else f"{before}."
        return text + f" Files skipped: {skipped:,}." * bool(skipped)


def survey(corpus: Corpus) -> Job[Survey]:
    """Read everything once. Problems are recorded by file, and `Survey.check` raises the first."""
    yield from corpus.fetch()
    result, duplicates, number = Survey(corpus), Duplicates(), 0
    result.files = [FileReport(path, source, path.stat().st_size) for source, path in corpus.files()]
    alone = len(result.files) == 1 and not holds_records(result.files[0].path)
    total, done = sum(file.size for file in result.files), 0
    with_data = {file.source for file in result.files if kind_of(file.path) == "parquet"}
    for file in result.files:
        try:
            if corpus.excludes(file.path):
                file.skipped = _EXCLUDED
                continue
            if file.source in with_data and file.path == corpus.sources[file.source].path / "README.md":
                file.skipped = f"{file.path} describes the data set, and is no part of it."
                continue
            if kind_of(file.path) not in BINARY_KINDS:
                file.encoding = corpus.encoding or detect_encoding(file.path)
            read = 0
            for document in read_documents(file.path, file.encoding, corpus.column, file.remarks):
                measure = _Measure()
                for block in document:
                    measure.add(block, fingerprint=not alone)
                    read += len(block)
                    yield Progress("Reading the corpus", done + min(read, file.size), total)
                reason = measure.fault(corpus.cleaning)
                if not reason and not alone:
                    likeness = duplicates.add(number, measure.digest.digest(), measure.passages)
                    reason = f"{likeness} duplicate" if likeness and corpus.cleaning else None
                result.documents[reason or "kept"] += 1
                result.characters[reason or "kept"] += measure.length
                file.families.append(None if reason else number)
                number += 1
        except UnreadableError as error:
            named = not corpus.sources[file.source].path.is_dir()
            file.error, file.skipped = (str(error), None) if named else (None, str(error))
        except (WorkbenchError, OSError) as error:
            file.error = str(error)
        done += file.size
    for file in result.files:
        file.families = [None if each is None else duplicates.family(each) for each in file.families]
    return result


def usable_survey(corpus: Corpus) -> Job[Survey]:
    """Survey a corpus that is about to be used: refuse a faulty one, and tell of whatever is left out."""
    surveyed = yield from survey(corpus)
    surveyed.check()
    reasons = [file.skipped for file in surveyed.files if file.skipped not in (None, _EXCLUDED)]
    for reason in reasons[:_SKIPS_TOLD]:
        yield Notice(f"Skipped: {reason}")
    for remark in list({remark: 0 for file in surveyed.files for remark in file.remarks})[:_SKIPS_TOLD]:
        yield Notice(remark)
    if reasons or len(surveyed.documents) > 1:
        yield Notice(surveyed.summary())
    return surveyed


class _Measure:
    """What cleaning needs to know of a document, gathered block by block."""

    def __init__(self) -> None:
        self.length, self.blank, self.start = 0, True, b""
        self.digest, self.passages = hashlib.sha256(), _NO_PASSAGES

    def add(self, block: str, fingerprint: bool) -> None:
        self.length += len(block)
        self.blank = self.blank and (not block or block.isspace())
        self.start = self.start or block[:_REPETITION_SAMPLE].encode()
        if fingerprint:
            data = block.encode()
            self.digest.update(data)
            self.passages = sketch(data, self.passages)

    def fault(self, cleaning: Cleaning | None) -> str | None:
        if self.blank:
            return "empty"
        if cleaning is None:
            return None
        if self.length < cleaning.min_characters:
            return "too short"
        if self.length > (cleaning.max_characters or self.length):
            return "too long"
        if 1 - len(zlib.compress(self.start)) / len(self.start) > cleaning.max_repetition:
            return "repetitive"
        return None
