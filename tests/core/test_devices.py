"""Every job on a pretend accelerator and in bf16, and what happens when a device misbehaves."""

import gc
import math

import pytest
import torch

import workbench
from tests.benchmarks.gpu_jobs import PROMPT, every_job, write_records
from tests.support import save_tiny
from workbench import (
    WorkbenchError,
    core,
    inspection,
    sampling,
    training,
    tuning,
    workspaces,
)
from workbench.core.errors import explain
from workbench.core.events import Fallback, drain
from workbench.core.model import cuda_graphs, products
from workbench.core.training import step, trainer
from workbench.core.training.recipe import Metrics
from workbench.core.tuning.options import METHODS, PARTS

SMALL = {"layers": 2, "width": 32, "context": 16, "batch": 4}
DESIGNS = [{"preset": each} for each in ("modern", "gpt-1", "gpt-3", "llama")]
DESIGNS += [{"positions": each} for each in ("alibi", "relative", "sinusoidal")] + [{"experts": 4}]


@pytest.fixture
def records(tmp_path):
    return write_records(tmp_path)


def fallbacks(events):
    return [each.text for each in events if isinstance(each, Fallback)]


def test_the_pretend_accelerator_refuses_what_a_real_one_does(accelerator):
    there = torch.ones(2, device=accelerator.kind)
    assert (there.device.type, there.cpu().device.type, (there * 2)[0].is_cpu) == (accelerator.kind, "cpu", False)
    mistakes = [
        lambda: there + torch.ones(2),
        lambda: torch.ones(2)[there.long()],
        there.numpy,
        lambda: torch.rand(2, device=accelerator.kind, generator=torch.Generator()),
        lambda: products.onednn_linear(there, there[None], None),
        *[there.double] * (accelerator.kind == "mps"),
    ]
    for mistake in mistakes:
        with pytest.raises((RuntimeError, TypeError)):
            mistake()


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_every_operation_with_values_from_the_cpu(accelerator, dtype, tiny_folder, tmp_path):
    made, logits = inspection.Intervention, []
    plain = workbench.load(tiny_folder, device="cpu")
    at = {each: inspection.activation(plain, "a dog ran", f"blocks.0.{each}") for each in ("attn.q_input", "mlp.pre")}
    changes = [
        made("blocks.0.attn.q_input", "take", value=at["attn.q_input"], index=1, positions=(1, 2)),
        made("blocks.0.mlp.pre", "mean", value=at["mlp.pre"]),
        made("blocks.1.resid_pre", "add", 2.0, at["attn.q_input"][0, 0, 0]),
        made("blocks.1.mlp_norm.scale", "set", 3.0),
        *(made(f"blocks.1.attn.{each}", "scale", 0.5) for each in ("scores", "result")),
    ]
    for model in (plain, workbench.load(tiny_folder, dtype=dtype)):
        changed = model.with_interventions(changes)
        given = inspection.Input([1, 2, 3], list("abc"), at["attn.q_input"][0, 0, :3])
        logits.append(workbench.inspect(changed, given)["logits"])
        assert workbench.sample(changed, PROMPT, max_tokens=3, seed=0).engine == "torch"
        workspaces.save(tmp_path / "w.workbench", workspaces.View(), changed, workspaces.Extras())
    torch.testing.assert_close(*logits, atol=0.1 * float(logits[0].abs().max()) if dtype == "bf16" else 1e-4, rtol=0)


@pytest.mark.parametrize("accelerator", ["cuda"], indirect=True)
def test_the_doctors_check_runs_each_main_job_beside_the_cpu(accelerator):
    device, rows = drain(core.check_device())
    assert device == accelerator.kind
    assert {(each.job, each.verdict, each.note) for each in rows} == {(each.job, "ok", "") for each in rows}
    assert len(rows) > 20
    assert bool(accelerator.replays) == (device == "cuda")


@pytest.mark.slow
def test_the_doctors_check_names_a_job_that_differs_or_fails(cuda):
    def tamper(name, result):
        if name == "bincount":
            raise RuntimeError("no kernel")
        return result * 1.5 if name == "cross_entropy" else result

    cuda.tamper = tamper
    verdicts = {each.job: (each.verdict, each.note) for each in drain(core.check_device("cuda"))[1]}
    assert verdicts["predict"] == ("ok", "")
    assert verdicts["perplexity"] == ("differs", "")
    assert verdicts["triggers"] == ("fails", "RuntimeError: no kernel")


