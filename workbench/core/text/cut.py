"""A text cut into tokens, with each token's place in it. After an edit, only the changed part is cut again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.text.chunks import SEAM, chunks
from workbench.core.text.tokenizer import Ids, Tokenizer, readable, utf8, visible

MAX_CHARACTERS = 5_000_000
_CHUNK_CHARACTERS, _BULK_CHARACTERS = 1000, 200_000

Places = NDArray[np.int32]


@dataclass(frozen=True)
class _Part:
    text: str
    byte_count: int
    unit_count: int
    ids: Ids
    byte_ends: Places
    unit_ends: Places
    altered: NDArray[np.bool_]


@dataclass(frozen=True)
class Cut:
    """Token n covers bytes byte_ends[n - 1] to byte_ends[n] of the text in UTF-8.

    `unit_ends` is the same in UTF-16 units, which text widgets count in. It is rounded up to a whole
    character, so the tokens that share a character share an end.
    """

    tokenizer: Tokenizer
    text: str
    special: bool
    ids: Ids
    byte_ends: Places
    unit_ends: Places
    altered: NDArray[np.bool_]  # the token does not spell the text that it covers
    byte_count: int
    changes: int  # places where the tokenizer changes or drops text
    parts: Sequence[_Part]

    def unit_start(self, token: int) -> int:
        return int(self.unit_ends[token - 1]) if token else 0

    def tokens_between(self, start_unit: int, end_unit: int) -> range:
        # With a plain int, NumPy would first copy the whole array to 64 bits.
        first = int(np.searchsorted(self.unit_ends, np.int32(start_unit), "right"))
        last = int(np.searchsorted(self.unit_ends, np.int32(end_unit), "left"))
        return range(first, self.group(last).stop if last < len(self.ids) else len(self.ids))

    def group(self, token: int) -> range:
        """The token, and those that hold the other bytes of its characters."""
        first, last = token, token
        while first and self._continues(first):
            first -= 1
        while last + 1 < len(self.ids) and self._continues(last + 1):
            last += 1
        return range(first, last + 1)

    def _continues(self, token: int) -> bool:
        lead = self.tokenizer.token_bytes(int(self.ids[token]))[:1]
        return b"\x80" <= lead < b"\xc0" or self.unit_ends[token] == self.unit_ends[token - 1]

    def source(self, token: int) -> str:
        """The part of the text that a token covers."""
        start, end = int(self.byte_ends[token - 1]) if token else 0, int(self.byte_ends[token])
        return visible(readable(self.text.encode()[start:end]))


def cut_text(tokenizer: Tokenizer, text: str, special: bool = False, earlier: Cut | None = None) -> Job[Cut]:
    """The ids are exactly those of the whole text. An `earlier` cut of a similar text saves most of the work."""
    if len(text) > MAX_CHARACTERS:
        raise WorkbenchError(f"The live view takes at most {MAX_CHARACTERS:,} characters, not {len(text):,}.")
    reusable = earlier and earlier.tokenizer is tokenizer and earlier.special == special and tokenizer.splits_at_seams
    old = list(earlier.parts) if earlier and reusable else []
    head: list[_Part] = []
    tail: list[_Part] = []
    start, end = 0, len(text)
    for part in old:
        if not (text.startswith(part.text, start) and SEAM.match(text, start + len(part.text))):
            break
        head.append(part)
        start += len(part.text)
    for part in reversed(old[len(head) :]):
        if not (text.endswith(part.text, start, end) and SEAM.match(text, end - len(part.text))):
            break
        tail.append(part)
        end -= len(part.text)

    utf8(text[start:end], start)
    encoder = tokenizer.for_bulk() if end - start > _BULK_CHARACTERS else tokenizer
    for chunk in chunks([text[start:end]], _CHUNK_CHARACTERS if tokenizer.splits_at_seams else len(text)):
        yield Progress("Tokenizing", start, end)
        head.append(_cut_part(encoder, chunk, special))
        start += len(chunk)
    return _joined(tokenizer, text, special, head + tail[::-1] or [_cut_part(tokenizer, "", special)])


def _cut_part(tokenizer: Tokenizer, text: str, special: bool) -> _Part:
    data = utf8(text)
    ids, ends = tokenizer.byte_ends(text, special)
    raw = np.frombuffer(data, np.uint8)
    units = np.concatenate([[0], np.cumsum((raw & 0xC0 != 0x80).astype(np.int64) + (raw >= 0xF0))])
    spelled = tokenizer.spell(ids)
    altered = np.zeros(len(ids), np.bool_)
    if b"".join(spelled) != data:  # a space before a word is only a convention of WordPiece and Unigram
        spans = zip([0, *ends[:-1].tolist()], ends.tolist(), spelled, strict=False)
        altered[:] = [data[a:b].removeprefix(b" ") != piece.removeprefix(b" ") for a, b, piece in spans]
    return _Part(text, len(data), int(units[-1]), ids, ends.astype(np.int32), units[ends].astype(np.int32), altered)


def _joined(tokenizer: Tokenizer, text: str, special: bool, parts: list[_Part]) -> Cut:
    byte_starts = np.cumsum([0, *(part.byte_count for part in parts)], dtype=np.int32)
    unit_starts = np.cumsum([0, *(part.unit_count for part in parts)], dtype=np.int32)
    counts = [len(part.ids) for part in parts]
    byte_ends = np.concatenate([part.byte_ends for part in parts]) + np.repeat(byte_starts[:-1], counts)
    unit_ends = np.concatenate([part.unit_ends for part in parts]) + np.repeat(unit_starts[:-1], counts)
    byte_ends[-1:], unit_ends[-1:] = (
        byte_starts[-1],
        unit_starts[-1],
    )  # the last part may have been dropped whole
    altered = np.concatenate([part.altered for part in parts])
    changes = np.count_nonzero(altered) + sum(bool(part.text) and not len(part.ids) for part in parts)
    ids = np.concatenate([part.ids for part in parts])
    return Cut(tokenizer, text, special, ids, byte_ends, unit_ends, altered, int(byte_starts[-1]), int(changes), parts)


def disputed(cut: Cut, others: Sequence[Cut], tokens: range) -> NDArray[np.bool_]:
    """For each of these tokens, whether another tokenizer has no boundary where it ends."""
    ends = cut.byte_ends[tokens.start : tokens.stop]
    differs = np.zeros(len(ends), np.bool_)
    for other in others:
        if len(other.ids):
            differs |= other.byte_ends[np.searchsorted(other.byte_ends, ends).clip(max=len(other.ids) - 1)] != ends
    return differs


def text_of_ids(tokenizer: Tokenizer, pasted: str) -> str:
    """The text for ids written as a list, or with any spaces or commas between them."""
    ids = []
    for word in re.findall(r"[^\s,;\[\]()]+", pasted):
        if not (
            word.isdecimal()
            and len(word) < 10
            and int(word) < tokenizer.vocab_size
            and tokenizer.token_bytes(int(word))
        ):
            raise WorkbenchError(
                f"{word[:20]!r} is not an id of {tokenizer.name}, whose last is {tokenizer.vocab_size - 1:,}."
            )
        ids.append(int(word))
    return tokenizer.decode(ids)
