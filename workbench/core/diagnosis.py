"""What this installation has and lacks."""

import platform
import subprocess
from contextlib import suppress
from importlib import import_module
from importlib.metadata import PackageNotFoundError, requires, version
from typing import Any

import psutil
from packaging.requirements import Requirement

from workbench.core.plugins import plugin_folder, plugins
from workbench.core.storage import cache_dir, data_dir, own_command
from workbench.core.upkeep import log_path

# module: what needs it
_NEEDS = {
    "torch": "every model",
    "tokenizers": "models' tokenizers",
    "tiktoken": "OpenAI's encodings",
    "safetensors": "model files",
    "huggingface_hub": "downloads",
    "onnx": "the fast CPU engines and ONNX export",
    "onnxruntime": "the fast CPU engines and ONNX export",
    "minijinja": "chat and record files",
    "chardet": "text files",
    "pyarrow": "Parquet files",
    "python_calamine": "Excel files",
    "constriction": "compression",
    "sklearn": "classification baselines",
    "rensa": "finding near duplicates",
    "pypdf": "PDF files",
    "docx": "Word files",
    "inscriptis": "HTML files",
    "bm25s": "retrieval",
    "PySide6": "the window",
    "pyqtgraph": "the window",
}


def _window_fault() -> str | None:
    """Qt aborts the process when it cannot start, so a child tries."""
    tried = subprocess.run([*own_command(), "try-qt"], capture_output=True, text=True, errors="replace")
    return (tried.stderr.strip().splitlines() or ["Qt did not start"])[0] if tried.returncode else None


def _wrong_versions() -> list[str]:
    wrong = []
    for needed in map(Requirement, requires("lm-workbench") or ()):
        with suppress(PackageNotFoundError):  # a library that is absent is named when its import fails
            applies = not needed.marker or needed.marker.evaluate({"extra": ""})
            if applies and not needed.specifier.contains(found := version(needed.name), prereleases=True):
                wrong.append(f"{needed.name}{needed.specifier}: {found} is installed")
    return wrong


def diagnose() -> dict[str, Any]:
    versions = {"system": platform.platform(), "python": platform.python_version()}
    missing, devices = [], [f"cpu ({psutil.cpu_count()} threads, {psutil.virtual_memory().total / 1e9:.0f} GB)"]
    for name, purpose in {"workbench": "", **_NEEDS}.items():
        try:
            module = import_module(name)
            versions[name] = str(
                getattr(module, "__version__", "") or version({"workbench": "lm-workbench"}.get(name, name))
            )
        except PackageNotFoundError:
            versions[name] = "present"
        except Exception as error:  # a broken binary raises all sorts
            missing.append(f"{name}, for {purpose}: {error}")
    if "torch" in versions:
        from workbench.core.model.devices import accelerators, device_fault

        torch = import_module("torch")
        for name in accelerators():
            about = ""
            if name != "mps":
                card = torch.cuda.get_device_properties(name)
                about = (
                    f" ({card.name}, compute capability {card.major}.{card.minor}, {card.total_memory / 1e9:.0f} GB)"
                )
            devices.append(name + about)
            if fault := device_fault(name):
                missing.append(f"a build of torch that suits {name}: {fault}")
    if "PySide6" in versions and (fault := _window_fault()):
        missing.append(f"a display or Qt's system libraries, for the window: {fault}")
    return {
        "versions": versions,
        "devices": devices,
        "folders": {"data": data_dir(), "cache": cache_dir(), "plugins": plugin_folder(), "log": log_path()},
        "plugins": [each.name for each in plugins() if not each.failure],
        "missing": missing + _wrong_versions() + [each.failure for each in plugins() if each.failure],
    }
