"""Dataclass fields that carry their own label, help and range, for forms, options and validation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, get_args, get_type_hints

from workbench.core.errors import WorkbenchError

MAX_SEED = 2**31 - 1
DEFAULT_INDEX_TOKENS = 256_000  # 4,000 passages
PUBLIC_TEXT = "hf:NeelNanda/pile-10k:train"  # the first 10,000 documents of the Pile: web pages, papers and code


@dataclass(frozen=True)
class Setting:
    label: str
    help: str
    low: float
    high: float
    choices: tuple[str, ...] = ()
    more: Callable[[], Iterable[str]] = tuple  # choices that are known only at run time


def setting(default: Any, label: str, help: str, low: float, high: float) -> Any:
    """A numeric field. A default of None means that the value is derived unless the user gives it."""
    return field(default=default, metadata={"setting": Setting(label, help, low, high)})


def one_of(default: Any, label: str, help: str, *choices: str, more: Callable[[], Iterable[str]] = tuple) -> Any:
    return field(default=default, metadata={"setting": Setting(label, help, 0, 0, choices, more)})


def described(settings: Any) -> dict[str, Setting]:
    return {each.name: each.metadata["setting"] for each in fields(settings) if "setting" in each.metadata}


def parsed(owner: type, texts: dict[str, str]) -> dict[str, Any]:
    """Settings as they were typed, each turned into its field's type. Empty ones are left out."""
    values, kinds = {}, get_type_hints(owner)
    for name, about in described(owner).items():
        if text := texts.get(name, "").strip():
            kind: Any = str if about.choices else int if int in (kinds[name], *get_args(kinds[name])) else float
            try:
                values[name] = kind(text)
            except ValueError as error:
                wanted = "a whole number" if kind is int else "a number such as 0.5"
                raise WorkbenchError(f"{about.label} must be {wanted}, not {text!r}.") from error
    return values


class Checked:
    """Base of a dataclass whose settings are refused when out of range."""

    def __post_init__(self) -> None:
        for name, about in described(self).items():
            value = getattr(self, name)
            if about.choices and value is not None and value not in about.choices and value not in about.more():
                listed = ", ".join([*about.choices, *about.more()])
                raise WorkbenchError(f"{about.label} must be one of {listed}, not {value!r}.")
            if not about.choices and value is not None and not about.low <= value <= about.high:
                raise WorkbenchError(f"{about.label} must be between {about.low:,} and {about.high:,}, not {value}.")
