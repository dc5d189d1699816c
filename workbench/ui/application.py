"""Starting the application."""

import ctypes
import faulthandler
import signal
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from workbench import core

if sys.platform == "win32" and (torch_spec := find_spec("torch")) and torch_spec.origin:
    # torch's c10.dll is reported to fail if Qt has brought in an older C++ runtime first (pytorch issue 166628).
    with suppress(OSError):
        ctypes.CDLL(str(Path(torch_spec.origin).parent / "lib" / "c10.dll"))

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from workbench.core.upkeep import log_path, record_failure
from workbench.ui.collector import Collector
from workbench.ui.window import Window


def start(model: str | None = None, device: str = "auto", dtype: str = "auto") -> Window:
    """Show the window. torch loads on the worker once the first frame is drawn."""
    sys.setswitchinterval(0.001)  # the GUI thread asks for the interpreter many times in one frame
    QApplication.setStyle("Fusion")
    window = Window(device, dtype)
    window.state.model_closed.connect(Collector(window).sweep_soon)
    window.show()
    state = window.state

    def warm_up() -> None:
        window.offer_recovery()
        if model:
            window.open(model)
        else:
            state.bridge.submit("device", lambda: core.device_for(device), lambda _: None, state.failed.emit)

    QTimer.singleShot(50, window, warm_up)
    return window


def run(model: str | None, device: str, dtype: str) -> int:
    application = QApplication(sys.argv[:1])
    application.setApplicationName("LM Workbench")
    application.setDesktopFileName("lm-workbench")
    window = start(model, device, dtype)
    sys.excepthook = lambda _kind, error, _trace: window.report(record_failure(error))
    threading.excepthook = lambda failed: record_failure(failed.exc_value or RuntimeError("a thread failed"))
    with suppress(OSError):
        faulthandler.enable(log_path().with_suffix(".crash.log").open("a"))  # for what Python cannot catch
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: application.exit())
    try:
        return application.exec()
    finally:
        window.state.bridge.close()
