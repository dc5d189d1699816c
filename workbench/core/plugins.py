"""Finding plugins, holding what they add, and switching off one that fails. No torch or Qt here."""

import logging
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from workbench.core.storage import data_dir, resource

ENTRY_POINTS = "lm_workbench.plugins"


@dataclass(frozen=True)
class PanelEntry:
    title: str
    purpose: str
    build: Callable[[Any], Any]  # from the window's state to the panel; called when it is first shown
    group: str  # its heading in the rail


@dataclass
class Plugin:
    """What a plugin's `register(plugin)` is given. Import torch and Qt inside what you add, not at the top."""

    name: str
    place: Path | None = None  # its file or folder
    failure: str | None = None  # once set, nothing that it added is offered
    added: dict[str, dict[str, Any]] = field(default_factory=dict)

    def _add(self, kind: str, name: str, thing: Any) -> None:
        self.added.setdefault(kind, {})[name] = thing

    def add_panel(self, title: str, purpose: str, build: Callable[[Any], Any], group: str = "More") -> None:
        self._add("panel", title, PanelEntry(title, purpose, build, group))

    def add_filter(self, name: str, change: Callable[[Any, Any], Any]) -> None:
        """`change(logits [B, V], ids so far [B, T])` returns new logits. It may be called more than once per token."""
        self._add("filter", name, change)

    def add_edit_method(self, name: str, method: Callable[[Any, Any, Any], Any]) -> None:
        """`method(model, statement, options)` returns an Update, or is a job that does."""
        self._add("edit method", name, method)

    def add_tokenizer(self, name: str, build: Callable[[], Any]) -> None:
        """`build()` returns a `tokenizers.Tokenizer`."""
        self._add("tokenizer", name, build)

    def add_command(self, name: str, command: Callable[..., None]) -> None:
        """A function whose annotated parameters become the command's arguments and options."""
        self._add("command", name, command)

    def switch_off(self, error: BaseException) -> str:
        self.failure = f"The plugin {self.name} failed and was switched off: {type(error).__name__}: {error}"
        logging.getLogger("workbench.plugins").warning(self.failure, exc_info=error)
        return self.failure


_loaded: dict[Path, list[Plugin]] = {}
_loading = threading.RLock()


def plugin_folder() -> Path:
    return data_dir() / "plugins"


def _import_path(path: Path) -> ModuleType:
    name = f"workbench_plugin_{path.stem}"
    spec = spec_from_file_location(name, path / "__init__.py" if path.is_dir() else path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _start(plugin: Plugin, load: Callable[[], Any]) -> Plugin:
    try:
        found = load()
        register = getattr(found, "register", found)
        if plugin.place is None:
            file = Path(register.__code__.co_filename)
            plugin.place = file.parent if file.stem == "__init__" else file
        register(plugin)
    except (Exception, SystemExit) as error:
        plugin.switch_off(error)
    return plugin


def plugins() -> list[Plugin]:
    """The bundled ones, those installed with an entry point, and those in the user's folder."""
    with _loading:
        if (own := plugin_folder()) not in _loaded:
            found = _loaded[own] = []
            paths = [path for folder in (resource("plugins"), own) for path in sorted(folder.glob("[!._]*"))]
            for path in paths:
                if path.suffix == ".py" or (path / "__init__.py").is_file():
                    found.append(_start(Plugin(path.stem, path), lambda path=path: _import_path(path)))  # type: ignore[misc]
            found += [_start(Plugin(point.name), point.load) for point in entry_points(group=ENTRY_POINTS)]
        return _loaded[own]


def added(kind: str) -> dict[str, Any]:
    return {
        name: each for plugin in plugins() if not plugin.failure for name, each in plugin.added.get(kind, {}).items()
    }


def blame(error: BaseException) -> str | None:
    """If an unexpected error passed through a plugin's code, switch that plugin off and say so."""
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    for plugin in _loaded.get(plugin_folder(), ()):
        if plugin.place and any(file.is_relative_to(plugin.place) for file in files):
            return plugin.switch_off(error)
    return None
