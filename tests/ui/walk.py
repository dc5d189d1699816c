"""Controls pressed in a seeded random order, with jobs still running. A test and a benchmark share it."""

import random

import numpy as np
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QAbstractScrollArea, QComboBox, QLineEdit, QSlider, QTabBar, QWidget

import workbench
from tests.support import awkward_text, save_tiny
from workbench import inspection
from workbench.core.model.sites import Unit
from workbench.core.text.facts import Fact
from workbench.ui.panels.attention.head_grid import HeadGrid
from workbench.ui.theme import theme

CONTROLS = QAbstractButton, QAbstractScrollArea, QComboBox, QLineEdit, QSlider, QTabBar, HeadGrid
FACT = Fact(subject="cat", relation="seat", template="the {} sat on the", answer="mat", new_answer="a")


def press(widget, rng):
    if isinstance(widget, QAbstractButton):
        if "…" not in widget.text() and widget.text() != "Open GPT-2":  # dialogs and downloads apart
            widget.click()
    elif isinstance(widget, QComboBox):
        allowed = [
            n
            for n in range(widget.count())
            if not widget.isEditable() or widget.itemText(n) in ("Bytes", "Characters", "None", "Current model")
        ]
        if allowed:
            widget.setCurrentIndex(rng.choice(allowed))
            widget.activated.emit(widget.currentIndex())
    elif isinstance(widget, QLineEdit):
        widget.setText(rng.choice(["", "", "1", "2", "0.5", "the", "cat", "L1.N3", "<b>", "é", "-1"]))
    elif isinstance(widget, QSlider):
        widget.setValue(rng.randint(widget.minimum(), widget.maximum()))
    else:
        target = widget.viewport() if isinstance(widget, QAbstractScrollArea) else widget
        point = QPoint(int(target.width() * rng.random() ** 2), int(target.height() * rng.random() ** 2))
        QTest.mouseMove(target, point)
        QTest.mouseClick(target, Qt.MouseButton.LeftButton, pos=point)
        QTest.keyClick(widget, rng.choice([Qt.Key.Key_Left, Qt.Key.Key_Right, Qt.Key.Key_Up, Qt.Key.Key_Down]))


def walk_models(scratch, corpus):
    for name in ("gpt2", "qwen3"):
        save_tiny(name, scratch / name)
    return [scratch / "gpt2", scratch / "qwen3", workbench.train(corpus, scratch / "run", steps=2, layers=3).folder]


class Walk:
    def __init__(self, app, models, seed):
        self._app, self._models, self._rng = app, models, random.Random(seed)
        rng, state, docks = self._rng, app.state, app.window.docks
        self._others = [
            lambda: state.open(str(rng.choice(models))),
            lambda: state.set_prompt(rng.choice(["the cat sat on the", "a", "the cat " * 12, awkward_text(rng)])),
            lambda: docks.show_panel(rng.choice(list(docks.buttons)), beside=rng.random() < 0.3),
            lambda: state.bridge.tasks and state.bridge.stop(rng.choice(list(state.bridge.tasks))),
        ] * 8
        self._others += [self._edit, self._undo, self._reflow] * 2
        self._others += [state.close_model, lambda: theme.apply(rng.choice(["light", "dark"]), 1.0)]

    def _edit(self):
        self._app.window.docks.show_panel("Edit")
        self._app.state.choose_fact(FACT)
        if self._app.state.model:
            self._app.window.docks.panels["Edit"].rewrite.click()

    def _reflow(self):
        rng = self._rng
        self._app.state.set_prompt(" ".join(rng.choices(["the", "cat", "sat on", "a", "mat"], k=rng.randint(1, 70))))
        self._app.window.resize(rng.randint(1000, 1600), rng.randint(600, 900))
        assert not self._app.flickering()

    def _undo(self):
        if self._app.state.model:
            self._app.state.keep(self._app.state.model.undo())

    def step(self):
        rng, window = self._rng, self._app.window
        if rng.random() < 0.25:
            rng.choice(self._others)()
        else:
            widgets = window.docks.findChildren(QWidget) + window.header.findChildren(QWidget)
            press(rng.choice([x for x in widgets if isinstance(x, CONTROLS) and x.isVisible() and x.isEnabled()]), rng)
        self._app.pause(rng.choice([0, 0, 5, 30]))

    def stop(self):
        """Stopping a run starts the next in the queue."""
        bridge = self._app.state.bridge
        while running := [kind for kind in bridge.tasks if kind.split()[0] not in ("predict", "watch")]:
            bridge.stop(running[0])
        self._app.settle()

    def check_pictures(self):
        """The header and the attention map are those of the model, edits and interventions that the walk left."""
        app, state = self._app, self._app.state
        self.stop()
        if not state.model:
            app.open_model(self._models[0])
        state.set_prompt("a")
        state.set_prompt("the mat")
        panel = app.panel("Attention")
        head = Unit("head", state.selection.layer, state.selection.head)
        expected = inspection.attention(state.model, state.prompt, head, panel.weighted.isChecked())
        np.testing.assert_allclose(np.nan_to_num(panel.map.values), expected.pattern, atol=1e-5)
        logits = state.model.logits([state.model.encode(state.prompt)])[0, -1]
        shown = app.window.header.prediction.likeliest[0]
        np.testing.assert_allclose(shown.probability, logits.softmax(-1)[shown.id], rtol=1e-3)
