"""Layouts: which field of a record plays which role. resources/layouts.toml lists them, and explains its keys."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import dropwhile
from string import Template
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.storage import resource
from workbench.core.text.fields import Fields, as_label, is_empty, listed
from workbench.core.text.record_files import Header, folded

_MAIN_ROLES = ("subject", "prompt", "messages", "choices", "answer", "chosen", "rejected", "label", "contrast")
_FITTING_SHARE = 0.8  # of the first records, so that a few bad ones do not hide a layout


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str
    kind: str
    fields: dict[str, str]
    optional: dict[str, str] = field(default_factory=dict)
    derived: dict[str, str] = field(default_factory=dict)
    general: bool = False
    named: str = ""
    when: str = ""
    each: str = ""
    alone: bool = False
    unnamed: list[str] = field(default_factory=list)
    last_cell: str = ""
    template: str = "{prompt}"
    key: str | None = None
    words: dict[str, str] = field(default_factory=dict)
    final: str = ""

    @property
    def roles(self) -> dict[str, str]:
        return self.fields | self.optional | self.fields  # the needed ones first


@cache
def layouts() -> list[Layout]:
    table = tomllib.loads(resource("layouts.toml").read_text(encoding="utf-8"))
    usual = table.pop("usual")
    for entry in table.values():
        entry |= table.get(entry.pop("like", ""), {}) | entry
        for part in entry.keys() & {"fields", "optional"}:
            entry[part] = {role: Template(names).substitute(usual) for role, names in entry[part].items()}
    return [Layout(name=name, **entry) for name, entry in table.items()]


def layout_names(kinds: Collection[str]) -> list[str]:
    return [each.name for each in layouts() if each.kind in kinds]


@cache
def _expressions() -> Any:
    from minijinja import Environment

    filters: dict[str, Any] = {
        "sub": lambda text, pattern, new: re.sub(pattern, new, text),
        "listed": listed,
    }
    return Environment(filters=filters, undefined_behavior="strict")


def _evaluate(expression: str, values: dict[str, Any]) -> Any:
    try:
        return _expressions().eval_expr(expression, **values)
    except (RuntimeError, TypeError) as error:  # the library's error is a RuntimeError
        raise WorkbenchError("it does not have the form that this layout expects") from error


def _at(value: Any, path: str) -> Any:
    name, _, rest = path.partition(".")
    if isinstance(value, list):
        return [_at(item, path) for item in value]
    if not isinstance(value, dict):
        return None
    by_name = {folded(str(key)): inner for key, inner in reversed(value.items())}
    if path in by_name or not rest:  # a flattened table has the dots in its header
        return by_name.get(path)
    return _at(by_name.get(name), rest)


def _parts(record: dict[str, Any], path: str) -> list[dict[str, Any]]:
    """A copy of the record for each item of the list at `path`, with that item in the list's place."""
    name, _, rest = path.partition(".")
    key = next((each for each in record if folded(each) == name), None)
    if key is None or not isinstance(record[key], list):
        return [record]
    items = [part for item in record[key] for part in (_parts(item, rest) if isinstance(item, dict) else [item])]
    return [{**record, key: item} for item in items] or [record]


@dataclass(frozen=True)
class Match:
    """A layout, with the columns that play each of its roles in one file."""

    layout: Layout
    columns: dict[str, list[str]]
    doubts: dict[str, list[str]]  # roles that more than one column could play

    @cached_property
    def used(self) -> set[str]:
        return {path for paths in self.columns.values() for path in paths}

    def values(self, record: dict[str, Any]) -> dict[str, Any]:
        found = {role: [_at(record, path) for path in self.columns.get(role, ())] for role in self.layout.roles}
        return {role: each if len(each) > 1 else next(iter(each), None) for role, each in found.items()}

    def parts(self, record: dict[str, Any]) -> list[dict[str, Any]]:
        return _parts(record, self.layout.each) if self.layout.each else [record]

    def read(self, part: dict[str, Any], whole: dict[str, Any], unused: set[str]) -> Fields:
        values = self.values(part)
        fields = Fields(values, self.columns, part, unused, values if part is whole else self.values(whole))
        for role in self.layout.fields:
            if is_empty(values[role]):
                raise fields.missing(role)
        values |= {role: _evaluate(expression, values) for role, expression in self.layout.derived.items()}
        return fields

    def unused(self, value: Any, above: str = "") -> Iterator[str]:
        """The fields that hold something and play no role."""
        for item in value if isinstance(value, list) else [value]:
            for name, inner in item.items() if isinstance(item, dict) else ():
                path = above + folded(str(name))
                if path in self.used or is_empty(inner):
                    continue
                if any(each.startswith(f"{path}.") for each in self.used):
                    yield from self.unused(inner, f"{path}.")
                else:
                    yield path

    def suits(self, sample: Sequence[dict[str, Any]]) -> bool:
        """Whether the records hold what the layout expects, and not only its names."""
        layout = self.layout

        def fits(record: dict[str, Any]) -> bool:
            try:
                values = self.values(record)
                known = not layout.words or as_label(values["answer"]) in (*layout.words, "-1")
                return known and (not layout.when or bool(_evaluate(layout.when, values)))
            except WorkbenchError:
                return False

        return not (layout.when or layout.words) or sum(map(fits, sample)) >= _FITTING_SHARE * len(sample)


