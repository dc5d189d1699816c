"""What a link in a lesson restores. It is written as TOML, in a `view` block."""

import tomllib
from typing import Annotated, Any

import msgspec
import tomli_w

from workbench.core.errors import WorkbenchError

_Index = Annotated[int, msgspec.Meta(ge=0)] | None
_SELECTION = ("token", "layer", "head", "neuron", "feature")


class LessonView(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A model, corpus or prompt that is left out stays as the student has it."""

    model: str | None = None  # a hub name, "facts", or a workspace among the lesson's files
    corpus: str | None = None  # "facts", or one of the lesson's files
    prompt: str | None = None
    special: bool = False
    answer: str = ""
    token: _Index = None
    layer: _Index = None
    head: _Index = None
    neuron: _Index = None
    feature: _Index = None
    panel: str | Annotated[list[str], msgspec.Meta(max_length=2)] = []
    states: dict[str, dict[str, Any]] = {}  # in the TOML, each is a table named after its panel

    @property
    def panels(self) -> list[str]:
        return [self.panel] if isinstance(self.panel, str) else self.panel

    @property
    def selection(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in _SELECTION if getattr(self, name) is not None}

    @property
    def fields(self) -> dict[str, Any]:
        """As the TOML has them."""
        fields = msgspec.to_builtins(self)
        states = fields.pop("states", {})
        return fields | states

    def block(self, name: str) -> str:
        """Strings are written on one line, so no prompt can close the fence."""
        return f"```view {name}\n{tomli_w.dumps(self.fields)}```\n"


def parse_view(text: str) -> LessonView:
    try:
        stored = tomllib.loads(text)
        states = {title: each for title, each in stored.items() if isinstance(each, dict)}
        fields = {name.lower(): each for name, each in stored.items() if name not in states}
        return msgspec.convert({"states": states} | fields, LessonView)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise WorkbenchError(str(error).replace("`$.", "`")) from error
