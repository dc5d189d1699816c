"""Downloads, against a stand-in for the hub on this machine."""

import hashlib
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants

import workbench
from tests.support import save_tiny
from workbench import WorkbenchError, core
from workbench.core.events import Waiting


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves tmp_path/NAME as the repository test/NAME. Weights are held back until `release` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, _, name, *_, filename = self.path.split("/")
            path = tmp_path / name / filename
            self.data = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if self.data else 404)
            self.send_header("Content-Length", len(self.data))
            self.send_header("ETag", hashlib.sha256(self.data).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()

        def do_GET(self):
            server.asked.append(self.path)
            self.do_HEAD()
            if self.path.endswith(".safetensors"):
                server.release.wait(20)
            with suppress(OSError):
                self.wfile.write(self.data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.release = [], threading.Event()
        template = f"http://127.0.0.1:{server.server_port}" + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.release.set()
        server.shutdown()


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
