"""The user's rankings of samples, as a file that `reward`, `dpo` and `kto` read. No torch here."""

from collections.abc import Sequence
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.storage import append_json_line, data_dir


def rankings_path() -> Path:
    return data_dir() / "rankings.jsonl"


def save_ranking(prompt: str, answers: Sequence[str]) -> int:
    """From the best down. Returns how many rankings there are."""
    if not prompt.strip() or len(set(answers)) < 2:
        raise WorkbenchError("A ranking needs a prompt and two different answers or more.")
    append_json_line(rankings_path(), {"prompt": prompt, "ranking": list(dict.fromkeys(answers))})
    return len(rankings_path().read_bytes().splitlines())
