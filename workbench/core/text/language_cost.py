"""What the same content costs in different languages."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.storage import resource
from workbench.core.text.readers import read_whole
from workbench.core.text.tokenizer import Tokenizer

BUILT_IN_NOTE = "The built-in sentences are model-translated."


@dataclass(frozen=True)
class Costs:
    languages: list[str]
    tokenizers: list[str]
    tokens: list[list[int]]  # [language][tokenizer]
    unknown: list[list[int]]  # how many of those are the unknown token, which loses text and so looks cheap
    sentences: int

    @property
    def table(self) -> list[tuple[object, ...]]:
        """A header, then a row for each language."""
        lossy = [n for n in range(len(self.tokenizers)) if any(row[n] for row in self.unknown)]
        header = ("Language", *self.tokenizers, *(f"unknown to {self.tokenizers[n]}" for n in lossy))
        rows = zip(self.languages, self.tokens, self.unknown, strict=True)
        return [header, *((language, *counts, *(unknown[n] for n in lossy)) for language, counts, unknown in rows)]


def parallel_texts(files: Sequence[str | Path] = (), encoding: str | None = None) -> dict[str, list[str]]:
    """Sentences by language: the lines of one file a language, or the built-in ones."""
    if not files:
        return tomllib.loads(resource("parallel.toml").read_text(encoding="utf-8"))
    paths = [Path(file) for file in files]
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    texts = {
        name: [line.strip() for line in read_whole(path, encoding).split("\n") if line.strip()]
        for name, path in zip(names, paths, strict=True)
    }
    for name, lines in texts.items():
        if len(lines) != len(texts[names[0]]) or not lines:
            raise WorkbenchError(
                f"The files are not parallel: {name} has {len(lines):,} lines of text, "
                f"and {names[0]} has {len(texts[names[0]]):,}."
            )
    return texts


def language_costs(tokenizers: Sequence[Tokenizer], texts: dict[str, list[str]]) -> Job[Costs]:
    """Each sentence is encoded alone, so line breaks cost nothing."""
    tokens, unknown = [], []
    for done, lines in enumerate(texts.values()):
        yield Progress("Counting tokens", done, len(texts))
        encoded = [[token for line in lines for token in each.encode(line)] for each in tokenizers]
        tokens.append(list(map(len, encoded)))
        unknown.append(
            [sum(token == each.unknown_id for token in ids) for each, ids in zip(tokenizers, encoded, strict=True)]
        )
    return Costs(list(texts), [each.name for each in tokenizers], tokens, unknown, len(next(iter(texts.values()))))
