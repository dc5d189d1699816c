"""Files survive kills, readers and damage, and saved work keeps the weights that it needs."""

import io
import signal
import ssl
import subprocess
import sys
import zipfile
from pathlib import Path

import docx
import psutil
import pytest
import torch
import truststore
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

import workbench
from tests.support import seed_vocabularies
from workbench import WorkbenchError, core, editing, inspection, text, training
from workbench.core import storage
from workbench.core.events import Progress, drain
from workbench.core.storage import cache_dir
from workbench.core.text import tiktoken_tokenizer
from workbench.core.text.readers import read_whole
from workbench.core.training.recipe import Snapshot
from workbench.core.upkeep import clear_caches

SMALL = {"layers": 1, "width": 32, "context": 16, "batch": 4}


def edited(model):
    return workbench.edit(model, "the cat sat", subject="cat", target="a", steps=2, force=True).model


def test_a_patch_keeps_its_weights_while_the_run_trains_on(corpus, tmp_path):
    job = core.train(
        corpus, tmp_path / "run", training.TrainOptions(steps=24, **SMALL), controls=training.Controls(snapshots=True)
    )
    during = edited(next(each for each in job if isinstance(each, Snapshot)).model)
    editing.save_patch(during, tmp_path / "during")
    after = edited(drain(job).model)
    editing.save_patch(after, tmp_path / "after")
    latest = workbench.train(None, tmp_path / "run", resume=True, steps=60).model
    assert len({each.fingerprint() for each in (during, after, latest)}) == 3
    for name, model in (("during", during), ("after", after)):
        restored = editing.apply_patch(latest, tmp_path / name)
        assert restored.name == f"run, step {model.step}"
        assert torch.equal(restored.logits([[1, 2]]), model.logits([[1, 2]]))
    with pytest.raises(WorkbenchError, match="load the patch first"):
        editing.apply_patch(edited(latest), tmp_path / "during")


def cut_short(pattern):
    paths = [each for each in cache_dir().rglob(pattern) if each.is_file()]
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_a_damaged_cache_is_rebuilt(tiny_folder, corpus):
    def results():
        model = workbench.load(tiny_folder)
        return (
            len(text.encode_corpus("facts", model.tokenizer).train),
            text.encode_corpus(corpus, model.tokenizer).train.tolist(),
            edited(model).logits([[1]]).tolist(),
            inspection.index_triggers(model, corpus, 100).tokens,
            [workbench.sample(model, "a", max_tokens=4, seed=0, engine=each).ids for each in ("onnx", "int8")],
        )

    whole = results()
    for pattern in ("facts.txt", "*.npy", "second-moment*", "reference*", "triggers*", "int8*", "graphs/*.safetensors"):
        cut_short(pattern)
    assert results() == whole


def test_a_damaged_vocabulary_is_fetched_again_with_the_systems_certificates(monkeypatch):
    seed_vocabularies()
    path, contexts = cache_dir() / "vocabularies" / "r50k_base.tiktoken", []
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(b"\n", 20_000) + 1])  # still a vocabulary, but not this one

    def serve(_url, context=None, **_):
        contexts.append(context)
        (response := io.BytesIO(whole)).headers = {}
        return response

    monkeypatch.setattr(tiktoken_tokenizer.urllib.request, "urlopen", serve)
    assert workbench.load_tokenizer("r50k_base").encode("Hello") == [15496]
    assert (type(contexts[0]), contexts[0].verify_mode) == (truststore.SSLContext, ssl.CERT_REQUIRED)


def test_clearing_the_caches_at_any_point_leaves_a_job_alone(corpus, tmp_path):
    def clear(event):
        if isinstance(event, Progress):
            clear_caches()

    assert workbench.train("facts", tmp_path / "facts", seconds=1, on_event=clear, **SMALL).kept_step
    assert workbench.train(corpus, tmp_path / "run", steps=2, on_event=clear, **SMALL).kept_step


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_a_killed_pack_leaves_nothing_for_good(number, tiny_folder, tiny, tmp_path):
    script = f"""
import os, sys
from workbench.cli.main import main
from workbench.core.model import folder
save = folder.save_model
folder.save_model = lambda *given: (save(*given), os.kill(os.getpid(), {int(number)}))
main()"""
    (out := tmp_path / "out").mkdir()
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", script, "pack", tiny_folder, "--out", out / "lab"]
    assert subprocess.run(
        command, env={**psutil.Process().environ(), "WORKBENCH_HOME": str(tmp_path), "TMPDIR": str(temporary)}
    ).returncode
    assert bool(list(out.iterdir())) == (number != signal.SIGTERM)
    workbench.export(tiny, out / "model")
    assert ([each.name for each in out.iterdir()], list(temporary.rglob("*.safetensors"))) == (["model"], [])


def test_a_replace_waits_for_a_reader_as_windows_requires(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(13, "Access is denied")] * 3, Path.replace

    def refusing(self, target):
        if refusals:
            raise refusals.pop()
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", refusing)
    storage.write_text(tmp_path / "a", "new")
    assert ((tmp_path / "a").read_text(), refusals) == ("new", [])


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of mapped files")
def test_no_file_that_a_run_replaces_is_ever_mapped(corpus, tmp_path):
    folder = workbench.train(corpus, tmp_path / "run", steps=2, **SMALL).folder

    def check(_event=None):
        mapped = Path("/proc/self/maps").read_text()
        assert f"{folder}/model" not in mapped
        assert f"{folder}/checkpoints" not in mapped

    models = workbench.load(folder, on_event=check), training.open_checkpoint(folder, 1)
    check(models)


def test_a_word_file_gives_its_visible_text_once(tmp_path):
    document = docx.Document()
    table = document.add_table(2, 3)
    table.cell(0, 0).merge(table.cell(0, 2)).text = "wide"
    table.cell(1, 0).text = "outer"
    table.cell(1, 1).add_table(1, 1).cell(0, 0).text = "inner"
    pieces = (
        "<w:p {}><w:r><w:t>kept</w:t></w:r><w:ins><w:r><w:t>+added</w:t></w:r></w:ins>"
        "<w:del><w:r><w:delText>gone</w:delText></w:r></w:del><w:moveFrom><w:r><w:t>moved</w:t></w:r></w:moveFrom>"
        "<w:r><w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t></w:r><w:r><w:instrText>PAGE</w:instrText></w:r></w:p>",
        "<w:sdt {}><w:sdtContent><w:p><w:pPr><w:tabs><w:tab/></w:tabs></w:pPr><w:r><w:t>control</w:t></w:r></w:p>"
        "</w:sdtContent></w:sdt>",
    )
    for piece in pieces:
        document.element.body.append(parse_xml(piece.format(nsdecls("w"))))
    document.save(tmp_path / "a.docx")
    assert read_whole(tmp_path / "a.docx").split() == ["wide", "outer", "inner", "kept+added", "control"]
    with zipfile.ZipFile(tmp_path / "a.docx", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("filler", bytes(2**28))
    with pytest.raises(WorkbenchError, match="the limit"):
        read_whole(tmp_path / "a.docx")
