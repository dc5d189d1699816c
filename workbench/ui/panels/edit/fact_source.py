"""A fact file as the user chose it, to be read on the worker."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from workbench.core.events import Job
from workbench.core.text.fact_files import read_fact_file
from workbench.core.text.facts import Fact
from workbench.core.text.hub_data import once_fetched
from workbench.core.text.records import Items
from workbench.ui.widgets.record_form import as_flags


@dataclass(frozen=True)
class FactSource:
    path: Path
    limit: int | None
    how: dict[str, Any]  # the fields of RecordOptions

    @property
    def flags(self) -> dict[str, Any]:
        return {"facts": self.path, "limit": self.limit, **as_flags(self.how)}

    def then(self, work: Callable[[Items[Fact]], Any], need: str = "target") -> Callable[[], Job[Any]]:
        return partial(once_fetched, lambda: work(read_fact_file(self.path, self.limit, need, **self.how)), self.path)
