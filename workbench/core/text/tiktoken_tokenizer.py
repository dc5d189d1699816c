"""OpenAI's encodings, and any .tiktoken file."""

import base64
import hashlib
import re
import ssl
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import tiktoken
import truststore
from numpy.typing import NDArray

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.hub import TIMEOUT_SECONDS, Transfer, in_background
from workbench.core.storage import atomic_file, cache_dir
from workbench.core.text.files import read_text
from workbench.core.text.tokenizer import END_OF_TEXT, Ids, MergeRules, Tokenizer, utf8

VOCABULARY_URL = "https://openaipublic.blob.core.windows.net/encodings/"
_MAX_RANK = 10**7


@dataclass(frozen=True)
class _Encoding:
    """tiktoken's own constructors download with no timeout, so their constants are restated here."""

    sha256: str
    pattern: str
    special: dict[str, int]


_GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
ENCODINGS = {
    "r50k_base": _Encoding(
        "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930",
        _GPT2_PATTERN,
        {END_OF_TEXT: 50256},
    ),
    "p50k_base": _Encoding(
        "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069",
        _GPT2_PATTERN,
        {END_OF_TEXT: 50256},
    ),
    "cl100k_base": _Encoding(
        "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
        rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}+\p{{L}}++|\p{{N}}{{1,3}}+| ?[^\s\p{{L}}\p{{N}}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
        {
            END_OF_TEXT: 100257,
            "<|fim_prefix|>": 100258,
            "<|fim_middle|>": 100259,
            "<|fim_suffix|>": 100260,
            "<|endofprompt|>": 100276,
        },
    ),
    "o200k_base": _Encoding(
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        {END_OF_TEXT: 199999, "<|endofprompt|>": 200018},
    ),
}
ALIASES = {"gpt2": "r50k_base", **{name.removesuffix("_base"): name for name in ENCODINGS}}


# GPT-2's pattern looks ahead for one purpose: to part the last character from a run of white space. That puts
# it on a backtracking engine, 2.5 times as slow. So such places get a mark, which this pattern steps over.
_MARK = "\x01"
_MARKED_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}\x01]+|\s+"
_SPACE = "[\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"  # Unicode's; Python's \s has more
_SPACE_RUN = re.compile(f"{_SPACE}{_SPACE}+")


def _mark_last(run: re.Match[str]) -> str:
    return run[0] if run.end() == run.endpos else run[0][:-1] + _MARK + run[0][-1]


class TiktokenTokenizer(Tokenizer):
    def __init__(self, name: str, ranks: dict[bytes, int], encoding: _Encoding) -> None:
        self.name, self.known = name, encoding in ENCODINGS.values()
        self._ranks, self._about = ranks, encoding
        self._spelled = {rank: token for token, rank in ranks.items()}
        self._spelled |= {token: text.encode() for text, token in encoding.special.items()}
        self.vocab_size = max(self._spelled) + 1
        self._by_marks = encoding.pattern == _GPT2_PATTERN
        self._encoding = self._with_pattern(_MARKED_PATTERN if self._by_marks else encoding.pattern)

    def _with_pattern(self, pattern: str) -> tiktoken.Encoding:
        return tiktoken.Encoding(
            self.name, pat_str=pattern, mergeable_ranks=self._ranks, special_tokens=self._about.special
        )

    @cached_property
    def _unmarked_encoding(self) -> tiktoken.Encoding:
        return self._with_pattern(_GPT2_PATTERN)

    @property
    def fingerprint(self) -> str:
        return self._about.sha256

    @property
    def end_ids(self) -> tuple[int, ...]:
        return (self._about.special[END_OF_TEXT],)

    @property
    def merge_rules(self) -> MergeRules:
        return self

    def spelling(self, token: int) -> list[int]:
        if token in self._about.special.values():
            return [token]
        return [self._ranks[bytes([byte])] for byte in self.token_bytes(token)]

    def merge(self, left: int, right: int) -> tuple[int, int] | None:
        """Any two tokens that spell a third merge, and the first id after the 256 bytes has rank 0."""
        made = self._ranks.get(self.token_bytes(left) + self.token_bytes(right))
        return None if made is None else (made - 256, made)

    def encode_array(self, text: str, special: bool = False) -> Ids:
        utf8(text)
        encoding = self._encoding
        if self._by_marks and (special or _MARK in text):
            encoding = self._unmarked_encoding
        elif self._by_marks:
            text = _SPACE_RUN.sub(_mark_last, text)
        try:  # encode_ordinary would panic where this raises
            ids = encoding.encode_to_numpy(text, allowed_special="all" if special else set(), disallowed_special=())
        except ValueError as error:
            raise WorkbenchError(
                f"{self.name} cannot split this text: it has too long a run of white space or of one symbol."
            ) from error
        return ids.view(np.int32)

    def token_bytes(self, token: int) -> bytes:
        return self._spelled.get(token, b"")

    def byte_ends(self, text: str, special: bool = False) -> tuple[Ids, NDArray[np.int64]]:
        ids = self.encode_array(text, special)
        return ids, np.cumsum(list(map(len, self.spell(ids))), dtype=np.int64)


