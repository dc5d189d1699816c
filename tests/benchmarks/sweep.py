"""Every feature through every interface. FEATURES=edit,sample takes some of them.

Each interface gets a process of its own, with the model open and the disk caches filled.
"""

import json
import os
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np

import workbench
from tests.benchmarks.features import FEATURES
from tests.benchmarks.timing import python, timed
from tests.benchmarks.window import opened
from tests.support import shared

_PARTS = ("text", "inspection", "editing", "evaluation", "workspaces")


def cases(model):
    for name in os.environ.get("FEATURES", ",".join(FEATURES)).split(","):
        kind = FEATURES[name]
        for size in kind.sizes if Path(model).is_dir() or not kind.only_tiny else ():
            with tempfile.TemporaryDirectory() as scratch:
                yield f"{name}, {size} {kind.unit}", kind(size, Path(scratch))


def by_api(name):
    for part in _PARTS:
        import_module(f"workbench.{part}")
    model = workbench.load(name, device="cpu")
    workbench.inspect(model, "a")
    return {title: timed(lambda case=case: case.api(model))[0] for title, case in cases(name)}


def by_command(name):
    return {title: python("-m", "workbench", *case.command(name))[0] for title, case in cases(name)}


def by_window(name):
    from PySide6.QtCore import Qt, QTimer
    from PySide6.QtWidgets import QMessageBox

    from workbench.ui.widgets.basics import ErrorBanner

    import_module("workbench.workspaces")
    QMessageBox.warning = lambda *_: QMessageBox.StandardButton.Discard
    results, ticks = {}, []
    with opened() as (app, _):
        app.open_model(name)
        model, timer = app.state.model, QTimer(interval=10, timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
        timer.start()
        for title, case in cases(name):
            app.state.show(model)
            app.state.set_prompt("a")
            action = case.window(app)
            app.settle()
            ticks[:] = [began := time.perf_counter()]
            action()
            app.pause(5)
            while app.state.bridge.tasks.keys() - {"watch runs", "watch tuning"}:
                app.pause(5)
            ticks.append(time.perf_counter())
            results[title] = ticks[-1] - began, np.diff(ticks).max()
            assert not [each.message.text() for each in app.window.findChildren(ErrorBanner) if each.isVisible()], title
    return results


def sweep(name):
    def benchmark(scratch):
        model = name or scratch / "tiny"
        if not name:
            corpus = shared("corpora/wikitext2-test.txt")
            python("-m", "workbench", "train", corpus, "--out", model, "--tokenizer", "bpe", "--steps", 30, *_TINY)
        python("-m", "workbench", "sample", model, "a", "--max-tokens", 1, "--int8")
        python("-m", "workbench", *FEATURES["edit"](3, scratch).command(model))
        if not name:
            python("-m", "workbench", *FEATURES["facts"](1, scratch / "warm").command(model))
        floor = python("-m", "workbench", "sample", model, "a", "--max-tokens", 1)[0]
        yield f"seconds. A command is a whole process, and one that samples one token takes {floor:.1f}"
        api, command, window = (json.loads(python("-m", __name__, each, model)[1]) for each in INTERFACES)
        for title, (seconds, stall) in window.items():
            yield (
                f"{title:28} API {api[title]:6.2f}  command {command[title]:6.2f}  window {seconds:6.2f}, "
                f"stalling {1000 * stall:4.0f} ms at most"
            )

    return benchmark


_TINY = "--layers", 2, "--width", 64, "--context", 512, "--batch", 2
INTERFACES = {"api": by_api, "command": by_command, "window": by_window}

if __name__ == "__main__":
    print(json.dumps(INTERFACES[sys.argv[1]](sys.argv[2])))
