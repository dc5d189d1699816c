"""The built-in panels, added as a plugin's are. Each is imported when first shown, so the window opens sooner."""

from importlib import import_module
from typing import Any

from workbench.core.plugins import Plugin

_PURPOSES = {
    "Tokens": "See how a text is cut into tokens, why, and what it costs.",
    "Train": "Train a small model and watch it learn.",
    "Walkthrough": "Follow the prompt through the model, one operation at a time, with its real numbers.",
    "Attention": "See which earlier tokens each head of a model reads from.",
    "Memory": "See which feed-forward neurons fire on a token, what triggers them and which words they promote.",
    "Features": "Train or open a sparse dictionary, whose features are often clearer than neurons.",
    "Prediction": "See how a prediction forms through the layers, and which heads and neurons write it.",
    "Circuits": "Ask why a model gave an answer: find the heads and neurons that carry it, and how they connect.",
    "Edit": "Find where a fact is kept, rewrite it with a rank-one change, and see what else moved.",
    "Directions": "Find the direction that tells two sets of texts apart, probe for it, and steer by it.",
    "Sample": "Let a model continue the prompt, see how likely each choice was, and steer it.",
    "Evaluate": "Measure a model on texts and tasks, and see what a prompt, an edit or training did to it.",
    "Tune": "Take a base model to an assistant: instructions, task heads, preferences and distillation.",
}
_GROUPS = {
    "Directions": "Change",
    "Tokens": "Text",
    "Train": "Train",
    "Tune": "Train",
    "Edit": "Change",
    "Sample": "Use",
    "Evaluate": "Use",
}


def register(plugin: Plugin) -> None:
    for title, purpose in _PURPOSES.items():

        def build(state: Any, title: str = title) -> Any:
            return getattr(import_module(f"workbench.ui.panels.{title.lower()}.panel"), f"{title}Panel")(state)

        plugin.add_panel(title, purpose, build, _GROUPS.get(title, "Look inside"))
