"""Set up LM Workbench in .venv if need be, then run it.

python packaging/launch.py            the window
python packaging/launch.py test       the tests (further arguments go to pytest)
python packaging/launch.py sample ... any other workbench command
"""

from __future__ import annotations

import ctypes.util
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PINS = ROOT / "packaging" / "pins.txt"
CONSTRAINTS = ENVIRONMENT / "constraints.txt"  # the pins, as they hold on this machine
VERSION = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
TORCH = "2.16.0"
FOR_MACOS_13 = {"torch": "2.11.0", "PySide6_Essentials": "6.11.3", "shiboken6": "6.11.3"}  # the last with wheels
OLDEST_FOR_NEW_CUDA = 7.5  # compute capability. Before it (GTX 9xx and 10xx, V100), only the CUDA 12.6 build runs.

# library: (Debian and Ubuntu, Fedora, Arch)
QT_LIBRARIES = {
    "EGL": ("libegl1", "libglvnd-egl", "libglvnd"),
    "GL": ("libgl1", "libglvnd-glx", "libglvnd"),
    "glib-2.0": ("libglib2.0-0", "glib2", "glib2"),
    "fontconfig": ("libfontconfig1", "fontconfig", "fontconfig"),
    "dbus-1": ("libdbus-1-3", "dbus-libs", "dbus"),
    "xkbcommon": ("libxkbcommon0", "libxkbcommon", "libxkbcommon"),
    "xkbcommon-x11": ("libxkbcommon-x11-0", "libxkbcommon-x11", "libxkbcommon-x11"),
    "xcb-cursor": ("libxcb-cursor0", "xcb-util-cursor", "xcb-util-cursor"),
    "xcb-icccm": ("libxcb-icccm4", "xcb-util-wm", "xcb-util-wm"),
    "xcb-keysyms": ("libxcb-keysyms1", "xcb-util-keysyms", "xcb-util-keysyms"),
    "xcb-shape": ("libxcb-shape0", "libxcb", "libxcb"),
}
FONTS = ("fonts-noto-core", "google-noto-sans-fonts", "noto-fonts")
INSTALLERS = (
    ["apt-get", "install", "-y"],
    ["dnf", "install", "-y"],
    ["pacman", "-S", "--noconfirm", "--needed"],
)


def succeeds(*command: str | Path, quiet: bool = False) -> bool:
    """Set-up talks on standard error, so that a command's --json output stays clean."""
    output = subprocess.DEVNULL if quiet else sys.stderr
    try:
        return subprocess.run(command, stdout=output, stderr=output).returncode == 0
    except OSError:
        return False


def install_system_libraries() -> None:
    missing = [names for library, names in QT_LIBRARIES.items() if not ctypes.util.find_library(library)]
    if not any(Path("/usr/share/fonts").rglob("*.[ot]tf")):
        missing.append(FONTS)
    if not missing:
        return
    system = next((n for n, installer in enumerate(INSTALLERS) if shutil.which(installer[0])), 0)
    command = INSTALLERS[system] + sorted({names[system] for names in missing})
    as_root = [] if os.geteuid() == 0 else ["sudo", "-n"]  # never stop for a password
    if system == 0:
        succeeds(*as_root, "apt-get", "update", quiet=True)
    if not succeeds(*as_root, *command):
        print(
            f"The window needs system libraries. Install them with:\n  sudo {' '.join(command)}",
            file=sys.stderr,
        )


def pins() -> dict[str, str]:
    lines = PINS.read_text(encoding="utf-8").splitlines()
    found = dict(line.split("==") for line in lines if "==" in line) | {"torch": TORCH}
    old_mac = sys.platform == "darwin" and int(platform.mac_ver()[0].split(".")[0]) < 14
    return found | FOR_MACOS_13 if old_mac else found


def pip_install(*arguments: str | Path, quiet: bool = False) -> bool:
    return succeeds(PYTHON, "-m", "pip", "install", "--constraint", CONSTRAINTS, *arguments, quiet=quiet)