@pytest.mark.parametrize(
    ("accelerator", "family", "dtype"),
    [("mps", "qwen3", "fp32"), ("cuda", "pythia", "bf16")],
    indirect=["accelerator"],
)
def test_every_job_on_a_model(accelerator, family, dtype, corpus, tmp_path):
    with torch._C.DisableTorchFunction():
        save_tiny(family, tmp_path / "model")
    model = workbench.load(tmp_path / "model", dtype=dtype)
    assert model.network.device.type == accelerator.kind
    assert [name for name, job in every_job(model, corpus, tmp_path).items() if not job()] == []


@pytest.mark.parametrize("accelerator", ["cuda"], indirect=True)
def test_the_onnx_engines_and_export_take_a_model_from_the_device(accelerator, tiny_folder, tmp_path):
    model = workbench.edit(workbench.load(tiny_folder), PROMPT, subject="cat", target="x", steps=2, force=True).model
    texts = [workbench.sample(model, PROMPT, max_tokens=8, seed=0, engine=x).ids for x in ("torch", "onnx", "draft")]
    assert texts[0] == texts[1] == texts[2]
    assert list(workbench.export(model, tmp_path / "onnx", "onnx").glob("*.onnx"))


@pytest.mark.parametrize("design", DESIGNS, ids=str)
@pytest.mark.parametrize(("accelerator", "dtype"), [("cuda", "bf16"), ("mps", "fp32")], indirect=["accelerator"])
def test_every_design_trains(accelerator, design, dtype, corpus, tmp_path):
    events, controls = [], training.Controls(prompts=("the",), pins=(("the", "cat"),))
    run = workbench.train(
        corpus, tmp_path / "run", steps=6, dropout=0.1, design=training.Design(**design), dtype=dtype,
        controls=controls, on_event=events.append, **SMALL,
    )  # fmt: skip
    assert run.model.network.device.type == accelerator.kind
    assert run.val_loss < math.log(run.model.tokenizer.vocab_size)
    assert not fallbacks(events)


def test_a_run_is_planned_resumed_reopened_and_gone_on_from(accelerator, corpus, tmp_path):
    assert training.plan(corpus, training.TrainOptions(seconds=1, **SMALL)).seconds
    first = workbench.train("facts", tmp_path / "run", steps=5, optimizer="adamw", **SMALL)
    assert workbench.train(None, first.folder, resume=True, steps=6).steps == 6
    assert training.open_checkpoint(first.folder, 5).network.device.type == accelerator.kind
    assert drain(core.recall_facts(first.model))
    assert workbench.train(corpus, tmp_path / "more", base=first.model, steps=5, context=16).kept_step


