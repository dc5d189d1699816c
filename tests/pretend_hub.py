"""A stand-in for the Hugging Face hub, on this machine."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

from huggingface_hub import constants

_MAIN, _CONVERTED = "a" * 40, "b" * 40


@contextmanager
def serving(folder, monkeypatch):
    """Serves folder/NAME as the model or data set test/NAME, and folder/NAME-parquet as the hub's copy of it.

    card.json stands for a data set's card. Weights and Parquet files are held back until `release` is set.
    """

    def listing(name, *revision):
        files = folder / (f"{name}-parquet" if revision else name)
        card = json.loads((files / "card.json").read_bytes()) if (files / "card.json").is_file() else {}
        siblings = [
            {"rfilename": each.relative_to(files).as_posix(), "size": each.stat().st_size}
            for each in files.rglob("*")
            if each.is_file() and each.name != "card.json"
        ]
        about = {"id": f"test/{name}", "sha": _CONVERTED if revision else _MAIN, "siblings": siblings, "cardData": card}
        return json.dumps(about).encode() if siblings else b""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            parts, revision = [unquote(each) for each in urlparse(self.path).path.split("/")[1:]], _MAIN
            if parts[0] == "api":
                self.data = listing(*parts[3:]) if parts[3:] else b""
            else:
                _, name, _, asked, *filename = parts[parts[0] == "datasets" :]
                revision = _CONVERTED if asked == _CONVERTED else _MAIN
                path = folder.joinpath(name + "-parquet" * (revision == _CONVERTED), *filename)
                self.data = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if self.data else 404)
            self.send_header("Content-Length", len(self.data))
            self.send_header("ETag", hashlib.sha256(self.data).hexdigest())
            self.send_header("X-Repo-Commit", revision)
            self.end_headers()

        def do_GET(self):
            server.asked.append(self.path)
            self.do_HEAD()
            if self.path.endswith((".safetensors", ".parquet")):
                server.release.wait(20)
            with suppress(OSError):
                self.wfile.write(self.data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.release = [], threading.Event()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.release.set()
            server.shutdown()
