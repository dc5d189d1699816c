"""The application's own files: the caches and the log."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from workbench.core.errors import WorkbenchError, explain
from workbench.core.plugins import blame
from workbench.core.storage import cache_dir, data_dir, is_claimed, is_in_use

CACHES = {
    "models": "Key statistics, trigger indexes and int8 weights",
    "graphs": "ONNX graphs",
    "tokens": "Encoded corpora",
    "vocabularies": "OpenAI's vocabularies",
    "datasets": "Which downloaded files make up each hub data set",
    "fact-worlds": "The fact world's text",
}
_LOG_BYTES = 1_000_000


def cache_sizes() -> dict[str, int]:
    def size(path: Path) -> int:
        with suppress(OSError):  # another window may have just replaced it
            return path.stat().st_size if path.is_file() else 0
        return 0

    return {name: sum(map(size, (cache_dir() / name).rglob("*"))) for name in CACHES}


def clear_caches(names: Iterable[str] = CACHES) -> None:
    """What a job is writing or reading stays, as do files in use, which Windows will not delete."""
    names = list(names)
    if unknown := set(names) - CACHES.keys():
        raise WorkbenchError(f"There is no cache {min(unknown)!r}. Use {', '.join(CACHES)}.")
    for name in names:
        _clear(cache_dir() / name)


def _clear(path: Path) -> None:
    with suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        elif not (is_in_use(path) or is_claimed(path)):
            for each in path.iterdir():
                _clear(each)
            path.rmdir()


def log_path() -> Path:
    return data_dir() / "workbench.log"


def record_failure(error: BaseException) -> str:
    """One line about any failure. An unexpected one is also written to the log."""
    if message := explain(error):
        return message
    culprit, logger = blame(error), logging.getLogger("workbench")
    with suppress(OSError):  # a full disk must not hide the first failure
        log_path().parent.mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(log_path(), maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logger.addHandler(handler)
        logger.error(culprit or "Unexpected error", exc_info=error)
        logger.removeHandler(handler)
        handler.close()
    return f"{culprit or f'Unexpected {type(error).__name__}: {error}'} (details in {log_path()})"
