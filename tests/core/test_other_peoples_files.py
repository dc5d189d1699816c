"""A handed-over file changes nothing outside its own folder, and a bad one is refused with the reason."""

import json
import shutil
import struct
import zipfile

import pytest
import torch

import workbench
from tests.support import shared
from workbench import WorkbenchError, editing, inspection, workspaces
from workbench.core.events import Notice, drain
from workbench.core.inspection.reference_text import reference_text
from workbench.core.model.notes import read_notes
from workbench.core.model.tensor_files import read_metadata, read_tensors, write_tensors
from workbench.core.storage import cache_dir, data_dir
from workbench.core.workspace import open_workspace


def edited(model):
    return workbench.edit(model, "Oz is", subject="Oz", target="x", steps=2, force=True).model


def packed(path, model, **extras):
    return workspaces.save(path, workspaces.View(), model, workspaces.Extras(**extras))


def rewritten(path, change=None, members=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    if change:
        change((about := json.loads(files["workspace.json"]))["model"])
        files["workspace.json"] = json.dumps(about)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in (files | (members or {})).items():
            archive.writestr(name, data)
    return path


def outside_workspaces(*roots):
    files = (each for root in roots for each in root.rglob("*") if each.is_file())
    return {each: each.read_bytes() for each in files if "workspaces" not in each.parts}


def test_a_workspaces_notes_stay_with_it_until_they_are_imported(tiny, tmp_path, monkeypatch):
    inspection.save_note(tiny, inspection.unit("L0.N1"), "theirs")
    packed(tmp_path / "theirs", tiny)
    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path / "mine"))
    inspection.save_note(tiny, inspection.unit("L0.N1"), "mine")
    _, opened = workspaces.load(tmp_path / "theirs")
    inspection.save_note(opened, inspection.unit("L0.N2"), "added")
    assert read_notes(workspaces.load(tmp_path / "theirs")[1]) == {"L0.N1": "theirs", "L0.N2": "added"}
    assert read_notes(workspaces.load(packed(tmp_path / "own", tiny))[1]) == read_notes(tiny) == {"L0.N1": "mine"}
    assert (workspaces.import_notes(opened), workspaces.import_notes(opened)) == (2, 0)
    assert read_notes(tiny) == {"L0.N1": "mine / theirs", "L0.N2": "added"}


def test_a_workspace_on_other_weights_than_it_names_is_refused(tiny, fact_run, tmp_path):
    run = shutil.copytree(fact_run.folder, tmp_path / "run")
    path = rewritten(packed(tmp_path / "lab", tiny), lambda model: model.update(source=str(run), notes={"L0.N1": "x"}))
    before = outside_workspaces(tmp_path)
    with pytest.raises(WorkbenchError, match="made on other weights"):
        workspaces.load(path)
    assert outside_workspaces(tmp_path) == before


def test_what_a_workspace_claims_to_have_measured_is_used_only_inside_it(tiny, tiny_folder, tmp_path):
    write_tensors(tmp_path / "false", {"reference-text": torch.zeros(128, 48, dtype=torch.long)})
    members = {"measured/reference-text.safetensors": (tmp_path / "false").read_bytes()}
    members |= {"vocabularies/cl100k_base.tiktoken": "YQ== 0", "model-notes.txt": ""}
    path, events = rewritten(packed(tmp_path / "lab", tiny), members=members), []
    before = outside_workspaces(tmp_path, tiny_folder)
    _, model = drain(open_workspace(path), events.append)
    edited(model)  # which measures key statistics on that text
    assert not drain(reference_text(model)).any()
    assert outside_workspaces(tmp_path, tiny_folder) == before
    assert drain(reference_text(tiny)).any()
    told = " ".join(each.text for each in events if isinstance(each, Notice))
    assert "model-notes.txt" in told
    assert "cl100k_base.tiktoken is not the published" in told


def test_a_published_vocabulary_is_taken(tmp_path):
    members = {"vocabularies/r50k_base.tiktoken": shared("tokenizers/r50k_base.tiktoken").read_bytes()}
    workspaces.load(rewritten(packed(tmp_path / "lab", None), members=members))
    assert workbench.load_tokenizer("r50k_base").encode("Hello") == [15496]
    assert (cache_dir() / "vocabularies" / "r50k_base.tiktoken").is_file()


def test_a_workspace_that_unpacks_to_far_more_is_refused(tmp_path):
    path = rewritten(packed(tmp_path / "lab", None), None, {"model/x": bytes(10**8)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(WorkbenchError, match="unpacks to 100 MB"):
        workspaces.load(path)
    assert not list(data_dir().rglob("x"))


def test_deep_json_and_deflate64_are_refused(tmp_path):
    path = packed(tmp_path / "lab", None)
    data = bytearray(path.read_bytes())
    struct.pack_into("<H", data, data.index(b"PK\x01\x02") + 10, 9)
    (tmp_path / "64").write_bytes(data)
    with pytest.raises(WorkbenchError, match="compression method is not supported"):
        workspaces.load(tmp_path / "64")
    with pytest.raises(WorkbenchError, match="nested too deeply"):
        workspaces.load(rewritten(path, members={"workspace.json": "[" * 100_000}))


@pytest.mark.parametrize(
    "change",
    [
        {"notes": {"L0.N1": 5}},
        {"interventions": [{"unit": {"kind": "head", "layer": 0, "index": 0}, "level": 1, "held": [1, 2]}]},
        {"interventions": [{"unit": {"kind": "neuron", "layer": 0, "index": 0}, "level": float("nan"), "held": None}]},
    ],
)
def test_a_workspace_with_unusable_values_is_refused(change, tiny, tmp_path):
    with pytest.raises(WorkbenchError, match=r"should be a text|needs finite numbers"):
        workspaces.load(rewritten(packed(tmp_path / "lab", tiny), lambda model: model.update(change)))


@pytest.mark.parametrize(
    ("fault", "reason"), [("layer", "edits layer 99"), ("nan", "not finite"), ("extra", "belongs to none")]
)
def test_a_bad_patch_is_refused(fault, reason, tiny, tmp_path):
    path = editing.save_patch(edited(tiny), tmp_path / "patch")
    tensors, about = dict(read_tensors(path)), read_metadata(path)
    if fault == "layer":
        tensors = {name.replace("0.0.", "0.99."): each for name, each in tensors.items()}
        about["edits"] = about["edits"].replace('"layers": [0]', '"layers": [99]')
    else:
        tensors["0.0.values" if fault == "nan" else "7.0.values"] = tensors["0.0.values"] * torch.nan
    write_tensors(path, tensors, about)
    with pytest.raises(WorkbenchError, match=reason):
        editing.apply_patch(tiny, path)