def _overlap(path: str, other: str) -> bool:
    """Whether they are one field, or one holds the other."""
    return f"{path}.".startswith(f"{other}.") or other.startswith(f"{path}.")


def _candidates(names: str, present: Sequence[str]) -> list[list[str]]:
    """Each way to fill a role. A pattern such as option[0-9] takes all of its columns, if there are several."""
    found = []
    for name in names.split("|"):
        columns = sorted(path for path in present if fnmatchcase(path, name)) if "[" in name else [name]
        if len(columns) > 1 if "[" in name else name in present:
            found.append(columns)
    return [each for each in found if not any(other[0].startswith(f"{each[0]}.") for other in found)]


def _match(layout: Layout, present: Sequence[str], given: Mapping[str, list[str]]) -> Match | None:
    if not given.keys() <= layout.roles.keys() or (layout.alone and len(present) > 1 and not given):
        return None
    columns, rivals = dict(given), {}
    for role, names in layout.roles.items():
        taken = {path for paths in columns.values() for path in paths}
        free = [each for each in _candidates(names, present) if taken.isdisjoint(each)]
        if role not in given and free:
            columns[role], rivals[role] = free[0], free[1:]
        elif role not in given and role in layout.fields:
            return None
    taken = {path for paths in columns.values() for path in paths}
    doubts = {role: [",".join(x) for x in rivals.get(role, ()) if taken.isdisjoint(x)] for role in layout.fields}
    return Match(layout, columns, {role: [",".join(columns[role]), *each] for role, each in doubts.items() if each})


class Recogniser:
    """Finds a file's layout among those of some kinds, or among those that the user's choices leave."""

    def __init__(self, kinds: Collection[str], layout: str | None = None, columns: Mapping[str, str] = {}) -> None:
        self._given = {role: list(map(folded, text.split(","))) for role, text in columns.items() if text}
        self._chosen, self._layouts = bool(layout), [each for each in layouts() if each.kind in kinds]
        if layout:
            self._layouts = [each for each in self._layouts if folded(each.name) == folded(layout)]
            if not self._layouts:
                raise WorkbenchError(f"There is no layout {layout!r} for this. Use {'; '.join(layout_names(kinds))}.")
        elif self._given:
            self._layouts = [each for each in self._layouts if each.general]
        roles = dict.fromkeys(role for each in self._layouts for role in each.roles)
        if unknown := self._given.keys() - roles:
            raise WorkbenchError(f"There is no role {min(unknown)!r}. Use {', '.join(roles)}.")
        self.header = Header(self._is_header, self._names_for)

    def _matches(self, present: Sequence[str]) -> list[Match]:
        if any(path not in present for paths in self._given.values() for path in paths):
            return []
        return [match for each in self._layouts if (match := _match(each, present, self._given))]

    def _is_header(self, names: Sequence[str]) -> bool:
        return bool(self._matches(list(map(folded, names))))

    def _names_for(self, cells: Sequence[str]) -> Sequence[str]:
        cells = list(dropwhile(is_empty, reversed(cells)))[::-1]
        fitting = (x for x in layouts() if x.unnamed and len(x.unnamed) == len(cells) and self._matches(x.unnamed))
        return next((each.unnamed for each in fitting if re.fullmatch(each.last_cell, cells[-1].strip())), ())

    def best(self, source: str, present: Sequence[str], sample: Sequence[dict[str, Any]]) -> Match | None:
        """The layout that accounts for most of the fields. `source` is the file's name, with its folder's."""

        def is_named(layout: Layout) -> bool:
            return bool(re.search(rf"(?<![a-z])({layout.named})(?![a-z])", source.lower()))

        def rank(match: Match) -> tuple[int, ...]:
            layout = match.layout
            covered = sum(any(_overlap(path, each) for each in match.used) for path in present)
            usual = sum(paths in _candidates(layout.roles[role], paths) for role, paths in self._given.items())
            return covered, bool(layout.named), bool(layout.when), not layout.general, usual

        matches = self._matches(present)
        if not self._chosen:
            matches = [x for x in matches if (not x.layout.named or is_named(x.layout)) and x.suits(sample)]
        if not matches:
            return None
        top = max(map(rank, matches))
        first, *tied = [each for each in matches if rank(each) == top]
        if rivals := [each.layout.name for each in tied if each.used != first.used or not each.layout.general]:
            names = " or as ".join([first.layout.name, *rivals])
            raise WorkbenchError(f"{source} could be read as {names}. Choose its layout (--layout).")
        for role, columns in first.doubts.items():
            raise WorkbenchError(
                f"In {source}, the {role} could be {' or '.join(columns)}. Choose one (--role {role}={columns[0]})."
            )
        return first

    def expected(self) -> str:
        """What to do about a file that nothing matches."""
        if self._chosen:
            return f"That layout needs {', '.join(self._layouts[0].fields.values())[:300]}."
        plain = (each for each in self._layouts if each.general)
        roles = dict.fromkeys(role for each in plain for role in each.fields if role in _MAIN_ROLES)
        return f"Name the column for each role that it has (--role ROLE=COLUMN): {', '.join(roles)}."
