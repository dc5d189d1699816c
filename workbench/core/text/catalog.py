"""Finding a tokenizer by name."""

from collections.abc import Iterable
from pathlib import Path

from workbench.core.events import Job
from workbench.core.hub import Source
from workbench.core.plugins import added
from workbench.core.text.json_tokenizer import JsonTokenizer, byte_tokenizer, character_tokenizer, load_json_tokenizer
from workbench.core.text.tiktoken_tokenizer import (
    ALIASES,
    ENCODINGS,
    load_tiktoken_file,
    open_encoding,
    vocabulary_path,
)
from workbench.core.text.tokenizer import Tokenizer

CHARACTERS = "char"


def open_tokenizer(name: str | Path, texts: Iterable[str] = (), end_token: bool = False) -> Job[Tokenizer]:
    """An encoding's name, `bytes`, `char` (the characters of `texts`), a file, a folder or a hub name."""
    name, path = str(name), Path(name).expanduser()
    if name in (CHARACTERS, "characters"):
        return character_tokenizer(texts, end_token)
    if name == "bytes":
        return byte_tokenizer(end_token)
    if build := added("tokenizer").get(name):
        return JsonTokenizer(build(), name)
    if path.is_file():
        load = load_tiktoken_file if path.suffix.lower() == ".tiktoken" else load_json_tokenizer
        return load(path, path.resolve().parent.name if path.name == "tokenizer.json" else path.stem)
    # GPT-2's vocabulary is also on the hub, where anyone who has opened the model has it already.
    from_hub = name == "gpt2" and not vocabulary_path(ALIASES[name]).is_file()
    if (name in ENCODINGS or name in ALIASES) and not from_hub and not path.is_dir():
        return (yield from open_encoding(name))
    source = Source(name)
    return load_json_tokenizer((yield from source.require("tokenizer.json")), source.short_name)
