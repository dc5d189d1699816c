from dataclasses import replace

import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference
from workbench import WorkbenchError, editing
from workbench.core.editing.findings import Probe, Report, SamplePair, own_check
from workbench.core.editing.own_words import reversed_prompt
from workbench.core.editing.probing import is_sound_reply, repetition, up_to_content
from workbench.core.evaluation.recall import run_facts
from workbench.core.model.edits import Edit, Statement


@pytest.fixture(scope="module")
def facts(fact_run):
    return run_facts(fact_run.model)


@pytest.fixture(scope="module")
def edited(fact_run, facts):
    return workbench.edit(fact_run.model, facts[0].prompt, subject=facts[0].subject, target=facts[0].new_answer).model


def test_the_report_says_what_followed_and_what_stayed(edited, facts):
    fact, moved = facts[0], editing.report(edited)
    assert {(each.group, each.verdict) for each in moved.probes if each.group != "Reversed"} == {
        ("Prompt", "✓ follows"),
        ("Reworded", "✓ follows"),
        ("Own facts", "✓ stays"),
        ("Neighbours", "✓ stays"),
        ("Look-alike", "✓ stays"),
    }
    assert moved.worst.startswith("No harm was found")
    assert moved.text_after.startswith(f"{fact.prompt} {fact.new_answer}")
    old, new = edited.base.value_matrix(0), edited.value_matrix(0)
    assert moved.memories[0][0].index == ((new - old).norm(dim=0) / old.norm(dim=0)).argmax()


def test_each_probe_of_the_user_says_what_should_happen(edited, facts):
    fact = facts[0]
    other = next(x for x in facts if x.subject != fact.subject and x.answer != fact.new_answer)
    wishes = {
        other.prompt: "✗ does not follow",
        f"{other.prompt} -> stay": "✓ stays",
        f"{other.prompt} → {other.answer}": "no evidence: said so before",
        f"{fact.prompt} => STAYS": "✗ leaks",
        f"{fact.prompt} -> {fact.new_answer}": "✓ as stated",
        f"{fact.prompt} -> {fact.answer}": "✗ not your answer",
        "born born of of in in was -> stay": "no evidence: an odd prompt",
    }
    moved = editing.report(edited, list(wishes))
    assert [each.verdict for each in moved.probes if each.group == "Yours"] == list(wishes.values())
    assert moved.worst.startswith("The edit leaks")
    assert moved.harmed == []  # the subject itself cannot be protected


def test_the_reports_figures_are_those_of_transformers(edited, facts, tmp_path):
    fact, moved = facts[0], editing.report(edited)
    ids, seen = torch.tensor([edited.encode(fact.prompt)]), []
    (old,), (new,) = (edited.tokenizer.encode(f" {each}") for each in (fact.answer, fact.new_answer))
    chances = []
    for name, model in (("before", edited.base), ("after", edited)):
        reference = load_reference(workbench.export(model, tmp_path / name))
        reference.model.layers[0].mlp.down_proj.register_forward_hook(lambda _, x, y: seen.append((x[0][0], y[0])))
        chances += reference(ids).logits[0, -1].softmax(-1)[[old, new]].tolist()
    probe, view, at = (
        moved.probes[0],
        moved.update,
        len(edited.encode(fact.prompt.split(fact.subject)[0] + fact.subject)) - 1,
    )
    assert [probe.old_before, probe.before, probe.old_after, probe.after] == pytest.approx(chances, abs=1e-4)
    for drawn, real in zip((view.key, view.value_before, view.value_after), (*seen[0], seen[1][1]), strict=True):
        np.testing.assert_allclose(drawn, real[at].detach(), atol=1e-3)
    change = np.linalg.norm(view.value_after - view.value_before) / float(edited.updates[0].values.norm())
    assert view.subjects[0] == (fact.subject, pytest.approx(change, rel=1e-3))


