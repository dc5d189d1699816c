"""The figures by which edits are judged, and their file. Importable without torch."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.core.editing.request import with_preset
from workbench.core.errors import WorkbenchError
from workbench.core.storage import append_json_line, check_version

if TYPE_CHECKING:
    from workbench.core.model.model import Model

GROUPS = ("efficacy", "paraphrase", "neighborhood")
METRICS = (*GROUPS, "score", "portability", *(f"{group}_top1" for group in GROUPS), "fluency")
Measures = dict[str, float | None]  # of one fact; None where it has no such prompts
_RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # the ends of a 95% bootstrap interval over facts
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high

    def __str__(self) -> str:
        digits = 2 if 0 < self.high < 10 else 1
        return f"{self.value:.{digits}f} ({self.low:.{digits}f} to {self.high:.{digits}f})"


def estimates(measured: Sequence[Measures]) -> dict[str, Estimate | None]:
    """Rates from 0 to 100. The score is the harmonic mean of those of the three that the facts allow."""
    picks = np.random.default_rng(0).multinomial(len(measured), [1 / len(measured)] * len(measured), _RESAMPLES)
    weights, means = np.vstack([np.ones(len(measured)), picks]), {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for name in METRICS:
            values = np.array([each.get(name) for each in measured], dtype=float)
            if not np.isnan(values).all():
                scale = 1 if name == "fluency" else 100
                means[name] = scale * (weights @ np.nan_to_num(values)) / (weights @ ~np.isnan(values))
        means["score"] = 1 / np.mean([1 / means[group] for group in GROUPS if group in means], axis=0)
    found = {name: Estimate(float(x[0]), *np.nanpercentile(x[1:], [2.5, 97.5]).tolist()) for name, x in means.items()}
    return {name: found.get(name) for name in METRICS}


@dataclass(frozen=True, kw_only=True)
class Scores:
    variant: str
    preset: str
    layer: int | None
    seed: int
    facts: int
    refused: int
    seconds_per_edit: float
    before: dict[str, Estimate | None]
    after: dict[str, Estimate | None]

    @property
    def title(self) -> str:
        return with_preset(self.variant, self.preset)


@dataclass(frozen=True, kw_only=True)
class Kept:
    """A file of facts, all in one model."""

    model: Model
    scores: Scores
    perplexity_before: float
    perplexity_after: float
    missed: list[str]  # the prompts whose new answer is not the likeliest
    fault: str | None


def score_table(rows: Sequence[Scores]) -> list[list[object]]:
    """With a header, and the unedited model first."""

    def figures(found: dict[str, Estimate | None]) -> list[object]:
        return [found[name] or "" for name in METRICS]

    names = [name.replace("_top1", ", top-1").capitalize() for name in METRICS]
    return [
        ["Variant", "Layer", "Seed", "Facts", "Refused", "s per edit", *names],
        *(["unedited", "", "", each.facts, "", "", *figures(each.before)] for each in rows[:1]),
        *(
            [r.title, "auto" if r.layer is None else r.layer, r.seed, r.facts, r.refused, r.seconds_per_edit]  # noqa: RUF005
            + figures(r.after)
            for r in rows
        ),
    ]


class ScoreLog:
    """JSON Lines with a record for each fact and setting. A run skips those that it finds there."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._records = path, {}
        lines = path.read_bytes().splitlines() if path and path.exists() else []
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line)
                self._records[self._key(record)] = record
            except (ValueError, KeyError, TypeError) as error:
                torn = line[: len(_OPENING)] == _OPENING[: len(line)]  # by a kill, or an empty line
                if not torn:
                    raise WorkbenchError(f"{path}, line {number}: this is not a log of edit scores.") from error
            else:
                check_version(record, Path(str(path)))

    @staticmethod
    def _key(record: dict[str, Any]) -> str:
        return json.dumps([record["model"], record["settings"], record["fact"]], sort_keys=True)

    def find(self, **identity: Any) -> dict[str, Any] | None:
        return self._records.get(self._key(identity))

    def append(self, **record: Any) -> dict[str, Any]:
        if self._path:
            append_json_line(self._path, record)
        return record


_OPENING = b'{"format_version": '
