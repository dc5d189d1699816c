import numpy as np
import pytest
import torch

import workbench
from tests.support import TINY, designed, load_reference, random_dictionary, save_tiny
from workbench import WorkbenchError, inspection
from workbench.core.training.design import Design
from workbench.core.walkthrough.steps import step_names

PROMPT = "a {cat} sat"
IDS = list(PROMPT.encode())
DESIGNS = [{"preset": each} for each in ("modern", "gpt-1", "gpt-2", "gpt-3", "llama")]
DESIGNS += [{"positions": each} for each in ("alibi", "relative", "sinusoidal")] + [{"experts": 4}, {"window": 3}]
DESIGNS += [{"preset": each, "mlp_width": 0} for each in ("gpt-1", "gpt-2")]
LOOKED_UP = {"tokens", "embeddings", "positions", "sinusoids", "earlier", "later", "cache", "intervention"}


def check(model, logits):
    """Each step follows from its inputs, each block from the last, and all ends in the logits."""
    left = None
    for layer in range(2):
        walk = inspection.walk_through(model, PROMPT, layer, head=1)
        by_kind = {each.kind: each for each in walk.steps}
        for step in walk.steps:
            assert "{" not in (step.title + step.formula + step.shape)
            assert step.sentence
            assert step.working(len(step.rows) - 1, 0)
            assert all(each in walk.steps[: walk.steps.index(step)] for each in step.inputs)
            if step.kind not in LOOKED_UP:
                again = step.recomputed()
                np.testing.assert_allclose(
                    np.where(np.isnan(again), step.values, again), step.values, atol=2e-3, rtol=2e-3, err_msg=step.kind
                )
        if layer:
            np.testing.assert_allclose(by_kind["earlier"].values, left, atol=1e-4)
        else:
            left = by_kind["later"].inputs[0].values
        np.testing.assert_allclose(by_kind["logits"].values[0], logits[:257].topk(10).values, atol=1e-3)
    return [each.kind for each in walk.steps]


@pytest.mark.parametrize("family", TINY)
def test_the_steps_of_each_hub_family_end_in_transformers_logits(family, tmp_path):
    save_tiny(family, tmp_path)
    kinds = check(workbench.load(tmp_path, device="cpu"), load_reference(tmp_path)(torch.tensor([IDS])).logits[0, -1])
    assert ("rotary" in kinds, "intervention" in kinds) == (family != "gpt2", False)


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_the_steps_of_each_design_end_in_its_logits(tiny, design):
    model = designed(tiny, **vars(Design(**design).config(272, 48, 2, 64)))
    kinds = check(model, model.logits([IDS])[0, -1])
    assert ("experts" in kinds, "activation" in kinds) == ("experts" in design, "mlp_width" not in design)


@pytest.mark.parametrize(
    ("change", "after"),
    [("L1.H1*0", "mix"), ("L1.H2*3", "heads"), ("L1.N3=5", "activation"), ("L1.F2=9", "attention-sum")],
)
def test_edits_and_interventions_are_steps_where_they_act(tiny, change, after):
    edited = workbench.edit(tiny, PROMPT, subject="cat", target="x", steps=2, layer=1, force=True).model
    model = inspection.intervene(edited.with_dictionary(random_dictionary("blocks.1.resid_mid")), change)
    kinds = check(model, model.logits([IDS])[0, -1])
    assert "edit-values" in kinds
    if after == "heads":  # another head's work is not shown
        assert "intervention" not in kinds
    else:
        assert (kinds.count("intervention"), kinds[kinds.index("intervention") - 1]) == (1, after)
        step = next(x for x in inspection.walk_through(model, PROMPT, 1, 1).steps if x.kind == "intervention")
        assert change in step.working(*np.argwhere(step.operation.changed)[0])


def test_an_intervention_is_named_only_at_its_own_step(tiny):
    model = inspection.intervene(inspection.intervene(inspection.intervene(tiny, "L1.H0*0"), "L1.H1*0"), "L1.N3=5")
    steps = inspection.walk_through(model, PROMPT, 1, 1).steps
    assert [each.formula for each in steps if each.kind == "intervention"] == ["L1.H1*0", "L1.N3=5"]
    assert len(set(names := step_names(steps))) == len(steps)
    assert {"Intervention (feed-forward)", "Norm", "Norm (output)"} < set(names)