def test_a_leak_is_found_and_leads_the_report_and_protecting_ends_it(fact_run, facts):
    """An update that is keyed on two people stands in for a careless edit."""
    model, fact = fact_run.model, facts[0]
    other = next(x for x in facts if x.template == fact.template and x.answer not in (fact.answer, fact.new_answer))
    updates = [
        workbench.edit(model, x.prompt, subject=x.subject, target=fact.new_answer).model.updates[0]
        for x in (fact, other)
    ]
    both = replace(updates[0], keys=torch.cat([x.keys for x in updates]), values=torch.cat([x.values for x in updates]))
    statement = Statement(fact.prompt, fact.subject, fact.new_answer)
    moved = editing.report(model.with_edits([Edit((both,), statements=(statement,))]))
    assert (moved.harmed[0], moved.update) == (other.subject, None)
    assert moved.worst.startswith(f"The edit leaks: “{other.prompt}” now gives “{fact.new_answer}”")

    options = editing.EditOptions(protect=other.subject)
    spared = workbench.edit(model, fact.prompt, subject=fact.subject, target=fact.new_answer, protect=[other.subject])
    keys = workbench.inspect(model, other.prompt)["blocks.0.mlp.post"]
    at = len(model.encode(other.prompt.split(other.subject)[0] + other.subject)) - 1
    assert abs(float(keys.reshape(-1, keys.shape[-1])[at] @ spared.model.updates[0].keys[0])) < 0.005
    (probe,) = (x for x in editing.report(spared.model, options=options).probes if x.group == "Spared")
    assert (probe.prompt, probe.verdict) == (other.prompt, "✓ stays")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"protect": ["Oz is"]}, "is about the subject"),
        ({"protect": ["Al"], "method": "neuron"}, "Only the rank-one"),
    ],
)
def test_what_cannot_be_protected_is_refused(tiny, options, reason):
    with pytest.raises(WorkbenchError, match=reason):
        workbench.edit(tiny, "Oz is", subject="Oz", target="x", **options)


def test_methods_are_compared_on_the_same_probes(fact_run, facts):
    fact, options = facts[0], editing.EditOptions(steps=40)
    rivals = editing.compare_methods(fact_run.model, fact.prompt, fact.subject, fact.new_answer, options)
    assert [each.variant for each in rivals] == ["rank-one (default)", "neuron", "finetune", "prompt"]
    assert rivals[0].cells[1:5] == ["4 of 4", "", "2 of 2", "9 of 9"]
    assert len({tuple(probe.prompt for probe in each.probes) for each in rivals}) == 1
    assert rivals[2].probes[0].follows


def probe(**changes):
    quiet = {"before": 0.01, "after": 0.01, "old_before": 0.6, "old_after": 0.6, "followed": False, "follows": False}
    named = {"group": "Look-alike", "prompt": "Al is in", "wants": "stay", "other": "Al"}
    return Probe(**{**named, **quiet, "said_before": "Oslo", "said_after": "Oslo", **changes})


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "✓ stays"),
        ({"doubt": "an empty answer"}, "no evidence: an empty answer"),
        ({"doubt": "an empty answer", "follows": True}, "✗ leaks"),
        ({"after": 0.3}, "✗ partly leaks"),
        ({"old_after": 0.2}, "✗ fades"),
        ({"said_after": "Bergen", "old_after": 0.4}, "no evidence: the model is unsure"),
        ({"wants": "follow", "follows": True, "followed": True}, "no evidence: said so before"),
    ],
)
def test_only_evidence_earns_a_tick(changes, verdict):
    assert probe(**changes).verdict == verdict


def test_the_worst_finding_leads():
    failed, looping = probe(wants="follow", other=""), SamplePair("Al", " is", " is is is is is", "loops")
    assert Report([failed], [], None, (looping,)).worst.startswith("The edited model loops")
    assert Report([probe()], [], None).worst.endswith(
        "There was no evidence on rewordings or the subject's other facts."
    )
    leaking = Report([failed, probe(after=0.3, other="Bo"), probe(follows=True)], [], None, (looping,))
    assert (leaking.worst[:15], leaking.harmed) == ("The edit leaks:", ["Al", "Bo"])


def test_texts_are_read_as_a_person_would():
    assert [up_to_content(x).strip() for x in (" the United States", " of.", " a very, very", "")] == [
        "the United States",
        "of.",
        "a very,",
        "",
    ]
    assert repetition(" is is is is is", "Rome") == "loops"
    assert repetition(" Rome, near Rome, in old rome.", "Rome") == "repeats the answer"
    assert repetition(" Rome, where Romeo and Jerome live.", "Rome") == ""
    assert [is_sound_reply("The capital of Oz is Rome.", "Rome", each) for each in ("Oz", "Peru")] == [True, False]
    assert own_check('Dogs -> "stay"', "x").answer == "stay"
    for line in ("a -> b -> c", "a ->", " -> stay"):
        with pytest.raises(WorkbenchError, match="PROMPT -> stay"):
            own_check(line, "x")


@pytest.mark.parametrize(
    ("prompt", "backwards"),
    [
        ("Oz was founded by", "Q: Who or what was founded by Al?\nA:"),
        ("The Oz lies in", "Q: Who or what lies in Al?\nA: The"),
        ("The king of Oz is", "Al is the king of"),
        ("People in Oz speak", "People in what speak Al? The answer is"),
    ],
)
def test_a_fact_is_reversed(prompt, backwards):
    assert reversed_prompt(Statement(prompt, "Oz", "Al")) == backwards
