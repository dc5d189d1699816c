"""Tokenizers in the tokenizer.json format: those of hub models, and those made here."""

import codecs
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import tokenizers
from numpy.typing import NDArray

from workbench.core.errors import WorkbenchError
from workbench.core.storage import read_json_object, write_json, write_text
from workbench.core.text.chunks import SEAM
from workbench.core.text.tokenizer import END_OF_TEXT, Ids, MergeRules, Tokenizer, utf8


def _byte_alphabet() -> list[str]:
    """GPT-2's stand-in for each byte: itself where it prints, else the next character from U+0100."""
    spare = iter(range(256, 512))
    return [chr(b if chr(b).isprintable() and b != 32 else next(spare)) for b in range(256)]


BYTE_ALPHABET = _byte_alphabet()
_ALPHABET_TO_LATIN1 = {ord(character): byte for byte, character in enumerate(BYTE_ALPHABET)}
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def _from_alphabet(piece: str) -> bytes:
    return piece.translate(_ALPHABET_TO_LATIN1).encode("latin-1", errors="backslashreplace")


class JsonTokenizer(Tokenizer):
    def __init__(self, backend: tokenizers.Tokenizer, name: str, settings: dict[str, Any] | None = None) -> None:
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True  # the library's name for "split them as plain text"
        self.backend, self.name = backend, name
        self.settings = settings or {}  # tokenizer_config.json, carried along for export
        self.added: dict[int, str] = {i: t.content for i, t in backend.get_added_tokens_decoder().items()}
        self.vocab_size = max(backend.get_vocab_size(False), max(self.added, default=-1) + 1)
        self._byte_level = "ByteLevel" in repr(backend.decoder)

    @cached_property
    def _special_backend(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(self.backend.to_str())

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        """Finds the tokens that steer a model. Other added tokens, such as <think>, belong to a text."""
        tokens = self.backend.get_added_tokens_decoder().values()
        spellings = sorted((each.content for each in tokens if each.special and each.content.strip()), key=len)
        return re.compile("|".join(map(re.escape, reversed(spellings))) or "(?!)")

    @cached_property
    def start_ids(self) -> tuple[int, ...]:
        """What the tokenizer puts before every text, such as Llama's BOS."""
        probe = self.backend.encode("a")
        first = next((place for place, owner in enumerate(probe.sequence_ids) if owner is not None), 0)
        return tuple(probe.ids[:first])

    @property
    def end_ids(self) -> tuple[int, ...]:
        named = self.settings.get("eos_token")
        names = (END_OF_TEXT, named["content"] if isinstance(named, dict) else named)
        return tuple(token for token, text in self.added.items() if text in names)[:1]

    @property
    def line_break_id(self) -> int:
        return next(reversed(self.backend.encode("\n", add_special_tokens=False).ids), 0)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.backend.to_str().encode()).hexdigest()

    @cached_property
    def unknown_id(self) -> int | None:
        if isinstance(self.backend.model, tokenizers.models.Unigram):  # which does not expose it
            return cast("int | None", json.loads(self.backend.to_str())["model"]["unk_id"])
        name = self.backend.model.unk_token
        return cast("int | None", self.backend.token_to_id(name)) if name else None

    @cached_property
    def merge_rules(self) -> MergeRules | None:
        return _ListedMerges(self.backend) if isinstance(self.backend.model, tokenizers.models.BPE) else None

    @cached_property
    def splits_at_seams(self) -> bool:
        """A probe text cannot show that no token of the vocabulary holds a seam, so that is checked too."""
        splitter = self.backend.pre_tokenizer
        by_words = splitter and all(len(splitter.pre_tokenize_str(text)) > 1 for text in ("a b", "a\nb"))
        longer = (
            self.token_bytes(token).decode(errors="ignore")
            for token in (self.added if by_words else range(self.vocab_size))
        )
        return not any(map(SEAM.search, longer)) and super().splits_at_seams

    def for_bulk(self) -> Tokenizer:
        return self._as_tiktoken or self

    @cached_property
    def _as_tiktoken(self) -> Tokenizer | None:
        """tiktoken is ten times as fast, and is known to give the same ids for GPT-2's vocabulary."""
        gpt2_splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        plain = self.backend.normalizer is None and repr(self.backend.pre_tokenizer) == repr(gpt2_splitter)
        if not (plain and self.added == {50256: END_OF_TEXT}):
            return None
        from workbench.core.text.tiktoken_tokenizer import from_ranks

        twin = from_ranks({_from_alphabet(self.backend.id_to_token(n)): n for n in range(50256)}, self.name)
        return twin if twin.known else None

    def encode_array(self, text: str, special: bool = False) -> Ids:
        utf8(text)
        backend = self._special_backend if special else self.backend
        return np.array(backend.encode_batch_fast([text], add_special_tokens=False)[0].ids, dtype=np.int32)

    def token_bytes(self, token: int) -> bytes:
        if token in self.added:
            return self.added[token].encode()
        piece: str = self.backend.id_to_token(token) or ""
        if self._byte_level:
            return _from_alphabet(piece)
        if fallback := _FALLBACK_BYTE.fullmatch(piece):
            return bytes.fromhex(fallback[1])
        if not piece or self.backend.decoder is None:
            return piece.encode()
        # Decoders treat a text's first token specially, so decode this one after another.
        return str(self.backend.decoder.decode(["a", piece]))[1:].encode()

    def byte_ends(self, text: str, special: bool = False) -> tuple[Ids, NDArray[np.int64]]:
        data = utf8(text)
        backend = self._special_backend if special else self.backend
        encoding = backend.encode_batch([text], add_special_tokens=False)[0]  # the batch call frees the GIL
        ids = np.array(encoding.ids, dtype=np.int32)
        spelled = self.spell(ids)
        if b"".join(spelled) == data:
            return ids, np.cumsum([len(piece) for piece in spelled], dtype=np.int64)

        # The text was normalised or thinned, so only the library's character offsets say what came from where.
        is_lead = np.frombuffer(data, np.uint8) & 0xC0 != 0x80
        character_starts = np.append(np.flatnonzero(is_lead), len(data))
        offsets = character_starts[np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2)]
        ends = offsets[:, 1]
        for place in np.flatnonzero(offsets[1:, 0] < ends[:-1]):  # tokens that share a character
            start = ends[place - 1] if place else 0
            fits = data.startswith(spelled[place], start)
            ends[place] = start + len(spelled[place]) if fits else max(start, offsets[place + 1, 0])
        ends = np.maximum.accumulate(ends)
        ends[-1:] = len(data)
        return ids, ends

    def save(self, folder: Path) -> None:
        write_text(folder / "tokenizer.json", self.backend.to_str())
        # A family's own tokenizer class would rebuild the pipeline and ignore part of tokenizer.json.
        settings = {**self.settings, "tokenizer_class": "PreTrainedTokenizerFast"}
        settings.setdefault("clean_up_tokenization_spaces", False)
        if END_OF_TEXT in self.added.values():
            settings.setdefault("eos_token", END_OF_TEXT)
        write_json(folder / "tokenizer_config.json", settings)