@pytest.mark.parametrize(("accelerator", "dtype"), [("cuda", "bf16"), ("mps", "fp32")], indirect=["accelerator"])
def test_an_experiment_runs(accelerator, dtype, corpus, tmp_path):
    options = training.TrainOptions(steps=1, **SMALL)
    results = training.experiment(corpus, tmp_path / "x", "dropout", [0, 0.1], options, dtype=dtype)
    assert [math.isfinite(run.outcome.val_loss) for run in results.experiment.runs] == [True, True]


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize(("method", "part"), [(m, p) for m in METHODS for p in PARTS if m != "distill" or p == "all"])
def test_every_method_tunes_every_part(cuda, method, part, dtype, tiny_folder, records, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.core.tuning.grpo.is_right", lambda text, _: sum(text.encode()) % 2)  # or none is
    source = {"classify": tmp_path / "labels.csv", "distill": corpus}.get(method, records)
    more = {"reward": "e", "max_tokens": 3, "lm_weight": 0.1} if method == "ppo" else {}
    model, options = workbench.load(tiny_folder), {"steps": 2, "batch": 2, "limit": 8, "keep": "last", **more}
    tuned = workbench.tune(model, source, tmp_path / "run", method=method, part=part, dtype=dtype, **options)
    assert math.isfinite(tuned.val_loss)
    assert tuned.kept_step == 2
    assert not torch.equal(tuned.model.logits([[1, 2]]), model.logits([[1, 2]]))
    if method in ("classify", "reward"):
        assert tuning.judge(tuned.model, ["q1", "yes"][: 1 + (method == "reward")])


@pytest.mark.parametrize("method", METHODS)
def test_every_method_tunes_without_float64(method, monkeypatch, tiny_folder, records, corpus, tmp_path):
    from tests.pretend_accelerator import pretending

    source = {"classify": tmp_path / "labels.csv", "distill": corpus}.get(method, records)
    with pretending("mps", monkeypatch):
        model = workbench.load(tiny_folder)
        judge = method == "ppo" and workbench.tune(model, records, tmp_path / "judge", method="reward", steps=1).folder
        more = {"reward": str(judge), "max_tokens": 3} if judge else {}
        tuned = workbench.tune(model, source, tmp_path / "run", method=method, steps=1, batch=2, limit=8, **more)
        assert tuned.model.network.device.type == "mps"


@pytest.mark.parametrize(("accelerator", "dtype"), [("cuda", "bf16"), ("mps", "fp32")], indirect=["accelerator"])
def test_a_judge_gives_feedback(accelerator, dtype, tmp_path):
    with torch._C.DisableTorchFunction():
        save_tiny("gpt2", tmp_path / "model", changes={"n_positions": 256})
    model = workbench.load(tmp_path / "model", dtype=dtype)
    options = tuning.FeedbackOptions(samples=2, max_tokens=4, seed=0)
    (judged,) = tuning.feedback(model, model, ["Why?"], "Be kind.", options).judgements
    assert 0 < judged.on_letters < 1


def test_lora_in_bf16_learns_as_in_fp32(tiny, records, tmp_path):
    fp32, bf16 = (workbench.tune(tiny, records, tmp_path / x, part="lora", steps=8, dtype=x) for x in ("fp32", "bf16"))
    assert bf16.kept_step == 8
    assert bf16.val_loss == pytest.approx(fp32.val_loss, rel=0.05)


@pytest.mark.parametrize("fault", ["wrong", "no kernel image is available"])
def test_auto_passes_over_a_gpu_that_fails_its_check(accelerator, fault, tiny_folder):
    def tamper(name, result):
        if name == "linear" and fault != "wrong":
            raise RuntimeError(f"CUDA error: {fault}\nmore lines")
        return result * 1.1 if name == "linear" else result

    accelerator.tamper, events = tamper, []
    reason = "results differ" if fault == "wrong" else fault
    assert workbench.load(tiny_folder, on_event=events.append).network.device.type == "cpu"
    assert reason in fallbacks(events)[0]
    with pytest.raises(WorkbenchError, match=reason):
        workbench.load(tiny_folder, device=accelerator.kind)
    (row,) = drain(core.check_device(accelerator.kind))[1]
    assert (row.verdict, reason in row.note) == ("fails", True)


def _cannot_capture(step, stream):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("capture", "reason"), [(_cannot_capture, "could not be captured"), (lambda *_: lambda: None, "another result")]
)
def test_a_bad_graph_is_dropped_and_changes_nothing(cuda, capture, reason, corpus, tmp_path, monkeypatch):
    def work(name):
        events = []
        run = workbench.train(corpus, tmp_path / name, steps=8, dropout=0.1, on_event=events.append, **SMALL)
        drawn = workbench.sample(run.model, "the", max_tokens=30, seed=0, on_event=events.append)
        edit = workbench.edit(run.model, PROMPT, subject="cat", target="m", steps=5, force=True, on_event=events.append)
        return edit.model.identity(), drawn.ids, drawn.engine, fallbacks(events)

    *sound, engine, told = work("sound")
    assert (engine, told, cuda.replays > 20) == ("CUDA graph", [], True)
    monkeypatch.setattr(cuda_graphs, "capture", capture)
    *same, engine, told = work("faulty")
    assert (same, engine) == (sound, "torch")
    assert [each.partition(" goes on")[0] for each in told if reason in each] == ["Training", "Sampling", "The search"]


