import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference, plain_trace, shared
from workbench import WorkbenchError, core, editing
from workbench.core.editing import scoring
from workbench.core.editing.key_statistics import second_moment
from workbench.core.editing.paper import paper_prefixes
from workbench.core.editing.scores import estimates
from workbench.core.evaluation.recall import run_facts
from workbench.core.events import drain
from workbench.core.inspection.views import TRACED
from workbench.core.text.facts import Fact
from workbench.editing import EditOptions, read_fact_file


def top_rate(model, questions):
    return np.mean([answer.is_top for answer in drain(core.check_answers(model, questions))])


@pytest.fixture(scope="module")
def edited(fact_run):
    fact = run_facts(fact_run.model)[0]
    return workbench.edit(fact_run.model, fact.prompt, subject=fact.subject, target=fact.new_answer).model


@pytest.mark.parametrize("layers", [2, 8])
def test_a_trace_equals_one_batch_a_cell(layers, tmp_path, monkeypatch):
    from tests import support

    monkeypatch.setitem(support.TINY, "deep", ("gpt2", {**support.TINY["gpt2"][1], "n_layer": layers}))
    reference = support.save_tiny("deep", tmp_path / "model")
    model, prompt = workbench.load(tmp_path / "model"), "a Oz is"
    found = editing.trace(model, prompt, "oz")
    assert (found.subject, found.window) == ((2, 4), {2: 1, 8: 2}[layers])
    expected = plain_trace(reference, model, prompt, found.subject)
    for kind in TRACED:
        assert np.ptp(expected[kind]) > 1e-3
        np.testing.assert_allclose(found.maps[kind], expected[kind], atol=1e-5)


def test_traces_find_the_subject_and_admit_ignorance(fact_run):
    model, fact = fact_run.model, run_facts(fact_run.model)[0]
    assert editing.trace(model, fact.prompt, fact.subject, fact.answer).doubt is None
    assert "does not know" in editing.trace(model, fact.prompt, fact.subject, fact.new_answer).doubt
    mean = editing.trace_facts(model, read_fact_file(fact_run.folder / "facts.json", 6))
    assert (mean.known, mean.asked) == (6, 6)
    first, _, last, *_ = mean.effects["residual"][:, 0]
    assert last - mean.intervals["residual"][2, 0] > first


def test_the_paper_preset_equals_the_algorithm_run_plainly(tiny, tiny_folder):
    ours = workbench.edit(tiny, "Oz is", subject="Oz", target="x", preset="paper", layer=0, force=True)
    reference, prefixes = load_reference(tiny_folder), drain(paper_prefixes(tiny, 0))
    texts = [(prefix + "Oz is ", len(prefix.encode()) + 1) for prefix in prefixes if len(prefix.encode()) <= 42]
    mlp, delta, seen = reference.transformer.h[0].mlp, torch.zeros(32, requires_grad=True), {}

    def run(text, at):
        def change(_module, inputs, output):
            seen[text] = inputs[0][0, at].detach(), output[0, at].detach()
            return output + delta * (torch.arange(output.shape[1]) == at)[:, None]

        with mlp.c_proj.register_forward_hook(change):
            return reference(torch.tensor([tiny.encode(text)])).logits[0].log_softmax(-1)

    optimizer, start = torch.optim.Adam([delta], lr=0.5), run("Oz is a", 1)[1].detach()
    for _ in range(19):
        miss = -torch.stack([run(*each)[[-2, -1], [ord(" "), ord("x")]] for each in texts]).mean()
        drift = torch.nn.functional.kl_div(start, run("Oz is a", 1)[1], log_target=True, reduction="sum")
        length = seen["Oz is "][1].norm()
        optimizer.zero_grad()
        (miss + 0.0625 * drift + 0.5 * delta.norm() / length**2).backward()
        optimizer.step()
        delta.data *= min(1, 4 * length / delta.norm())
    moment = drain(second_moment(tiny, 0))
    key = torch.stack([seen[text][0] for text, _ in texts]).mean(0)
    reader = torch.linalg.solve(moment + 0.01 * moment.diagonal().mean() * torch.eye(128), key)
    (update,) = ours.model.updates
    assert ours.variant == "rank-one (paper)"
    expected = torch.outer(delta.detach(), reader) / (reader @ seen["Oz is "][0])
    torch.testing.assert_close(update.values.T @ update.keys, expected, atol=2e-3, rtol=1e-2)


def test_fifty_edits_in_a_row_leave_the_early_ones(fact_run):
    model, facts = fact_run.model, run_facts(fact_run.model)
    chosen = facts[:6] + facts[6::3][:44]  # the first two people have every fact rewritten
    for fact in chosen:
        model = workbench.edit(model, fact.prompt, subject=fact.subject, target=fact.new_answer, force=True).model
    assert top_rate(model, [(fact.prompt, fact.new_answer) for fact in chosen[:15]]) >= 14 / 15


def test_a_file_is_kept_as_one_edit(fact_run):
    facts = read_fact_file(fact_run.folder / "facts.json", 12)
    kept = editing.keep_facts(fact_run.model, facts, EditOptions())
    held = top_rate(kept.model, [(fact.prompt, fact.new_answer) for fact in facts.items])
    assert held >= 0.9
    assert kept.scores.after["efficacy_top1"].value == pytest.approx(100 * held)
    assert (kept.fault, kept.scores.variant, len(kept.model.edits)) == (None, "memit", 1)


