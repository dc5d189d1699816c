"""Controls pressed in a seeded random order, with jobs still running: nothing may raise, hang or go stale."""

import os
import random

import numpy as np
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractScrollArea,
    QComboBox,
    QLineEdit,
    QSlider,
    QTabBar,
    QWidget,
)

import workbench
from tests.support import awkward_text, save_tiny
from workbench import inspection
from workbench.core.model.interventions import Unit
from workbench.ui.panels.attention.head_grid import HeadGrid
from workbench.ui.theme import theme

STEPS, SEED = (int(os.environ.get(name, default)) for name, default in (("WALK_STEPS", 400), ("WALK_SEED", 0)))
CONTROLS = QAbstractButton, QAbstractScrollArea, QComboBox, QLineEdit, QSlider, QTabBar, HeadGrid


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


def test_a_random_walk(app, tiny_folder, corpus, tmp_path):
    rng, state, docks = random.Random(SEED), app.state, app.window.docks
    save_tiny("qwen3", tmp_path / "qwen")
    models = [tiny_folder, tmp_path / "qwen", workbench.train(corpus, tmp_path / "run", steps=2, layers=3).folder]
    others = [
        lambda: state.open(str(rng.choice(models))),
        lambda: state.set_prompt(rng.choice(["the cat sat on the", "a", "the cat " * 12, awkward_text(rng)])),
        lambda: docks.show_panel(rng.choice(list(docks.buttons)), beside=rng.random() < 0.3),
        lambda: state.bridge.tasks and state.bridge.stop(rng.choice(list(state.bridge.tasks))),
    ] * 8 + [state.close_model, lambda: theme.apply(rng.choice(["light", "dark"]), 1.0)]
    for _ in range(STEPS):
        if rng.random() < 0.25:
            rng.choice(others)()
        else:
            widgets = [
                each
                for each in docks.findChildren(QWidget) + app.window.header.findChildren(QWidget)
                if isinstance(each, CONTROLS)
            ]
            press(rng.choice([each for each in widgets if each.isVisible() and each.isEnabled()]), rng)
        app.pause(rng.choice([0, 0, 5, 30]))

    for kind in list(state.bridge.tasks):
        state.bridge.stop(kind)
    app.open_model(tiny_folder)
    state.set_prompt("the end")
    panel = app.panel("Attention")
    head = Unit("head", state.selection.layer, state.selection.head)
    expected = inspection.attention(state.model, "the end", head, panel.weighted.isChecked())
    np.testing.assert_allclose(panel.map.values, expected.pattern, atol=1e-5)