def test_a_long_prompt_is_read_as_every_view_reads_it(tiny):
    model, prompt = designed(tiny, context=2048), "the cat sat. " * 90
    walk, ids = inspection.walk_through(model, prompt, token=1000), list(prompt.encode())[-1024:]
    by_kind, logits = {each.kind: each for each in walk.steps}, model.logits([ids])[0, 1000, :257]
    assert by_kind["softmax"].values.shape == (1024, 1024)
    np.testing.assert_allclose(by_kind["rotary"].recomputed(), by_kind["rotary"].values, atol=1e-3)
    np.testing.assert_allclose(by_kind["logits"].values[0], logits.topk(10).values, atol=1e-3)
    right = inspection.learning_steps(model, prompt, token=1000)[0]
    assert right.values[0, 0] == pytest.approx(float(logits.softmax(-1)[ids[1001]]), rel=1e-2)


@pytest.mark.parametrize("design", [None, {}, {"rotary_interleaved": True, "rotary_fraction": 0.5}], ids=str)
def test_a_numbers_working_names_the_cells_that_it_depends_on(tiny, design):
    rng = np.random.default_rng(0)
    for step in inspection.walk_through(tiny if design is None else designed(tiny, **design), PROMPT).steps:
        if step.kind in LOOKED_UP:
            continue
        cell, inputs = (len(step.rows) - 1, 1), [each.values for each in step.inputs]
        others = [x + rng.normal(size=x.shape).astype("float32") for x in inputs]
        for other, x, at in zip(others, inputs, step.operation.sources(*cell, *inputs), strict=True):
            other[at] = x[at]
        assert step.operation.compute(*others)[cell] == pytest.approx(step.values[cell], abs=1e-3), step.kind


def test_draws_follow_the_probabilities(tiny):
    chances = tiny.logits([[97]])[0, -1, :257].softmax(-1)
    drawn = [inspection.walk_through(tiny, "a", seed=seed).drawn for seed in range(150)]
    assert float(chances[drawn].mean()) == pytest.approx(float(chances.square().sum()), rel=0.25)


def test_a_step_of_learning_is_transformers_gradient_on_a_copy(tiny, tiny_folder):
    reference, before = load_reference(tiny_folder).requires_grad_(), tiny.logits([IDS])
    loss = -reference(torch.tensor([IDS[:4]])).logits[0, -1, :257].log_softmax(-1)[IDS[4]]
    loss.backward()
    _, shown, sizes, update = inspection.learning_steps(tiny, PROMPT, token=3)
    assert shown.values[0, 0] == pytest.approx(loss.item(), abs=1e-4)
    mlp = reference.transformer.h[1].mlp.c_proj
    assert sizes.values[1, 3] == pytest.approx(
        float(torch.cat([x.grad.flatten() for x in mlp.parameters()]).norm()), rel=1e-3
    )
    rate = 0.5 * loss.item() / sum(float(x.grad.norm()) ** 2 for x in reference.parameters())
    with torch.no_grad():
        for each in reference.parameters():
            each -= rate * each.grad
        after = reference(torch.tensor([IDS[:4]])).logits[0, -1, :257].softmax(-1)[IDS[4]]
    assert update.values[1, 0] == pytest.approx(float(after), rel=1e-2)
    assert update.values[1, 0] > update.values[0, 0]
    assert torch.equal(tiny.logits([IDS]), before)
    assert not any(each.requires_grad for each in tiny.network.parameters())


def test_what_cannot_be_walked_through_says_why(tiny):
    with pytest.raises(WorkbenchError, match="prefix tuning"):
        inspection.walk_through(designed(tiny, prefix=2), PROMPT)
    with pytest.raises(WorkbenchError, match="2 layers"):
        inspection.walk_through(tiny, PROMPT, 2)