def test_samples_share_a_graph_only_if_it_suits_them(cuda, tiny_folder):
    plain = workbench.load(tiny_folder)
    ablated = inspection.intervene(plain, "L0.H1*0")
    for model, prompt, graphs in ((plain, PROMPT, 1), (plain, "a", 1), (ablated, PROMPT, 2), (ablated, "a", 2)):
        texts = [workbench.sample(model, prompt, max_tokens=70, seed=0, engine=x).ids for x in ("auto", "torch")]
        assert (texts[0], len(cuda.streams)) == (texts[1], graphs)  # the window slides, too


def test_a_sample_keeps_its_graph_to_itself(cuda, tiny_folder):
    model, options = workbench.load(tiny_folder), sampling.SampleOptions(max_tokens=20, seed=0)
    alone, job = drain(core.sample(model, PROMPT, options)), core.sample(model, PROMPT, options)
    assert drain(job, lambda _: workbench.sample(model, "other", max_tokens=3)).ids == alone.ids


@pytest.mark.parametrize("works", [True, False])
def test_only_a_long_run_is_compiled_and_a_failure_changes_nothing(cuda, works, corpus, tmp_path, monkeypatch):
    def compiled(*arguments):
        calls.append(arguments)
        if not works:
            raise RuntimeError("Failed to find C compiler")
        return step.next_token_loss(*arguments)

    calls, events = [], []
    monkeypatch.setattr(torch, "compile", lambda *_, **__: compiled)
    short = workbench.train(corpus, tmp_path / "short", steps=6, dropout=0.1, **SMALL)
    assert not calls
    monkeypatch.setattr(trainer, "_WORTH_COMPILING", 1)
    long = workbench.train(corpus, tmp_path / "long", steps=6, dropout=0.1, on_event=events.append, **SMALL)
    assert (len(calls) > 1, long.model.fingerprint()) == (works, short.model.fingerprint())
    assert ["C compiler" in each for each in fallbacks(events)] == [True] * (not works)


def test_live_graphs_never_share_a_stream(cuda, corpus, tmp_path):
    gc.collect()  # or an earlier test's graph would hand its stream back meanwhile
    job = core.train(corpus, tmp_path / "run", training.TrainOptions(steps=40, **SMALL))
    next(event for event in job if isinstance(event, Metrics) and event.step == 6)
    for _ in range(4):
        workbench.sample(workbench.load(tmp_path / "run"), "the", max_tokens=5)
        gc.collect()
    job.close()
    of_training, *of_sampling = cuda.streams
    assert (len(of_sampling), of_training in of_sampling, len(set(of_sampling))) == (4, False, 1)


@pytest.mark.parametrize(("where", "saved"), [("cross_entropy", 26), ("_foreach_div", 24)])
def test_running_out_of_memory_gives_a_remedy_and_a_run_that_resumes(cuda, where, saved, corpus, tmp_path):
    def run_out(name, result):
        if name == where:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return result

    def watch(event):
        if isinstance(event, Metrics) and event.step == 26:
            cuda.tamper = run_out

    whole, sound = workbench.train(corpus, tmp_path / "whole", steps=48, **SMALL), cuda.tamper
    cuda_graphs.capture = _cannot_capture  # a replay allocates nothing; the fixture puts the real one back
    with pytest.raises(WorkbenchError, match=f"GPU's memory ran out.*device cpu.*resumed from step {saved}"):
        workbench.train(corpus, tmp_path / "cut", steps=48, on_event=watch, **SMALL)
    cuda.tamper = sound
    assert workbench.train(None, tmp_path / "cut", resume=True).model.fingerprint() == whole.model.fingerprint()
    assert "GPU's memory" in explain(RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"))


@pytest.mark.parametrize("change", ["gone", "wrong"])
def test_a_torch_whose_private_operators_have_changed_still_computes(change, monkeypatch):
    def operator(*operands):
        if change == "gone":
            raise AttributeError("_linear_pointwise")
        return torch.zeros(2, 3, 5)

    monkeypatch.setattr(products, "onednn_linear", operator)
    products.onednn_works.cache_clear()
    token, x = products._PREFER_ONEDNN.set(True), torch.randn(200, 200)
    try:
        torch.testing.assert_close(products.linear(x, x), x @ x.T)
    finally:
        products._PREFER_ONEDNN.reset(token)
        products.onednn_works.cache_clear()
