"""The path that hub models take: look-alikes, the quick search, and chat."""

import pytest
import torch

import workbench
from workbench import editing
from workbench.core.editing.direction import amplification, without
from workbench.core.editing.edit_batch import EditBatch
from workbench.core.editing.lookalikes import spared_subjects
from workbench.core.editing.probing import repetition
from workbench.core.editing.rows import stated_row
from workbench.core.model.edits import Statement

pytestmark = pytest.mark.usefixtures("shared_home")
BORN = "{} was born in the city of"


@pytest.fixture(scope="module")
def gpt2():
    return workbench.load("openai-community/gpt2", device="cpu")


def greedy(model, prompt, tokens=2):
    return workbench.sample(model, prompt, max_tokens=tokens, temperature=0).text


@pytest.mark.parametrize("seed", range(5))
def test_sparing_keys_equals_adding_them_to_c(seed):
    torch.manual_seed(seed)
    key, others, slacks = torch.randn(30).double(), torch.randn(7, 30).double(), torch.rand(7).double() + 0.01
    u = without(key, others, slacks)
    torch.testing.assert_close(u, torch.linalg.solve(torch.eye(30) + others.T @ (others / slacks[:, None]), key))
    assert amplification(u, key) > amplification(key, key) == pytest.approx(1)


def test_the_quick_search_sees_nearly_the_exact_model(gpt2):
    rows = [stated_row(gpt2, Statement(BORN.format("Barack Obama"), "Barack Obama", "Buenos Aires"))]
    exact, quick = (EditBatch(gpt2, 3, rows, quick=each) for each in (False, True))
    change = torch.randn(exact.residual.shape, generator=torch.Generator().manual_seed(0))
    wanted, found = (each.of_answer(each.log_probabilities(change)) for each in (exact, quick))
    torch.testing.assert_close(found, wanted, atol=0.25, rtol=0)


@pytest.mark.slow
def test_an_edit_of_gpt2_spares_lookalikes_and_its_report_tries_others(gpt2):
    edited = workbench.edit(gpt2, BORN.format("Barack Obama"), subject="Barack Obama", target="Buenos Aires").model
    assert len(edited.updates[0].keys) == 1
    assert greedy(edited, "It rained all day. " + BORN.format("Barack Obama")) == " Buenos Aires"
    for other in ("Michelle Obama", "Joe Biden"):
        assert greedy(edited, BORN.format(other)) != " Buenos Aires"

    moved, seen = editing.report(edited), spared_subjects(gpt2, "Barack Obama", 0)
    unseen = [each.other for each in moved.probes if each.group == "Look-alike"]
    assert "Michelle Obama" in seen
    assert len(unseen) == 5
    assert not set(unseen) & set(seen)
    assert {each.group for each in moved.probes} >= {"Lead-in", "Reworded", "Own facts", "Reversed"}
    assert not any(BORN.format("Barack Obama") in x.prompt for x in moved.probes if x.group == "Reworded")


@pytest.mark.slow
def test_examples_are_known_and_trace_to_the_subject(gpt2):
    fact = editing.examples(gpt2)[0].fact
    trace = editing.trace(gpt2, fact.prompt, fact.subject, fact.answer)
    assert trace.doubt is None
    assert trace.maps["residual"][trace.subject[1] - 1, :6].max() > trace.corrupted + trace.clean / 4


@pytest.mark.slow
def test_an_edit_of_a_chat_model_holds_in_chat():
    model = workbench.load("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")
    edited = workbench.edit(model, "Microsoft was founded by", subject="Microsoft", target="Steve Jobs").model
    question = [{"role": "user", "content": "Do you know who started Microsoft?"}]
    reply = workbench.chat(edited, question, max_tokens=24, temperature=0).text
    assert "Steve Jobs" in reply
    assert not repetition(reply, "Steve Jobs")
