"""Long use: a random walk through the window, which WALK_MINUTES and WALK_SEED vary, and texts of many lengths."""

import os
import sys
import time

import numpy as np
import psutil

import workbench
from tests.benchmarks.window import opened
from workbench.core.upkeep import log_path


def own_megabytes():
    """Without mapped files, such as weights and the fonts that Qt tries."""
    memory = psutil.Process().memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def many_lengths(_):
    model = workbench.load("distilgpt2", device="cpu")
    for count, length in enumerate(np.random.default_rng(0).permutation(240) + 2, 1):
        model.logits([[0] * length], logits_at=slice(-1, None))
        if count % 60 == 0:
            yield f"after {count} lengths of text: {own_megabytes():,.0f} MB"


def long_walk(scratch):
    from PySide6.QtCore import QTimer
    from PySide6.QtWidgets import QMessageBox

    from tests.ui.walk import Walk, walk_models

    (scratch / "corpus.txt").write_text("the cat sat on a mat and ran.\n" * 500)
    models, failures, ticks, presses = walk_models(scratch, scratch / "corpus.txt"), [], [], 0
    sys.excepthook = lambda *failure: (failures.append(failure[1]), sys.__excepthook__(*failure))
    QMessageBox.warning = lambda *_: QMessageBox.StandardButton.Discard
    with opened() as (app, application):
        walk, timer = Walk(app, models, int(os.environ.get("WALK_SEED", 1))), QTimer(interval=20)
        timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
        timer.start()
        for minute in range(1, 1 + int(os.environ.get("WALK_MINUTES", 10))):
            ticks[:] = [began := time.perf_counter()]
            while time.perf_counter() < began + 60:
                walk.step()
                presses += 1
            stall = np.diff(ticks).max()
            walk.check_pictures()
            while app.state.model:
                app.state.close_model()
            walk.stop()
            app.pause(1000)
            assert not failures, failures
            assert not log_path().exists(), log_path().read_text(encoding="utf-8")
            yield (
                f"minute {minute}: {presses:,} presses, longest stall {stall:.1f} s; with every model closed, "
                f"{own_megabytes():,.0f} MB, {len(application.allWidgets()):,} widgets and "
                f"{sys.getallocatedblocks():,} Python blocks"
            )
