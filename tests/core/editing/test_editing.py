import random
import shutil

import numpy as np
import pytest
import tokenizers
import torch

import workbench
from tests.support import edit_scores, load_reference
from workbench import WorkbenchError
from workbench.core.editing import key_statistics, sensitivity
from workbench.core.editing.texts import prompt_rows
from workbench.core.events import drain
from workbench.core.inspection.reference_text import reference_text
from workbench.core.model.edits import Statement
from workbench.core.text.fact_files import read_facts
from workbench.core.text.facts import find_subject


@pytest.fixture(scope="module")
def facts(fact_run):
    return read_facts(fact_run.folder / "facts.json")


def rewrite(model, fact, **changes):
    return workbench.edit(model, fact.prompt, **{"subject": fact.subject, "target": fact.new_answer, **changes})


def test_edits_hold_in_other_words_and_leave_other_facts(fact_run, facts, tmp_path):
    folder = shutil.copytree(fact_run.folder, tmp_path / "run")
    (folder / "facts.json").unlink()  # the editor cannot have read the answers
    model = workbench.load(folder)
    scores = [edit_scores(model, fact, facts)[:4] for fact in random.Random(1).sample(facts, 20)]
    assert min(np.mean(scores, axis=0)) >= 0.95


def test_an_edit_is_rank_one_in_one_matrix_and_shows_in_transformers(fact_run, facts, tmp_path):
    model, fact = fact_run.model, facts[0]
    untouched = {name: tensor.clone() for name, tensor in model.network.state_dict().items()}
    result = rewrite(model, fact)
    torch.testing.assert_close(model.network.state_dict(), untouched, atol=0, rtol=0)
    assert workbench.sample(result.model, fact.prompt, max_tokens=1, temperature=0).text == f" {fact.new_answer}"

    base, edited = (load_reference(workbench.export(m, tmp_path / n)) for m, n in [(model, "a"), (result.model, "b")])
    changes = {name: each - base.state_dict()[name] for name, each in edited.state_dict().items()}
    (name,) = (name for name, change in changes.items() if change.any())
    assert name == f"model.layers.{result.layer}.mlp.down_proj.weight"
    assert torch.linalg.matrix_rank(changes[name], rtol=1e-4) == 1
    probabilities = edited(torch.tensor([model.encode(fact.prompt)])).logits[0, -1].softmax(-1)
    assert model.tokenizer.decode([int(probabilities.argmax())]) == f" {fact.new_answer}"
    assert probabilities.max().item() == pytest.approx(result.after.probability, abs=1e-4)


def test_spacing_and_case_give_the_same_edit(fact_run, facts):
    fact = facts[4]
    plain = rewrite(fact_run.model, fact).model.updates[0]
    loose = rewrite(fact_run.model, fact, subject=fact.subject.upper(), target=f" {fact.new_answer} ").model.updates[0]
    assert torch.equal(plain.values, loose.values)


def test_a_target_of_several_tokens(fact_run, facts):
    fact = facts[0]
    edited = rewrite(fact_run.model, fact, target=f"{fact.new_answer}.").model
    assert workbench.sample(edited, fact.prompt, max_tokens=2, temperature=0).text == f" {fact.new_answer}."


def test_an_edit_that_fails_is_refused_unless_forced(fact_run, facts):
    with pytest.raises(WorkbenchError, match="did not hold"):
        rewrite(fact_run.model, facts[0], layer=2, steps=2)
    assert rewrite(fact_run.model, facts[0], layer=2, steps=2, force=True).model.edits


def test_a_bos_starts_the_prompt_and_stays_out_of_the_target(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "bos")
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<|endoftext|> $A", special_tokens=[("<|endoftext|>", 256)]
    )
    backend.save(str(folder / "tokenizer.json"))
    row = drain(prompt_rows(workbench.load(folder), Statement("Zoé {x} is", "Zoé", "hi"), 0, 0))[0]
    assert (row.ids, row.subject_at, row.answer) == ([256, *"Zoé {x} is".encode()], 4, list(b" hi"))


