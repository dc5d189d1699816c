import gc

import pytest
from PySide6.QtWidgets import QMessageBox

from tests.ui.driver import Driver
from workbench.ui.application import start
from workbench.ui.panels.memory import triggers


@pytest.fixture
def app(qtbot, monkeypatch, caplog):
    monkeypatch.setattr(QMessageBox, "warning", lambda *_: QMessageBox.StandardButton.Discard)
    monkeypatch.setattr(triggers, "DEFAULT_INDEX_TOKENS", 3000)
    driver = Driver(start(device="cpu"))
    yield driver
    driver.window.close()
    driver.window.deleteLater()
    qtbot.waitUntil(gc.isenabled)
    gc.collect()
    assert not [record for record in caplog.get_records("call") if record.name == "workbench"]
