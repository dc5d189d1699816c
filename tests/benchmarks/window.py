"""Timings of the window. Run them on a display: offscreen, nothing is flushed to a screen."""

import time
from contextlib import contextmanager
from statistics import median

import numpy as np

from tests.benchmarks.corpus import paragraphs
from tests.benchmarks.timing import command, python, timed
from tests.support import seed_vocabularies, shared
from workbench.core.training.history import read_history

FIRST_FRAME = """
import os, sys, time
from PySide6.QtTest import QTest
from workbench.cli.main import main
from workbench.ui import application
start = application.start
def start_and_report(*arguments):
    window = start(*arguments)
    QTest.qWaitForWindowExposed(window)
    window.repaint()
    print(time.time(), "torch" in sys.modules, flush=True)
    os._exit(0)
application.start = start_and_report
main()
"""


@contextmanager
def opened():
    from PySide6.QtWidgets import QApplication

    from tests.ui.driver import Driver
    from workbench.ui.application import start

    application = QApplication.instance() or QApplication([])
    app = Driver(start(device="cpu"))
    try:
        app.pause(200)
        app.settle()
        yield app, application
    finally:
        app.window.close()
        app.window.deleteLater()


def start_up(_):
    times = []
    for _ in range(5):
        began = time.time()
        shown, has_torch = python("-c", FIRST_FRAME)[1].split()
        assert has_torch == "False"
        times.append(float(shown) - began)
    yield f"process start to first frame, before torch: {median(times):.2f} s"