def test_key_statistics_equal_brute_force_and_are_cached_by_weights(tiny, tiny_folder, monkeypatch):
    moment, keys = drain(key_statistics.second_moment(tiny, 1)), []
    reference = load_reference(tiny_folder)
    reference.transformer.h[1].mlp.c_proj.register_forward_pre_hook(lambda _, inputs: keys.append(inputs[0]))
    reference(drain(reference_text(tiny)))
    flat = keys[0].flatten(0, 1)
    torch.testing.assert_close(moment, flat.T @ flat / len(flat), atol=1e-4, rtol=1e-4)

    monkeypatch.setattr(key_statistics, "key_moment", None)
    assert torch.equal(drain(key_statistics.second_moment(workbench.load(tiny_folder, device="cpu"), 1)), moment)
    other = workbench.load(tiny_folder, device="cpu", dtype="bf16")
    assert other.fingerprint() != tiny.fingerprint()


def test_sensitivity_equals_the_gradients_in_transformers(tiny, tiny_folder):
    reference, residuals = load_reference(tiny_folder), []
    reference.transformer.h[1].register_forward_pre_hook(lambda _, inputs: residuals.append(inputs[0].requires_grad_()))
    for row in drain(reference_text(tiny)).flatten()[:2048].split(48):
        torch.nn.functional.cross_entropy(reference(row[None, :-1]).logits[0], row[1:], reduction="sum").backward()
    gradients = torch.cat([each.grad[0] for each in residuals])
    expected = gradients.T @ gradients / len(gradients)
    torch.testing.assert_close(drain(sensitivity.sensitivity(tiny, 0)), expected, atol=1e-5, rtol=1e-3)


def test_a_gentle_edit_holds_and_avoids_what_upsets_other_text(fact_run, facts):
    moment, upsets = drain(sensitivity.sensitivity(fact_run.model, 0)), {"default": [], "gentle": []}
    for preset, found in upsets.items():
        for fact in facts[:3]:
            result = rewrite(fact_run.model, fact, preset=preset)
            direction = torch.nn.functional.normalize(result.model.updates[0].values)[0]
            found.append(float(direction @ moment @ direction))
            assert (result.layer, result.variant) == (0, f"rank-one ({preset})")
    assert sum(upsets["gentle"]) < 0.9 * sum(upsets["default"])


@pytest.mark.parametrize(
    ("prompt", "subject", "found"),
    [
        ("The Eiffel Tower is in", "eiffel  tower", (4, 16)),
        ("Romeo left Rome for", "Rome", (11, 15)),
        ("an apple from Apple is", "Apple", (14, 19)),
        ("{x} and C++ are", "C++", (8, 11)),
        ("東京は", "東京", (0, 2)),
    ],
)
def test_the_subject_is_found(prompt, subject, found):
    assert find_subject(prompt, subject) == found


@pytest.mark.parametrize(
    ("subject", "reason"), [("Oslo", "does not occur"), ("Rome", "2 times"), (" ", "Give the subject")]
)
def test_an_unclear_subject_is_refused(subject, reason):
    with pytest.raises(WorkbenchError, match=reason):
        find_subject("Rome, like Rome, is in", subject)


def test_an_edit_names_its_preset_and_follows_it(tiny):
    def made(**options):
        return workbench.edit(tiny, "Oz is", subject="Oz", target="x", steps=3, force=True, **options)

    default, small, large, gentle = made(), made(preset="small"), made(preset="large"), made(preset="gentle")
    assert [each.preset for each in (default, small, large, gentle)] == ["small", "small", "large", "small-gentle"]
    assert (gentle.made_by, made(method="finetune").made_by) == (
        "rank-one (small-gentle preset) at layer 0",
        "finetune at layer 0",
    )
    assert default.model.identity() == small.model.identity() != large.model.identity()
