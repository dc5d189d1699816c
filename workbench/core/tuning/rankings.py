"""Rankings of samples, by the user or by a judge model, as a file that `reward`, `dpo` and `kto` read. No torch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from workbench.core.errors import WorkbenchError
from workbench.core.storage import FORMAT_VERSION, append_json_line, check_version, data_dir


@dataclass(frozen=True)
class ModelLabel:
    """The mark of a ranking that no person made."""

    judge: str
    principle: str
    probabilities: tuple[float, float]  # that the judge gave the preferred answer, when shown first and second
    orders_agree: bool
    self_agreement: tuple[int, int]  # in the judging that wrote it: the pairs on which the orders agreed, and all


@dataclass(frozen=True)
class Ranking:
    prompt: str
    ranking: list[str]  # from the best down
    model_labelled: ModelLabel | None = None
    format_version: int = FORMAT_VERSION


def rankings_path() -> Path:
    return data_dir() / "rankings.jsonl"


def save_ranking(prompt: str, answers: Sequence[str]) -> int:
    """From the best down. Returns how many rankings there are."""
    if not prompt.strip() or len(set(answers)) < 2:
        raise WorkbenchError("A ranking needs a prompt and two different answers or more.")
    append_json_line(rankings_path(), {"prompt": prompt, "ranking": list(dict.fromkeys(answers))})
    return len(rankings_path().read_bytes().splitlines())


def read_rankings(file: str | Path | None = None) -> list[Ranking]:
    """From the oldest on. A damaged line is passed over; `tune` names it."""
    path = Path(file).expanduser() if file else rankings_path()
    lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines() if path.exists() else []
    found = []
    for line in lines:
        with suppress(ValueError, RecursionError):
            found.append(msgspec.json.decode(line, type=Ranking))
    for each in found:
        check_version({"format_version": each.format_version}, path)
    if path.suffix != ".jsonl" or (file and any(map(bytes.strip, lines)) and not found):
        raise WorkbenchError(f"{path} is not a file of rankings: a .jsonl file with a prompt and a ranking a line.")
    return found
