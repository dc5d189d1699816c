"""LM Workbench: tokenize, train, inspect, edit and sample language models. See docs/python.md."""

from workbench.api import chat, edit, export, inspect, load, load_tokenizer, sample, train, tune
from workbench.core.errors import WorkbenchError
from workbench.core.text.prompts import Special

__all__ = [
    "Special",
    "WorkbenchError",
    "chat",
    "edit",
    "export",
    "inspect",
    "load",
    "load_tokenizer",
    "sample",
    "train",
    "tune",
]
