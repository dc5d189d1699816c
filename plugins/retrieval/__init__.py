"""Retrieval: answers from the user's documents, beside the model's answer without them."""

from typing import Any

from workbench.plugins import Plugin, drain


def register(plugin: Plugin) -> None:
    plugin.add_panel("Retrieval", "Answer from your own documents, and compare with the model alone.", _panel)
    plugin.add_command("retrieve", retrieve)


def _panel(state: Any) -> Any:
    from .panel import RetrievalPanel

    return RetrievalPanel(state)


def retrieve(model: str, corpus: str, question: str, passages: int = 3) -> None:
    """Continue QUESTION with and without the passages of CORPUS that match it best."""
    import workbench

    from .answering import RetrievalOptions, answer, build_index

    options = RetrievalOptions(passages=passages)
    found = drain(answer(workbench.load(model), drain(build_index(corpus)), question, options))
    print(f"{found.prompt}\n\nWith the passages: {found.helped!r}\nWithout: {found.alone!r}")