def during_training(scratch):
    from PySide6.QtCore import QEventLoop, Qt, QTimer

    def run(timer):
        with opened() as (app, _):
            train, finished = app.panel("Train"), QEventLoop()
            train.launcher.ended.connect(finished.quit)
            app.state.set_prompt("Mira Mardale was born in")
            app.click(train.start)
            if timer:
                timer.start()
            finished.exec()
            return read_history(train.watcher.folders[0]).columns["seconds"][-1]

    command("train", "facts", "--out", scratch / "run", "--device", "cpu")
    alone = read_history(scratch / "run").columns["seconds"][-1]
    seconds = run(None)
    yield f"the steps take {seconds:.1f} s against {alone:.1f} s on the command line: {alone / seconds:.0%}"
    ticks, timer = [], QTimer(interval=10, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    run(timer)
    timer.stop()
    gaps = np.diff(ticks) * 1000
    yield f"a 10 ms timer's gaps are {np.percentile(gaps, 99):.0f} ms at p99 and {gaps.max():.0f} ms at worst"


def keystroke(_):
    from PySide6.QtTest import QTest

    seed_vocabularies()
    documents = {
        "1 MB": "".join(paragraphs(10**6)),
        "1 MB of Hindi": shared("languages/hin_Deva.txt").read_text("utf-8") * 15,
    }
    with opened() as (app, application):
        panel = app.panel("Tokens")
        editor = panel.live.editors[0]
        for name, names in (
            ("1 MB", ["GPT-2"]),
            ("1 MB", ["BERT (WordPiece)"]),
            ("1 MB of Hindi", ["GPT-2"]),
            ("1 MB", ["GPT-2", "cl100k (GPT-4)", "o200k (GPT-4o)", "T5 (Unigram)"]),
        ):
            panel.live.set_text("")
            for slot, each in zip(panel.slots, names, strict=False):
                app.choose(slot, each)
            loading = timed(lambda name=name: (panel.live.set_text(documents[name]), app.settle()))[0]
            cursor = editor.textCursor()
            cursor.setPosition(len(documents[name]) // 2)
            editor.setTextCursor(cursor)
            app.pause(300)
            times = []
            for key in "the quick brown fox jumps over the lazy dog":
                earlier, began = editor.tokens, time.perf_counter()
                QTest.keyClick(editor, key)
                while editor.tokens is earlier:
                    app.pause(1)
                application.processEvents()  # the repaint
                times.append((time.perf_counter() - began) * 1000)
                app.pause(60)
            yield (
                f"{name}, {' + '.join(names)}: key to new colours {median(times):.0f} ms, "
                f"worst {max(times):.0f}; loaded in {loading:.1f} s"
            )


def vocabulary(_):
    seed_vocabularies()
    with opened() as (app, _):
        panel = app.panel("Tokens")
        app.choose(panel.slots[0], "o200k (GPT-4o)")
        page, times = panel.vocabulary, []
        panel.tabs.setCurrentWidget(page)
        app.settle()
        for row in range(0, 200_000, 2000):
            times.append(timed(lambda row=row: (page.table.verticalScrollBar().setValue(row), page.table.repaint()))[0])
        yield f"a jump in {len(page.table.rows):,} rows repaints in {median(times) * 1000:.0f} ms"


def walkthrough_steps(_):
    with opened() as (app, application):
        app.open_model("gpt2")
        tokenizer, panel = app.state.model.tokenizer, app.panel("Walkthrough")
        for count in (64, 1024):
            app.state.set_prompt(tokenizer.decode(tokenizer.encode(next(paragraphs(9000)))[:count]))
            app.settle()
            for zoom in range(3):
                panel.zoom.setCurrentIndex(zoom)
                times = [
                    timed(lambda n=n: (panel.go(n), application.processEvents()))[0] for n in range(len(panel.steps))
                ]
                name = panel.zoom.tabText(zoom)
                yield f"{count} tokens, {name}: {median(times) * 1000:.0f} ms, and {max(times) * 1000:.0f} at worst"


def inspection_repaints(_):
    from workbench.core.model.sites import Unit

    with opened() as (app, application):
        app.open_model("gpt2")
        tokenizer = app.state.model.tokenizer
        app.state.set_prompt(tokenizer.decode(tokenizer.encode(next(paragraphs(9000)))[:1024]))
        for title, kind, shown in (
            ("Attention", "head", lambda p: p.view and p.view.head),
            ("Memory", "neuron", lambda p: p.neuron.page.unit),
        ):
            panel, times = app.panel(title), []
            for n in range(1, 25):
                unit, began = Unit(kind, n % 12, n * 5 % 12), time.perf_counter()
                app.state.select_unit(unit)
                while shown(panel) != unit:
                    app.pause(1)
                application.processEvents()
                times.append((time.perf_counter() - began) * 1000)
                app.pause(60)
            yield f"another {kind} in another layer at 1,024 tokens: {median(times):.0f} ms, worst {max(times):.0f}"


def long_curve(_):
    from workbench.ui.widgets.curves import Curve

    with opened() as (app, _):
        plot, x = app.panel("Train").curves.plot, np.arange(10**6)
        plot.set_curves([Curve("loss", x, np.random.default_rng(0).normal(size=len(x)))])

        def pan(start):
            plot.setXRange(start, start + 800_000, padding=0)
            plot.viewport().repaint()

        times = [timed(lambda n=n: pan(n * 4000))[0] for n in range(40)]
        yield f"a pan over a million points: {1000 * median(times):.0f} ms"


def streaming(_):
    from tests.benchmarks.sampling import PROMPT, speed

    command("sample", "gpt2", PROMPT, "--max-tokens", 1, "--int8")
    (theirs, _), speeds = speed("gpt2"), []
    with opened() as (app, _):
        app.open_model("gpt2")
        app.state.set_prompt(PROMPT)
        panel = app.panel("Sample")
        for seed in (1, 2):
            for name, value in {"max_tokens": 200, "top_p": 0.9, "seed": seed}.items():
                app.type(panel.form.boxes[name], str(value))
            app.settle()
            app.click(panel.start)
            app.settle()
            speeds.append(panel.text.result.tokens_per_second)
    yield f"{median(speeds):.1f} tokens per second against {theirs:.1f} by command: {median(speeds) / theirs:.0%}"
