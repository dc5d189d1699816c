import shlex
import sys

import pytest

from tests.core.tuning.test_assistant import own_files
from workbench.cli.main import main


def test_stage_by_stage_then_without_the_penalty(app, tiny_folder, tmp_path, monkeypatch, capsys):
    app.open_model(tiny_folder)
    panel = app.panel("Tune")
    panel.restore_state({"way": "From base model to assistant", "path_steps": 2})
    page, files = panel.assistant, own_files(tmp_path)
    page.demonstrations.set_path(files["demonstrations"])
    app.click(page.all)
    assert "both demonstrations and rankings" in panel.error.message.text()
    page.rankings.set_path(files["rankings"])

    def press(button):
        app.click(button)
        app.settle()
        return [row[0] for row in page.results.answers.rows]

    assert press(page.next) == ["Base model", "Demonstrations"]
    assert [row[0] for row in page.results.rankings.rows] == ["Prompt", "✓ preferred", "2", "✗ rejected"]
    assert press(page.all)[2:] == ["Reinforcement"]
    assert (app.state.model.run_folder, page.all.isEnabled()) == (page.folder / "ppo", False)
    page.penalty.setChecked(False)
    assert press(page.all)[3:] == ["No KL penalty"]
    for plot in (page.results.reward, page.results.drift):
        assert {name: len(each.y) for name, each in plot.curves.items()} == {"with KL penalty": 2, "without": 2}

    monkeypatch.setattr(sys, "argv", shlex.split(page.copy._command, posix=sys.platform != "win32"))
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code
    assert "No KL penalty" in capsys.readouterr().out

    report, stored, folder = page.results.report, panel.stored_state(), page.folder
    assert (press(page.again), app.state.model.source) == ([], str(tiny_folder))
    panel.restore_state(stored)
    assert (page.results.report, page.folder) == (report, None)
    app.open_model(folder / "sft")
    assert page.folder == folder