def load_tiktoken_file(path: Path, name: str) -> TiktokenTokenizer:
    try:
        words = read_text(path).split()
        pairs = zip(words[::2], words[1::2], strict=True)
        ranks = {base64.b64decode(token, validate=True): int(rank) for token, rank in pairs}
    except ValueError as error:
        raise WorkbenchError(f"{path} is damaged: each line should be a base64 token and its rank.") from error
    usable = {rank for rank in ranks.values() if 0 <= rank < _MAX_RANK}
    if len(usable) < len(ranks) or any(bytes([byte]) not in ranks for byte in range(256)):
        raise WorkbenchError(
            f"{path} is damaged: it needs all 256 single bytes, and a small rank of its own for each token."
        )
    return from_ranks(ranks, name)


def from_ranks(ranks: dict[bytes, int], name: str) -> TiktokenTokenizer:
    """Ranks do not say how to split words. A known vocabulary gets its own pattern, any other cl100k's."""
    as_published = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())
    digest = hashlib.sha256(as_published).hexdigest()
    unknown = _Encoding(digest, ENCODINGS["cl100k_base"].pattern, {END_OF_TEXT: max(ranks.values()) + 1})
    return TiktokenTokenizer(name, ranks, next((e for e in ENCODINGS.values() if e.sha256 == digest), unknown))


def vocabulary_path(encoding: str) -> Path:
    return cache_dir() / "vocabularies" / f"{encoding}.tiktoken"


def is_published(encoding: str, data: bytes | bytearray) -> bool:
    return encoding in ENCODINGS and hashlib.sha256(data).hexdigest() == ENCODINGS[encoding].sha256


def open_encoding(name: str) -> Job[TiktokenTokenizer]:
    encoding = ALIASES.get(name, name)
    path = vocabulary_path(encoding)
    with suppress(WorkbenchError, FileNotFoundError):  # a cached one that is not the published one is fetched again
        if (cached := load_tiktoken_file(path, name)).fingerprint == ENCODINGS[encoding].sha256:
            return cached
    yield from in_background(f"Downloading {name}", lambda transfer: _download(encoding, path, transfer))
    return load_tiktoken_file(path, name)


def _download(encoding: str, path: Path, transfer: Transfer) -> None:
    url = VOCABULARY_URL + path.name
    remedy = f"Get {url} some other way, and open that file or save it as {path}."
    data = bytearray()
    try:
        # The system's own certificates: python.org's Python for macOS comes with none.
        trust = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS, context=trust) as response:
            transfer.total = int(response.headers.get("Content-Length", 0))
            while chunk := response.read(2**16):
                data += chunk
                transfer.advance(len(chunk))
    except OSError as error:
        raise WorkbenchError(f"The {encoding} vocabulary could not be downloaded ({error}). {remedy}") from error
    if not is_published(encoding, data):
        raise WorkbenchError(f"The {encoding} vocabulary arrived damaged. {remedy}")
    with atomic_file(path) as scratch:
        scratch.write_bytes(data)