class _ListedMerges:
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        model = json.loads(backend.to_str())["model"]
        self._backend, self._ids = backend, model["vocab"]
        self._inner, self._last = model["continuing_subword_prefix"] or "", model["end_of_word_suffix"] or ""
        self._atomic = set(backend.get_added_tokens_decoder())
        self._rules = {
            (self._ids[left], self._ids[right]): (rank, self._ids[left + right.removeprefix(self._inner)])
            for rank, (left, right) in enumerate(model["merges"])
        }

    def spelling(self, token: int) -> list[int]:
        piece: str = self._backend.id_to_token(token) or ""
        core = piece.removeprefix(self._inner).removesuffix(self._last)
        symbols = [self._inner * (n > 0 or piece.startswith(self._inner)) + each for n, each in enumerate(core)]
        if symbols and piece.endswith(self._last):
            symbols[-1] += self._last
        whole = token in self._atomic or _FALLBACK_BYTE.fullmatch(piece) or not symbols
        return [token] if whole or not self._ids.keys() >= set(symbols) else [self._ids[each] for each in symbols]

    def merge(self, left: int, right: int) -> tuple[int, int] | None:
        return self._rules.get((left, right))


class CharacterTokenizer(JsonTokenizer):
    """One token a character. The library would drop a character that it does not know; this refuses it."""

    splits_at_seams = True

    @cached_property
    def _table(self) -> Ids:
        table = np.full(0x110000, -1, dtype=np.int32)
        for character, token in self.backend.get_vocab(False).items():
            if len(character) == 1:
                table[ord(character)] = token
        return table

    def encode_array(self, text: str, special: bool = False) -> Ids:
        utf8(text)
        plain = text.replace(END_OF_TEXT, "") if special and self.added else text
        ids = self._table[np.frombuffer(plain.encode("utf-32-le"), np.uint32)]
        if len(ids) and ids.min() < 0:
            character = plain[int(ids.argmin())]
            raise WorkbenchError(
                f"The character {character!r} (U+{ord(character):04X}) is not in this model's vocabulary: "
                "its training text never had one."
            )
        return ids if plain is text else super().encode_array(text, special)

    def byte_ends(self, text: str, special: bool = False) -> tuple[Ids, NDArray[np.int64]]:
        ids = self.encode_array(text, special)
        return ids, np.cumsum(self.byte_lengths[ids])