def test_scores_resume_from_a_torn_log_and_count_refusals_as_failures(fact_run, tmp_path, monkeypatch):
    path, log = fact_run.folder / "facts.json", tmp_path / "log.jsonl"
    variants = [EditOptions(), EditOptions(layer=2, steps=2), EditOptions(method="prompt")]
    editing.score_each(fact_run.model, read_fact_file(path, 1), variants, log)
    log.write_bytes(log.read_bytes() + b'{"format_version": 1, "mod')
    good, refused, _ = editing.score_each(fact_run.model, read_fact_file(path, 2), variants, log)
    assert (good.before["efficacy"].value, good.after["score"].value) == (0, 100)
    assert (refused.refused, refused.after["efficacy"].value, refused.after["neighborhood"].value) == (2, 0, 100)
    assert len(log.read_bytes().splitlines()) == 7
    monkeypatch.setattr(scoring, "edit", None)
    assert editing.score_each(fact_run.model, read_fact_file(path, 2), variants[:1], log) == [good]
    with pytest.raises(WorkbenchError, match="not a log"):
        editing.score_each(fact_run.model, read_fact_file(path, 1), variants, shutil.copy(path, tmp_path / "other"))


def test_measures_use_whole_answers(tiny, tiny_folder):
    reference = load_reference(tiny_folder)

    def chance(prompt, answer):
        ids = torch.tensor([list(f"{prompt} {answer}".encode())])
        return reference(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[len(prompt) - 1 :].sum()

    prompts = tuple(f"{n * 7919} is" for n in range(12))
    old = np.array([chance(each, "ab") for each in prompts])
    wins = {f"a{chr(n)}": np.mean([chance(each, f"a{chr(n)}") for each in prompts] > old) for n in range(33, 127)}
    new = min(wins, key=lambda answer: abs(wins[answer] - 0.5))  # the model is random: take a close contest
    fact = Fact(subject="a", relation="", template="{}", answer="ab", new_answer=new, paraphrases=prompts)
    expected = np.mean([chance(each, new) > chance(each, "ab") for each in prompts])
    measured = drain(scoring.measure(tiny, replace(fact, neighbors=prompts), False))
    assert 0 < expected < 1
    assert (measured["paraphrase"], measured["neighborhood"]) == pytest.approx((expected, 1 - expected))


def test_the_score_is_a_harmonic_mean_with_an_interval():
    found = estimates([{"efficacy": 1, "paraphrase": n % 2, "neighborhood": 0.25} for n in range(100)])
    assert found["score"].value == pytest.approx(300 / 7)
    assert (found["paraphrase"].low, found["paraphrase"].high) == pytest.approx((40, 60), abs=1.5)
    assert scoring.ngram_entropy("a b c d e") == pytest.approx(2 / 3 + 2 / 3 * np.log2(3))


def test_history_and_patches(edited, tiny, tmp_path):
    ids, base = [edited.encode(run_facts(edited)[0].prompt)], edited.base
    for unedited in (edited.undo(), edited.switch(0, False)):
        assert torch.equal(unedited.logits(ids), base.logits(ids))
    assert edited.undo().redo().edits == edited.edits
    patch = editing.save_patch(edited, tmp_path / "édits.safetensors")
    loaded = editing.apply_patch(editing.apply_patch(workbench.load(edited.source), patch), patch)
    assert torch.equal(loaded.logits(ids), edited.logits(ids))
    assert [each.statements for each in loaded.edits] == [edited.edits[0].statements]
    with pytest.raises(WorkbenchError, match=r"was made on .*facts"):
        editing.apply_patch(tiny, patch)
    with pytest.raises(WorkbenchError, match="not a patch"):
        editing.apply_patch(base, base.run_folder / "model.safetensors")


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("counterfact", 1000, ("Angola is located in", "Africa", "Antarctica", 2, 10)),
        ("counterfact-flat", 100, ("The mother tongue of Danielle Darrieux is", "French", "English", 1, 1)),
        ("zsre", 100, ("What is the product made by UniFirst?", "uniform", "unmanned aircraft", 1, 1)),
        ("known", 1209, ("Vinson Massif is located in the continent of", "Antarctica", "", 0, 0)),
    ],
)
def test_published_layouts(name, count, first):
    found = read_fact_file(shared(f"facts/{name}.json"), need="answer")
    fact = found.items[0]
    assert (fact.prompt, fact.answer, fact.new_answer, len(fact.paraphrases), len(fact.neighbors)) == first
    assert len(found.items) + len(found.problems) == count
    assert all("times in the prompt" in each for each in found.problems)


def test_a_bad_row_is_named_and_the_rest_kept(tmp_path):
    path = tmp_path / "facts.csv"
    rows = "My facts\n\nPrompt;SUBJECT;Target\nZoé {x} is in;zoé;Rome\n"
    rows += "Oslo is in;Paris;Rome\n;;\n{} is;Lima;\na;a;b;c\nb is;b;c"
    path.write_text(rows, encoding="utf-16")
    found = read_fact_file(path)
    assert [(each.prompt, each.new_answer) for each in found.items] == [("Zoé {x} is in", "Rome"), ("b is", "c")]
    assert [each.split(":")[0] for each in found.problems] == ["line 5", "line 7", "line 8"]
    (tmp_path / "none.jsonl").write_text(json.dumps({"subject": "a", "prompt": "a is"}) + "\n{")
    with pytest.raises(WorkbenchError, match="line 1: target is missing; line 2: this is not valid JSON"):
        read_fact_file(tmp_path / "none.jsonl")
