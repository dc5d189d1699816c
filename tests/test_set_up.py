"""The set-up script's choices on machines that CI is not."""

import subprocess
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
import torch


@pytest.fixture
def launch():
    spec = spec_from_file_location("launch", Path(__file__).parents[1] / "packaging" / "launch.py")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


@pytest.mark.parametrize(
    ("capabilities", "backend"),
    [("5.2", "cu126"), ("6.1", "cu126"), ("7.0", "cu126"), ("7.5", "auto"), ("6.1\n12.0", "auto")],
)
def test_an_old_card_gets_a_build_that_runs_on_it(launch, capabilities, backend, monkeypatch):
    commands = []
    monkeypatch.setattr(launch, "succeeds", lambda *command, **_: commands.append(command) or True)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, f"{capabilities}\n"))
    monkeypatch.setattr(launch.sys, "platform", "linux")
    assert launch.install_torch()
    assert commands[-1][-3:-1] == ("--torch-backend", backend)
    assert {50, 60, 70} <= torch.cuda.PYTORCH_RELEASES_CODE_CC["12.6"]["x86_64"]


@pytest.mark.parametrize(("system", "qt"), [("13.6", "6.11.3"), ("14.0", "6.12.1")])
def test_macos_13_gets_the_last_qt_with_a_wheel(launch, system, qt, monkeypatch):
    monkeypatch.setattr(launch.sys, "platform", "darwin")
    monkeypatch.setattr(launch.platform, "mac_ver", lambda: (system, (), "arm64"))
    assert launch.pins()["PySide6_Essentials"] == launch.pins()["shiboken6"] == qt
