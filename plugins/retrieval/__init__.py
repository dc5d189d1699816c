"""Retrieval: answers from the user's documents, beside the model's answer without them."""

from dataclasses import replace
from typing import Any

from workbench.plugins import Plugin, drain


def register(plugin: Plugin) -> None:
    plugin.add_panel("Retrieval", "Answer from your own documents, and compare with the model alone.", _panel, "Use")
    plugin.add_command("retrieve", retrieve)


def _panel(state: Any) -> Any:
    from .panel import RetrievalPanel

    return RetrievalPanel(state)


def retrieve(model: str, corpus: str, question: str, passages: int = 3, encoding: str = "", patch: str = "") -> None:
    """Continue QUESTION with and without the passages of CORPUS that match it best."""
    import workbench
    from workbench import editing, text

    from .answering import RetrievalOptions, answer, build_index

    options = RetrievalOptions(passages=passages)
    opened = editing.apply_patch(workbench.load(model), patch) if patch else workbench.load(model)
    index = drain(build_index(replace(text.Corpus.of(corpus), encoding=encoding or None)))
    found = drain(answer(opened, index, question, options))
    print(f"{found.prompt}\n\nWith the passages: {found.helped!r}\nWithout: {found.alone!r}")
