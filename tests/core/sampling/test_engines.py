import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

import workbench
from tests.support import load_reference, save_tiny, worst_kl
from workbench import WorkbenchError, inspection
from workbench.core.events import drain
from workbench.core.model.edits import Edit, Update
from workbench.core.model.memo import Memo
from workbench.core.model.networks import blank_network, network_with
from workbench.core.sampling import engine_choice, onnx_export
from workbench.core.sampling.captured_engine import CapturedEngine
from workbench.core.sampling.engine_choice import prepared
from workbench.core.sampling.onnx_binding import write_graphs
from workbench.core.training.design import Design


def with_graph(model, steerable=True):
    """As the child process leaves it, without the seconds that one takes to start."""
    write_graphs(model.network.config, steerable)
    return model


def edited(model):
    generator, config = torch.Generator().manual_seed(0), model.network.config
    factors = (torch.randn(2, size, generator=generator) / 3 for size in (config.mlp_width, config.width))
    return model.with_edits([Edit((Update(1, *factors),))])


DESIGNS = {
    "own": {},
    "alibi": {"positions": "alibi", "window": 4, "experts": 4},
    "relative": {"positions": "relative", "post_norm": True, "norm": "layer"},
}


@pytest.mark.parametrize("name", ["gptj", "pythia", "qwen3", *DESIGNS])
def test_every_engine_reads_as_torch_does(name, tiny, tmp_path):
    if name in DESIGNS:
        config, generator = replace(Design().config(272, 48, 2, 32), **DESIGNS[name]), torch.Generator().manual_seed(0)
        weights = {
            n: torch.randn(x.shape, generator=generator) / 3 for n, x in blank_network(config).state_dict().items()
        }
        model = replace(tiny, network=network_with(config, weights), memo=Memo())
    else:
        save_tiny(name, tmp_path / name)
        model = workbench.load(tmp_path / name, device="cpu")
    model = inspection.intervene(inspection.intervene(edited(with_graph(model)), "L0.H0*0.5"), "L1.N3*4")
    ids = np.random.default_rng(0).integers(256, size=(1, 9))
    engines = [
        (drain(engine_choice._onnx_engine(model, kind, "")), limit) for kind, limit in (("onnx", 1e-8), ("int8", 0.02))
    ]
    for engine, limit in engines + [(CapturedEngine(model, 12), 1e-8)] * CapturedEngine.supports(model):
        parts = [engine.logits(ids[:, :end], count) for end, count in ((5, 5), (6, 1), (7, 1))]
        engine.logits(np.append(ids[:, :7], [[0]], axis=1))  # a wrong guess, to be cut back
        assert worst_kl(model.logits(ids), torch.cat([*parts, engine.logits(ids, 2)], 1)) < limit


def test_a_seed_gives_one_text_on_every_exact_engine_with_edits_and_a_sliding_window(tiny):
    texts = []
    for model in (with_graph(tiny), edited(tiny), inspection.intervene(tiny, "L0.N1=9")):
        options = {"max_tokens": 70, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 3}
        drawn = [workbench.sample(model, "Hi", engine=engine, **options) for engine in ("torch", "onnx", "draft")]
        assert drawn[0].ids == drawn[1].ids == drawn[2].ids
        assert drawn[2].engine == ("torch" if model.interventions else "ONNX Runtime with an int8 draft")
        texts.append(drawn[0].text)
    assert len(set(texts)) == 3
    assert "mean KL" in workbench.sample(tiny, "Hi", engine="int8").engine


@pytest.mark.parametrize("engine", ["torch", "onnx", "draft"])
def test_each_exact_engine_draws_from_the_stated_distribution(engine, tiny, tiny_folder):
    reference, expected = load_reference(tiny_folder), {(): 1.0}
    for _ in range(3):
        tops = {ids: reference(torch.tensor([[97, *ids]])).logits[0, -1, :257].topk(2) for ids in expected}
        expected = {
            (*ids, token): expected[ids] * chance
            for ids, top in tops.items()
            for token, chance in zip(top.indices.tolist(), top.values.softmax(-1).tolist(), strict=True)
        }
    model, draws = replace(tiny if engine == "torch" else with_graph(tiny), end_ids=()), 400
    counts = Counter(
        tuple(workbench.sample(model, "a", max_tokens=3, top_k=2, seed=n, engine=engine).ids) for n in range(draws)
    )
    assert counts.keys() <= expected.keys()
    assert (
        sum((counts[ids] - draws * p) ** 2 / (draws * p) for ids, p in expected.items()) < 24.3
    )  # 7 degrees, p = 0.001


def test_torch_serves_until_the_child_has_exported(tiny):
    model = replace(tiny, end_ids=())
    first = workbench.sample(model, "a", max_tokens=100, seed=0)
    assert first.engine == "torch"
    assert prepared(model).children["onnx"].wait() == 0
    second = workbench.sample(model, "a", max_tokens=100, seed=0)
    assert (second.engine, second.ids) == ("ONNX Runtime", first.ids)


def test_sampling_leaves_the_slow_import_of_onnx_to_the_child(tiny):
    script = "import sys, workbench; workbench.sample(workbench.load(sys.argv[1]), 'a', engine='draft', max_tokens=2)"
    script += "; assert 'onnxruntime' in sys.modules and 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, with_graph(tiny).source], check=True)


def test_an_export_runs_in_plain_onnxruntime_and_a_wrong_one_is_refused(tiny, tmp_path, monkeypatch):
    model, ids = edited(tiny), np.array([[5, 6, 7]])
    session = onnxruntime.InferenceSession(
        workbench.export(model, tmp_path / "é", "onnx") / "model.onnx", providers=["CPUExecutionProvider"]
    )
    names = [each.name for each in session.get_inputs()][3:]
    past, parts = [np.zeros((1, 4, 0, 8), np.float32)] * 4, []
    for start, end in ((0, 2), (2, 3)):
        feed = {
            "input_ids": ids[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        logits, *past = session.run(None, feed | dict(zip(names, past, strict=True)))
        parts.append(torch.from_numpy(logits))
    expected = load_reference(workbench.export(model, tmp_path / "reference"))(torch.from_numpy(ids)).logits
    assert worst_kl(expected, torch.cat(parts, 1)) < 1e-8

    real = onnx_export.graph_weights
    monkeypatch.setattr(onnx_export, "graph_weights", lambda network, _: real(network, network.state_dict()))
    with pytest.raises(WorkbenchError, match="differs from torch"):
        workbench.export(model, tmp_path / "wrong", "onnx")
    assert not (tmp_path / "wrong").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="the provider may load here")
def test_a_missing_cuda_provider_is_named(tiny):
    with pytest.raises(WorkbenchError, match="does not load here"):
        workbench.sample(with_graph(tiny), "a", engine="onnx-cuda")
