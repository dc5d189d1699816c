"""The README's first five minutes, as a script for an installed copy. It needs only driver.py beside it."""

import sys
from pathlib import Path

from driver import Driver
from PySide6.QtWidgets import QApplication

import workbench
from workbench.core.upkeep import log_path
from workbench.ui.application import start


def rewrite_and_sample(app):
    for title in ("Attention", "Memory", "Prediction"):
        assert app.panel(title).error.isHidden(), title
    fact = app.state.fact
    assert app.next_token == f"·{fact.answer}"
    app.click(app.panel("Edit").rewrite)
    app.settle()
    sample = app.panel("Sample")
    app.type(sample.form.boxes["temperature"], "0")
    app.click(sample.start)
    app.settle()
    assert sample.text.result.text.startswith(f" {fact.new_answer}")
    print(f"{app.state.model.title}: {fact.prompt}{sample.text.result.text[:20]!r}")


assert Path(workbench.__file__).is_relative_to(sys.prefix)
application, app = QApplication([]), Driver(start())
try:
    train = app.panel("Train")
    app.click(train.start)
    app.settle()
    app.click_row(train.facts.table, 0)
    rewrite_and_sample(app)
    assert app.panel("Embeddings").spaces
    app.click((retrieval := app.panel("Retrieval")).start)
    app.settle()
    assert retrieval.result.passages
    app.open_model("gpt2")
    app.click(app.panel("Edit").example)
    app.settle()
    rewrite_and_sample(app)
    assert not log_path().exists()
finally:
    app.state.bridge.close()
