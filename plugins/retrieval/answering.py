"""Passages, their BM25 index, and the prompt that they make."""

import re
from dataclasses import dataclass
from typing import Any

from workbench import WorkbenchError, sampling, text
from workbench.plugins import Checked, Job, Progress, setting

_PASSAGE_WORDS, _MOST_PASSAGES = 80, 500_000


@dataclass(frozen=True, kw_only=True)
class RetrievalOptions(Checked):
    passages: int = setting(3, "Passages", "The most passages put before the question.", 1, 20)
    max_tokens: int = setting(16, "Tokens", "The length of each answer.", 1, 500)


@dataclass(frozen=True)
class Index:
    passages: dict[str, str]  # each text, and the file that it was first seen in
    bm25: Any


@dataclass(frozen=True)
class Answers:
    passages: list[tuple[float, str, str]]  # score, file and text of those that fit the context
    prompt: str
    helped: str
    alone: str


def _words(passage: str) -> list[str]:
    return re.findall(r"\w+", passage.casefold())


def build_index(corpus: Any) -> Job[Index]:
    """A passage is a line, or 80 words of a longer one."""
    import bm25s

    passages: dict[str, str] = {}
    for name, block in text.blocks(corpus):
        yield Progress("Reading the documents")
        for line in block.splitlines():
            words = line.split()
            for start in range(0, len(words), _PASSAGE_WORDS):
                passages.setdefault(" ".join(words[start : start + _PASSAGE_WORDS]), name)
        if len(passages) > _MOST_PASSAGES:
            raise WorkbenchError(f"The documents hold more than {_MOST_PASSAGES:,} passages, the limit.")
    worded = list(map(_words, passages))
    if not any(worded):
        raise WorkbenchError("The documents hold no words.")
    bm25 = bm25s.BM25()
    bm25.index(worded, show_progress=False)
    return Index(passages, bm25)


def answer(model: Any, index: Index, question: str, options: RetrievalOptions) -> Job[Answers]:
    """Greedy. The best passage stands nearest the question, and those that the context cannot hold are dropped."""
    if not _words(question):
        raise WorkbenchError("Write a question, or the start of its answer, as the prompt.")
    scores, texts = index.bm25.get_scores(_words(question)), list(index.passages)
    found = [
        (float(scores[n]), index.passages[texts[n]], texts[n])
        for n in (-scores).argsort(kind="stable")[: options.passages]
        if scores[n]
    ]

    def prompt_of(passages: list[tuple[float, str, str]]) -> str:
        return "".join(f"{passage}\n" for *_, passage in reversed(passages)) + question

    def ids_of(prompt: str) -> list[int]:
        if model.tokenizer.settings.get("chat_template"):
            return sampling.chat_ids(model.tokenizer, [{"role": "user", "content": prompt}])
        return list(model.encode(prompt))

    while found and len(ids_of(prompt_of(found))) + options.max_tokens > model.network.config.context:
        found.pop()
    greedy, said = sampling.SampleOptions(max_tokens=options.max_tokens, temperature=0), []
    for prompt in (prompt_of(found), question):
        said.append((yield from sampling.sample_job(model, ids_of(prompt), greedy, details=False)).text)
    return Answers(found, prompt_of(found), *said)
