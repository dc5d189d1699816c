"""Downloads, from the Hugging Face hub or a URL, with progress and cancel."""

import io
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Waiting

TIMEOUT_SECONDS, _DAY_SECONDS = 10, 86_400

_SHORT_NAMES = {
    "distilgpt2": "distilbert/distilgpt2",
    **{f"gpt2{size}": f"openai-community/gpt2{size}" for size in ("", "-medium", "-large", "-xl")},
}


def hub_name(name: str) -> str:
    return _SHORT_NAMES.get(name, name)


class _CancelledError(Exception):
    pass


@dataclass
class Transfer:
    """Shared between a download's thread and the job that watches it."""

    done: float = 0
    total: float = 0
    cancelled: bool = False

    def advance(self, amount: float) -> None:
        if self.cancelled:
            raise _CancelledError
        self.done += amount


def in_background[T](label: str, work: Callable[[Transfer], T]) -> Job[T]:
    """Run blocking code that frees the interpreter on its own thread, so that no other job waits for it."""
    transfer = Transfer()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(transfer))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name=label, daemon=True).start()
    try:
        while not outcome.done():
            yield Waiting(label, transfer.done, transfer.total)
    finally:
        transfer.cancelled = True
    return outcome.result()


class Source:
    """The files of a model or tokenizer, in a local folder or a hub repository."""

    def __init__(self, name: str | Path) -> None:
        path = Path(name).expanduser()
        if not str(name).strip():
            raise WorkbenchError("Give a folder, or a hub name such as openai-community/gpt2.")
        if path.is_file():
            raise WorkbenchError(f"{name} is a file. Give the folder that holds the model.")
        self.folder = path.resolve() if path.is_dir() else None
        self.name = str(self.folder) if self.folder else hub_name(str(name))
        self.short_name = Path(self.name).name

    def at_hand(self, filename: str) -> Path | None:
        """The file, if it can be had without the network."""
        if self.folder:
            return self.folder / filename if (self.folder / filename).is_file() else None
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        try:
            cached = try_to_load_from_cache(self.name, filename)
        except HFValidationError as error:
            raise WorkbenchError(f"There is no file or folder {self.name}.") from error
        return Path(cached) if isinstance(cached, str) else None

    def find(self, filename: str) -> Job[Path | None]:
        """The file, downloaded if need be, or None if the source has none of that name."""
        found = self.at_hand(filename)
        if found or self.folder:
            return found
        return (yield from download(self.name, filename))

    def require(self, filename: str) -> Job[Path]:
        found = yield from self.find(filename)
        if found is None:
            remedy = "" if self.folder else " It is not a folder here either. Check the name."
            raise WorkbenchError(f"{self.name} has no {filename}{'' if self.folder else ' on the hub'}.{remedy}")
        return found


@contextmanager
def hub_errors(name: str) -> Iterator[None]:
    """The library's failures as the user's. Something that the hub does not have is a FileNotFoundError."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise WorkbenchError(f"{name} is gated. Accept its terms on huggingface.co, then set HF_TOKEN.") from error
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        # A mirror's bare 404 arrives wrapped, where the hub's own has a class to itself.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is not None and response.status_code == 404:
            raise FileNotFoundError(name) from error
        reason = "cannot be reached" if response is None else f"answered with HTTP {response.status_code}"
        raise WorkbenchError(
            f"{name} is not a file or folder here, and the hub {reason}. "
            "Check the name and the connection, or open a downloaded copy."
        ) from error
    except Exception as error:  # the transport's errors differ between the library's versions
        raise WorkbenchError(f"The download of {name} failed: {error}") from error


def download(name: str, filename: str, **where: Any) -> Job[Path | None]:
    """One file of a hub repository, or None if it has none of that name."""

    def work(transfer: Transfer) -> Path | None:
        from huggingface_hub import constants, hf_hub_download
        from tqdm import tqdm

        # Some mirrors set this to years, to mean no limit. That overflows the library's wait for a connection.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY_SECONDS)

        class Bar(tqdm):
            monitor_interval = 0  # or each download leaves a thread behind

            def __init__(self, **options: Any) -> None:
                super().__init__(file=io.StringIO(), total=options.get("total"))
                transfer.done, transfer.total = options.get("initial") or 0, options.get("total") or 0

            def update(self, n: float | None = 1) -> None:
                transfer.advance(n or 0)

        with suppress(FileNotFoundError), hub_errors(name):
            return Path(hf_hub_download(name, filename, tqdm_class=Bar, etag_timeout=TIMEOUT_SECONDS, **where))
        return None

    return in_background(f"Downloading {Path(name).name}: {filename}", work)
