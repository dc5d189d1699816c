"""Where a figure came from."""

from dataclasses import dataclass, field
from typing import Any

_BRIEF_PROMPT = 120


@dataclass(frozen=True)
class Origin:
    model: str = ""  # or the runs or tokenizers that it shows
    prompt: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # plain values, by the names that the panel shows

    @property
    def brief(self) -> str:
        """One line, for under a figure's title."""
        prompt = " ".join(self.prompt.split())
        prompt = prompt if len(prompt) <= _BRIEF_PROMPT else f"…{prompt[-_BRIEF_PROMPT:]}"
        return " · ".join(filter(None, [self.model, prompt and f"“{prompt}”"]))