def load_json_tokenizer(path: Path, name: str) -> JsonTokenizer:
    stored = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        backend = tokenizers.Tokenizer.from_buffer(stored)
    except Exception as error:  # the library raises nothing narrower
        raise WorkbenchError(f"{path} is damaged or is not a tokenizer.json: {error}") from error
    settings_path, template = path.with_name("tokenizer_config.json"), path.with_name("chat_template.jinja")
    settings = read_json_object(settings_path) if settings_path.is_file() else {}
    if template.is_file():
        settings["chat_template"] = template.read_text(encoding="utf-8")
    by_character = False
    if backend.pre_tokenizer is None and backend.normalizer is None:
        model = json.loads(backend.to_str())["model"]
        by_character = model["type"] == "BPE" and not model["merges"] and not model["unk_token"]
    return (CharacterTokenizer if by_character else JsonTokenizer)(backend, name, settings)


def _plain_backend(vocabulary: Sequence[str]) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer(tokenizers.models.BPE({t: i for i, t in enumerate(vocabulary)}, []))


def character_tokenizer(texts: Iterable[str], end_token: bool = False) -> CharacterTokenizer:
    alphabet: set[str] = set()
    for text in texts:
        alphabet.update(text)
    backend = _plain_backend(sorted(alphabet))
    backend.decoder = tokenizers.decoders.Fuse()
    backend.add_special_tokens([END_OF_TEXT] if end_token else [])
    return CharacterTokenizer(backend, "char")


def number_tokenizer(count: int, signs: str) -> JsonTokenizer:
    """Each number below `count` is one token, whose id is that number."""
    vocabulary = {token: n for n, token in enumerate([*map(str, range(count)), *signs, "[UNK]"])}
    model = tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"\d+|\D"), "isolated")
    backend.decoder = tokenizers.decoders.Fuse()
    backend.add_special_tokens([END_OF_TEXT])
    return JsonTokenizer(backend, "numbers")


def byte_tokenizer(end_token: bool = False) -> JsonTokenizer:
    backend = _plain_backend(BYTE_ALPHABET)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens([END_OF_TEXT] if end_token else [])
    return JsonTokenizer(backend, "bytes")
