"""What a user chooses about scoring a text. Importable without torch."""

from dataclasses import dataclass

from workbench.core.settings import Checked, setting


@dataclass(frozen=True, kw_only=True)
class TextOptions(Checked):
    tokens: int | None = setting(None, "Tokens", "Read only the first so many; by default all.", 2, 10**9)
    window: int | None = setting(None, "Window", "Tokens seen at once; by default the context, up to 1,024.", 1, 10**6)
    stride: int | None = setting(None, "Stride", "How far the window moves; by default half its length.", 1, 10**6)
    limit: int | None = None  # documents
