"""Downloads, against a stand-in for the hub on this machine."""

import threading

import pytest
import torch

import workbench
from tests.support import save_tiny
from workbench import WorkbenchError, core
from workbench.core.events import Waiting


@pytest.mark.parametrize("shard_size", ["1GB", "40KB"])
def test_a_model_downloads_once(hub, tmp_path, shard_size):
    expected = save_tiny("llama", tmp_path / "tiny", max_shard_size=shard_size)(torch.tensor([[1, 2]])).logits
    hub.release.set()
    torch.testing.assert_close(workbench.load("test/tiny", device="cpu").logits([[1, 2]]), expected)
    (tmp_path / "tiny").rename(tmp_path / "gone")
    assert workbench.load("test/tiny").source == "test/tiny"


def test_a_download_shows_its_size_and_can_be_cancelled(hub, tmp_path):
    save_tiny("gpt2", tmp_path / "tiny")
    job = core.open_model("test/tiny")
    waiting = next(
        event for event in job if isinstance(event, Waiting) and "safetensors" in event.label and event.total
    )
    assert waiting.total == (tmp_path / "tiny" / "model.safetensors").stat().st_size
    (download,) = (thread for thread in threading.enumerate() if thread.name == waiting.label)
    job.close()
    hub.release.set()
    download.join(20)
    assert not list((tmp_path / "hub-cache").rglob("model.safetensors"))
    assert workbench.load("test/tiny").name == "tiny"


def test_what_cannot_run_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    save_tiny("gpt2", tmp_path / "huge")
    config = tmp_path / "huge" / "config.json"
    config.write_text(config.read_text().replace('"n_embd": 32', '"n_embd": 3200000'))
    with pytest.raises(WorkbenchError, match="too big for memory"):
        workbench.load("test/huge")
    assert not [path for path in hub.asked if "safetensors" in path]
    with pytest.raises(WorkbenchError, match="Check the name"):
        workbench.load("test/misspelt")
