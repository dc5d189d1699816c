"""Dataclass fields that carry their own label, help and range, for forms, options and validation."""

from dataclasses import dataclass, field, fields
from typing import Any

from workbench.core.errors import WorkbenchError

MAX_SEED = 2**31 - 1
DEFAULT_INDEX_TOKENS = 250_000


@dataclass(frozen=True)
class Setting:
    label: str
    help: str
    low: float
    high: float


def setting(default: Any, label: str, help: str, low: float, high: float) -> Any:
    """A numeric field. A default of None means that the value is derived unless the user gives it."""
    return field(default=default, metadata={"setting": Setting(label, help, low, high)})


def described(settings: Any) -> dict[str, Setting]:
    return {each.name: each.metadata["setting"] for each in fields(settings) if "setting" in each.metadata}


class Checked:
    """Base of a dataclass whose settings are refused when out of range."""

    def __post_init__(self) -> None:
        for name, about in described(self).items():
            value = getattr(self, name)
            if value is not None and not about.low <= value <= about.high:
                raise WorkbenchError(f"{about.label} must be between {about.low:,} and {about.high:,}, not {value}.")
