# A one-folder build in dist/lm-workbench: pyinstaller packaging/lm-workbench.spec
from pathlib import Path

import torch
from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

root = Path(SPECPATH).parent
# Jobs and panels are imported by name, and plugins from their files, so the analysis cannot see them.
own = [".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__") for path in root.glob("workbench/**/*.py")]
analysis = Analysis(
    [str(root / "workbench" / "__main__.py")],
    pathex=[str(root)],
    datas=[
        (str(root / "resources"), "workbench/resources"),
        (str(root / "plugins"), "workbench/resources/plugins"),
        (str(root / "docs"), "workbench/resources/docs"),
        (str(root / "README.md"), "workbench/resources"),
        (str(root / "workbench/core/__init__.pyi"), "workbench/core"),
        *collect_data_files("chardet"),
        *copy_metadata("lm-workbench"),
    ],
    hiddenimports=[*own, "bm25s", *collect_submodules("chardet"), *collect_submodules("tiktoken_ext")],
    excludes=["transformers", "peft", "trl", "datasets", "pandas", "pytest", "mypy", "tkinter", "triton"],
)


def is_needed(entry):
    """Not torch's own test programs, nor ONNX Runtime's CUDA provider beside a torch that has no CUDA."""
    path = Path(entry[0])
    if path.parts[:2] in (("torch", "test"), ("torch", "bin")):
        return path.stem == "torch_shm_manager"
    return torch.version.cuda or "providers_cuda" not in path.name


program = EXE(PYZ(analysis.pure), analysis.scripts, exclude_binaries=True, name="workbench")
COLLECT(program, list(filter(is_needed, analysis.binaries + analysis.datas)), name="lm-workbench")
