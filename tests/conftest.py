import gc
import json
import os
import random
import threading

import pytest
from filelock import FileLock

os.environ["QT_QPA_PLATFORM"] = "offscreen"
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", "0")) > 86_400:  # as core/hub.py does, but for transformers
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"
if "PYTEST_XDIST_WORKER" in os.environ:  # or the workers' threads spin against each other
    os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // int(os.environ["PYTEST_XDIST_WORKER_COUNT"])))

import workbench
from tests.pretend_accelerator import pretending
from tests.pretend_hub import serving
from tests.support import save_tiny
from workbench.core.text import tiktoken_tokenizer
from workbench.core.training.recipe import Trained


def pytest_collection_finish():
    gc.freeze()  # or each collection after a window's test would walk all of torch


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory):
    os.environ["WORKBENCH_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tiktoken_tokenizer, "VOCABULARY_URL", (tmp_path / "no-host").as_uri() + "/")
    yield
    assert not [thread.name for thread in threading.enumerate() if thread.name.endswith("worker")]


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "tiny-gpt2"
    save_tiny("gpt2", folder)
    return folder


@pytest.fixture
def tiny(tiny_folder):
    return workbench.load(tiny_folder, device="cpu")


def _of_all_workers(tmp_path_factory, name):
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name


@pytest.fixture
def shared_home(tmp_path_factory, monkeypatch):
    """So that a hub model's statistics are measured once."""
    monkeypatch.setenv("WORKBENCH_HOME", str(_of_all_workers(tmp_path_factory, "shared-home")))


@pytest.fixture(scope="session")
def fact_run(tmp_path_factory):
    """`workbench train facts`, with every default. Workers share one."""
    folder = _of_all_workers(tmp_path_factory, "facts")
    with FileLock(folder.with_suffix(".lock")):
        if not (about := folder.with_suffix(".json")).exists():
            run = workbench.train("facts", folder, device="cpu")
            about.write_text(json.dumps([run.steps, run.val_loss, run.context, run.recall]))
    return Trained(workbench.load(folder, device="cpu"), folder.resolve(), *json.loads(about.read_text()))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(tmp_path, monkeypatch) as server:
        yield server


@pytest.fixture(params=["cuda", "mps"])
def accelerator(request, monkeypatch):
    with pretending(request.param, monkeypatch) as pretend:
        yield pretend


@pytest.fixture
def cuda(monkeypatch):
    with pretending("cuda", monkeypatch) as pretend:
        yield pretend


@pytest.fixture
def corpus(tmp_path):
    rng = random.Random(0)
    words = ["the", "cat", "sat", "on", "a", "mat", "and", "ran.\n"]
    path = tmp_path / "my córpus.txt"
    path.write_bytes(" ".join(rng.choices(words, k=3000)).encode())
    return path
