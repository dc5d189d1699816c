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
    sentences: int

    @property
    def table(self) -> list[tuple[object, ...]]:
        """A header, then a row for each language."""
        rows = [(language, *counts) for language, counts in zip(self.languages, self.tokens, strict=True)]
        return [("Language", *self.tokenizers), *rows]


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
    tokens = []
    for done, lines in enumerate(texts.values()):
        yield Progress("Counting tokens", done, len(texts))
        tokens.append([sum(len(each.encode_array(line)) for line in lines) for each in tokenizers])
    return Costs(list(texts), [each.name for each in tokenizers], tokens, len(next(iter(texts.values()))))
