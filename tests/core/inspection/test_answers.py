"""What is explained is the answer that was asked about, in the text that the model really reads."""

import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference
from workbench import WorkbenchError, editing, inspection
from workbench.core.inspection.reference_text import MEASURED
from workbench.core.text.corpus import Corpus, CorpusSource

EIFFEL, WAR = "The Eiffel Tower is located in the city of", "The Second World War ended in"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_contributions_leave_out_the_shift_that_all_logits_share():
    model = workbench.load("openai-community/gpt2")
    paris, banana = (inspection.contributions(model, EIFFEL, answer=word) for word in ("Paris", "banana"))
    assert (paris.heads[11, 8], paris.heads[9, 8]) == pytest.approx((0.16, 0.80), abs=0.01)
    assert paris.heads.max() == paris.heads[9, 8]
    assert paris.logit > banana.logit + 10 > 5


def test_numbers_are_compared_where_they_differ_and_reported_whole():
    model, reference = workbench.load(SMOL, dtype="fp32"), load_reference(SMOL)

    def logits_after(text):
        return reference(torch.tensor([model.encode(text)])).logits[0, -1]

    one, four = model.tokenizer.encode("14")
    parts = inspection.contributions(model, WAR, answer="1945", rival="1918")
    assert parts.title == "logit of ·194 less ·191"
    assert parts.logit == pytest.approx(
        (logits_after(f"{WAR} 19")[four] - logits_after(f"{WAR} 19")[one]).item(), abs=1e-3
    )
    chance = logits_after(f"{WAR} ").softmax(0)[one].item()
    assert inspection.lens(model, WAR, answer="1945").answer_probability[-1] == pytest.approx(chance, abs=1e-3)
    with pytest.raises(WorkbenchError, match="differ at no token"):
        inspection.contributions(model, WAR, answer="19", rival="1918")


@pytest.mark.slow
def test_a_trace_and_an_edit_read_a_number_as_the_other_views_do():
    model = workbench.load(SMOL, dtype="fp32")
    model.memo.put(MEASURED, torch.tensor([model.encode(WAR * 5)[:25]] * 4), "reference-text")  # so none is sampled
    assert editing.trace(model, "The war ended in", "war", "1945").answer == "1"
    edited = workbench.edit(model, WAR, subject="Second World War", target="1948", method="neuron", steps=1, force=True)
    assert edited.before.said == "1945"


def test_a_prompt_can_hold_special_tokens_or_be_ids(tiny):
    text, ids = "a<|endoftext|>b", [97, 256, 98]
    assert len(workbench.inspect(tiny, text)["ids"]) == len(text)
    for prompt in (workbench.Special(text), ids, np.array(ids)):
        seen = workbench.inspect(tiny, prompt)
        assert seen["ids"].tolist() == ids
        torch.testing.assert_close(seen["logits"], tiny.logits([ids])[0])
        assert inspection.lens(tiny, prompt).labels == ["a", "<|endoftext|>", "b"]
    assert editing.trace(tiny, workbench.Special(text), "b").subject == (2, 3)
    with pytest.raises(WorkbenchError, match="an id that"):
        workbench.inspect(tiny, [9999])


def test_a_trigger_ends_with_its_text(tiny, tmp_path):
    for n in range(60):
        (tmp_path / f"{n}.txt").write_text(("abc" if n % 2 else "xyz") * (n + 1))
    inspection.index_triggers(tiny, Corpus((CorpusSource(tmp_path),), exclude=("home",)), 2000)
    pages = (inspection.neuron_page(tiny, "", inspection.unit(f"L1.N{n}")) for n in range(40))
    triggers = [each for page in pages for each in page.triggers]
    assert {each.after for each in triggers} >= {"", "abc", "bc"}
    for each in triggers:
        letters = set(each.before + each.after) | set(each.token if len(each.token) == 1 else "")
        assert letters <= set("abc") or letters <= set("xyz")