def torch_backend() -> str:
    """In uv's terms. Its `auto` goes by the driver alone, which may be far newer than the card."""
    if not succeeds("nvidia-smi", "-L", quiet=True):
        return "cpu"
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    capabilities = re.findall(r"^\d+\.\d+", subprocess.run(query, capture_output=True, text=True).stdout, re.MULTILINE)
    return "cu126" if capabilities and max(map(float, capabilities)) < OLDEST_FOR_NEW_CUDA else "auto"


def install_torch(*options: str) -> bool:
    """The default wheel is the CUDA build on Linux and the CPU build on Windows. uv finds the others."""
    if sys.platform == "darwin":
        if platform.machine() != "arm64":
            sys.exit("torch has no build for Intel Macs. On Apple silicon, use an arm64 Python.")
        return pip_install(*options, f"torch=={pins()['torch']}")
    has_gpu = (backend := torch_backend()) != "cpu"
    if not has_gpu and pip_install(*options, f"torch=={TORCH}" + ("" if os.name == "nt" else "+cpu"), quiet=True):
        return True
    through_uv = (PYTHON, "-m", "uv", "pip", "install", "--python", PYTHON, "--constraint", CONSTRAINTS)
    if pip_install("uv") and succeeds(*through_uv, "--torch-backend", backend, f"torch=={TORCH}"):
        return True
    print(
        f"The {'CUDA' if has_gpu else 'CPU'} build of torch was not found; taking the default.",
        file=sys.stderr,
    )
    return pip_install(*options, f"torch=={TORCH}")


def has_version(*python: str | Path) -> bool:
    return succeeds(*python, "-c", f"import sys; assert sys.version.startswith('{VERSION}.')", quiet=True)


def base_python() -> list[str]:
    """Not always the one that runs this script: some of the libraries have no build for a newer one."""
    for python in ([sys.executable], [f"python{VERSION}"], ["py", f"-{VERSION}"]):
        if has_version(*python):
            return python
    sys.exit(f"LM Workbench needs Python {VERSION}, which was not found. Install it beside this one, and try again.")


def set_up(with_test_tools: bool) -> None:
    """Does nothing when the environment was made from these very pins."""
    inputs = b"".join(path.read_bytes() for path in (PINS, ROOT / "pyproject.toml", Path(__file__)))
    digest = hashlib.sha256(inputs + bytes(ROOT) + VERSION.encode()).hexdigest()[:16]
    for_tests, for_app = ENVIRONMENT / f"ready-{digest}-tests", ENVIRONMENT / f"ready-{digest}"
    if for_tests.exists() or (for_app.exists() and not with_test_tools):
        return
    print(f"Setting up {ENVIRONMENT}. This takes a few minutes, once.", file=sys.stderr)
    if not (has_version(PYTHON) and succeeds(PYTHON, "-m", "pip", "--version", quiet=True)):
        succeeds(*base_python(), "-m", "venv", "--clear", ENVIRONMENT)
    CONSTRAINTS.write_text("".join(f"{name}=={version}\n" for name, version in pins().items() if name != "torch"))
    # Little of what the tests install is ever imported, so it is not compiled ahead.
    options, ours = (["--no-compile"], f"{ROOT}[dev]") if with_test_tools else ([], str(ROOT))
    if not (install_torch(*options) and pip_install(*options, "--editable", ours)):
        sys.exit("The set-up failed; the lines above say why.")
    (for_tests if with_test_tools else for_app).touch()


def main(arguments: list[str]) -> int:
    testing = arguments[:1] == ["test"]
    if sys.platform == "linux" and arguments[:1] in ([], ["open"], ["test"]):
        install_system_libraries()
    set_up(with_test_tools=testing)
    if testing:
        return subprocess.call([PYTHON, "-m", "pytest", *arguments[1:]], cwd=ROOT)
    command = [str(PYTHON), "-m", "workbench", *arguments]
    if os.name != "nt":
        os.execv(PYTHON, command)  # so that Ctrl+C reaches the workbench alone, which then saves its run
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
