"""Embeddings: a map of a model's tokens, neighbours and analogies, beside word2vec on the user's corpus."""

from dataclasses import replace
from typing import Any

from workbench.plugins import Plugin, drain


def register(plugin: Plugin) -> None:
    purpose = "Map the model's token embeddings, find neighbours and analogies, and compare with word2vec."
    plugin.add_panel("Embeddings", purpose, _panel, "Look inside")
    plugin.add_command("neighbours", neighbours)


def _panel(state: Any) -> Any:
    from .panel import EmbeddingsPanel

    return EmbeddingsPanel(state)


def neighbours(source: str, query: str, word2vec: str = "", encoding: str = "") -> None:
    """The tokens nearest to QUERY, a word or a sum such as "king - man + woman".

    SOURCE is a MODEL, or with --word2vec skip-gram or cbow, a corpus.
    """
    import workbench
    from workbench import text

    from .spaces import model_space, word2vec_space

    if word2vec:
        space = drain(word2vec_space(replace(text.Corpus.of(source), encoding=encoding or None), word2vec))
    else:
        space = model_space(workbench.load(source))
    for place, similarity in space.nearest(query):
        print(f"{similarity:.3f}  {space.labels[place]}")
