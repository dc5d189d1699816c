"""Models with attention only, and models of a task, whose text is problems."""

import numpy as np
import pytest
import torch

import workbench
from tests.core.training.test_tasks import answer_nats
from tests.support import designed, load_reference
from workbench import WorkbenchError, circuits, evaluation, features, inspection
from workbench.core.evaluation.ngram import run_baselines
from workbench.core.events import drain
from workbench.core.features.texts import open_text, read_at
from workbench.core.inspection.reference_text import reference_text
from workbench.core.inspection.text_sets import sets_by_answer
from workbench.core.text.task_sets import HELD_OUT, TRAINED_ON, read_problems
from workbench.core.training.design import Design
from workbench.core.training.run_folder import RunFolder

PROMPT = "a cat sat"
ASKED = circuits.behavior(PROMPT, "a dog sat", '"x"', '"y"')


def attention_only(tiny, preset):
    return designed(tiny, **vars(Design(preset=preset, heads=4, mlp_width=0).config(272, 48, 2, 64)))


@pytest.mark.parametrize("preset", ["gpt-2", "modern"])
def test_attention_only_adds_nothing_after_attention_and_exports(tiny, preset, tmp_path):
    model, ids = attention_only(tiny, preset), list(PROMPT.encode())
    middle, end = (inspection.activation(model, PROMPT, f"blocks.0.resid_{each}") for each in ("mid", "post"))
    assert torch.equal(middle, end)
    reference = load_reference(workbench.export(model, tmp_path / "exported"))
    torch.testing.assert_close(reference(torch.tensor([ids])).logits, model.logits([ids]), atol=1e-4, rtol=1e-4)
    parts, logits = inspection.contributions(model, PROMPT, answer='"x"', rival='"y"'), model.logits([ids])[0, -1]
    assert not len(parts.feed_forward)
    total = float(parts.embedding + parts.biases + parts.heads.sum())
    assert total == pytest.approx(float(logits[ord("x")] - logits[ord("y")]), abs=1e-3)


def test_attention_only_circuits_are_those_of_a_model_whose_neurons_are_silent(tiny, tmp_path):
    model = attention_only(tiny, "gpt-2")
    silent = workbench.load(workbench.export(model, tmp_path / "exported"), device="cpu")
    ours, theirs = (
        {(x.part, x.by): x.value for x in circuits.paths(each, ASKED, circuits.unit("L1.H2")).ranked}
        for each in (model, silent)
    )
    assert ours == pytest.approx({key: x for key, x in theirs.items() if key[0].kind != "feed-forward"}, abs=1e-4)
    assert {each.part.kind for each in circuits.graph(model, ASKED).ranked} == {"head"}
    for job in (
        lambda: circuits.patch(model, ASKED, "neurons"),
        lambda: inspection.memories(model, PROMPT),
        lambda: inspection.intervene(model, "L0.N0*0"),
        lambda: workbench.edit(model, PROMPT, subject="cat", target="x"),
        lambda: features.train(model, "facts", tmp_path / "features", "blocks.0.mlp.out"),
    ):
        with pytest.raises(WorkbenchError, match="attention only"):
            job()


@pytest.fixture(scope="module")
def half_learned(tmp_path_factory):
    """Problems of several lengths, so that most rows are filled with end tokens."""
    folder = tmp_path_factory.mktemp("task")
    words = [f"{a}{b}{'x' * n}" for a in "abcdef" for b in "efghij" for n in range(6)]
    (folder / "own.csv").write_text("prompt,answer\n" + "".join(f"{x}?,{x[1] * len(x)}\n" for x in words))
    shape = {"layers": 1, "width": 32, "device": "cpu"}
    return workbench.train(folder / "own.csv", folder / "run", task=True, held_out=0.3, steps=30, **shape)


def test_held_out_problems_are_scored_as_training_scores_them(half_learned):
    model, folder, options = half_learned.model, half_learned.folder, evaluation.TaskOptions()
    result = evaluation.run_task(model, evaluation.read_task("held-out", options, folder), options)
    assert 0 < result.rate().value == half_learned.accuracy < 1
    for each in result.outcomes[:20]:
        written = workbench.sample(model, each.prompt, temperature=0, max_tokens=len(each.answer) + 1).text
        assert each.right == (written == each.answer)
        assert written.startswith(each.said.removesuffix("…"))
    scored = evaluation.text_score(model, "held-out", evaluation.TextOptions())
    assert scored.nats / scored.tokens == pytest.approx(answer_nats(model, read_problems(folder / HELD_OUT)), abs=1e-4)
    baselines = run_baselines(folder)
    assert scored.nats / scored.tokens < baselines.trigram < baselines.uniform
    with pytest.raises(WorkbenchError, match="no longer problems"):
        evaluation.read_task("longer", options, folder)
    with pytest.raises(WorkbenchError, match="no shots"):
        evaluation.read_task("held-out", evaluation.TaskOptions(shots=1), folder)


def test_the_examples_for_a_task_are_its_problems(half_learned):
    answers = dict(read_problems(half_learned.folder / HELD_OUT) + read_problems(half_learned.folder / TRAINED_ON))
    (example,) = circuits.examples(half_learned.model).values()
    assert (answers[example.pair.prompt], answers[example.pair.contrast]) == (example.pair.answer, example.pair.rival)
    sets = sets_by_answer(half_learned.folder / HELD_OUT)
    having, lacking = ({answers[each][0] for each in side} for side in (sets.having, sets.lacking))
    assert having == {sets.label[-1]}
    assert lacking - having == lacking != set()


def test_a_tasks_text_is_its_problems_without_their_filling(half_learned, tmp_path):
    model, end = half_learned.model, half_learned.model.end_ids[0]
    problems = ["".join(each) for each in read_problems(half_learned.folder / TRAINED_ON)]
    for row in drain(reference_text(model)).tolist():
        assert end not in row
        assert any(each.startswith(model.tokenizer.decode(row)) for each in problems)

    trained_on = read_problems(half_learned.folder / TRAINED_ON, 32)
    assert inspection.steering_cost(model)[0] == pytest.approx(np.exp(answer_nats(model, trained_on)), rel=1e-3)

    assert inspection.index_triggers(model).tokens == sum(len(each) - 1 for each in problems)
    triggers = inspection.neuron_page(model, "ae?", inspection.unit("L0.N1")).triggers
    assert triggers
    assert all(any(x.before + x.token + x.after in each for each in problems) for x in triggers)

    features.train(model, None, tmp_path / "features", "blocks.0.resid_post", steps=2)
    recipe = RunFolder(tmp_path / "features").recipe()
    rows, kept = read_at(open_text(tmp_path / "features"), recipe, 0)
    learned_from = rows[:, 1:].flatten()[kept].numpy()
    assert len(learned_from) == recipe.batch * (recipe.context - 1)
    assert not np.any(learned_from == end)
