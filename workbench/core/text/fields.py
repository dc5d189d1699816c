"""The values of one record, by the roles that its layout gives them."""

import ast
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from workbench.core.errors import WorkbenchError

_NUMBER = re.compile(r"[-+]?\d{1,30}(\.\d{0,30}|,0{1,2})?(e[-+]?\d\d?)?")
_CELL_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")


def plain_number(text: str) -> str:
    """A number as a spreadsheet may write it (3.5E+00; 3,5; 1 200; 1.234,5) in plain digits. Else the text itself."""
    joined = re.sub(r"(?<=\d)[ \xa0\u202f'](?=\d{3}\b)", "", text)
    if re.fullmatch(r"-?(\d+,(\d\d?|\d{4,})|\d{1,3}(\.\d{3})+,\d+)", joined):
        joined = joined.replace(".", "").replace(",", ".")
    return as_label(joined) if _NUMBER.fullmatch(joined.casefold()) else text


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or value == {} or (isinstance(value, float) and math.isnan(value))


def as_label(value: Any) -> str:
    """A class or a place in one spelling: spreadsheets write 1 as 1.0, 1,0 or 1E+00, and true as TRUE."""
    label = str(value).strip().casefold()
    return f"{Decimal(label.replace(',', '.')).normalize() + 0:f}" if _NUMBER.fullmatch(label) else label


def structured(value: Any) -> Any:
    """A list or object that a table's cell holds as JSON, or as Python prints it. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if repr(parsed := ast.literal_eval(value.strip())) == value.strip():  # NumPy's ['a' 'b'] would fuse
                return parsed
    return value


def listed(value: Any) -> list[Any]:
    return value if isinstance(value := structured(value), list) else [] if is_empty(value) else [value]


@dataclass(frozen=True)
class Fields:
    values: dict[str, Any]
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # the file's own names, for messages
    record: Mapping[str, Any] = field(default_factory=dict)  # as it stands in the file
    unused: set[str] = field(default_factory=set)  # shared by the file's records: add whatever is passed over
    whole: dict[str, Any] = field(default_factory=dict)  # the values of all parts, where a record has several

    def get(self, role: str) -> Any:
        return None if is_empty(value := self.values.get(role)) else value

    def name(self, role: str) -> str:
        return ", ".join(self.columns.get(role, [role]))

    def missing(self, role: str) -> WorkbenchError:
        return WorkbenchError(f"{self.name(role)} is missing")

    def as_text(self, role: str, value: Any) -> str:
        if not isinstance(value, str | int | float | None):
            raise WorkbenchError(f"{self.name(role)} should be text")
        whole = isinstance(value, float) and value.is_integer()  # a column with a gap holds 1945 as 1945.0
        return "" if is_empty(value) else f"{value:.0f}" if whole else str(value).replace("\r\n", "\n")

    def text(self, role: str, required: bool = True) -> str:
        if not (text := self.as_text(role, self.get(role))) and required:
            raise self.missing(role)
        if _CELL_ERROR.fullmatch(text):
            raise WorkbenchError(f"{self.name(role)} is {text}, which stands for a missing value")
        return text

    def label(self, role: str) -> str:
        label = as_label(self.text(role))
        if re.fullmatch(r"nan|-?inf(inity)?|n/a", label):
            raise WorkbenchError(f"{self.name(role)} is {label}, which stands for a missing value")
        return label

    def texts(self, role: str) -> tuple[str, ...]:
        """A list's texts, or a lone one. Empty cells at the end are dropped, and one before them is an error."""
        texts = [self.as_text(role, each) for each in listed(self.get(role))]
        while texts and not texts[-1]:
            texts.pop()
        if "" in texts:
            raise WorkbenchError(f"one of {self.name(role)} is empty")
        return tuple(texts)
