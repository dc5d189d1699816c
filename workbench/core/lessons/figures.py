"""A picture that is kept with an answer or a workspace."""

from dataclasses import dataclass
from typing import Any

from workbench.core.lessons.origin import Origin


@dataclass(frozen=True)
class KeptFigure:
    title: str
    origin: Origin
    png: bytes  # base64 in JSON

    @property
    def caption(self) -> str:
        """Everything that is needed to make it again."""
        origin = self.origin
        parts = {"Model": origin.model, "Prompt": origin.prompt and f"“{origin.prompt}”"}
        parts["Settings"] = settings_text(origin.settings)
        return " ".join(f"{name}: {text}." for name, text in parts.items() if text)


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} ({settings_text(value)})" if isinstance(value, dict) else f"{name} = {value}"
        for name, value in settings.items()
    )
