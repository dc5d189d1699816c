"""Every effect against transformers with plain hooks."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import workbench
from tests.hooked import Hooked, place_of
from tests.support import designed, load_reference, save_tiny
from workbench import WorkbenchError, circuits, core, inspection
from workbench.core.circuits.views import PATCHED, Effects
from workbench.core.events import Notice, drain
from workbench.core.inspection.reference_text import reference_text

PROMPT, CONTRAST, TOKENS = "a cat sat on", "a dog sat in", list(b"xy")
ASKED = circuits.behavior(PROMPT, CONTRAST, '"x"', '"y"')


def ids(text):
    return list(text.encode())


@pytest.fixture(params=["gpt2", "pythia", "llama", "qwen3"])
def both(request, tmp_path):
    save_tiny(request.param, tmp_path / "model")
    return workbench.load(tmp_path / "model", device="cpu"), Hooked(load_reference(tmp_path / "model"))


@pytest.mark.parametrize("denoising", [False, True])
def test_every_kind_of_patch_agrees_with_plain_hooks(both, denoising):
    model, hooked = both
    base, other = map(ids, (CONTRAST, PROMPT) if denoising else (PROMPT, CONTRAST))
    before, source = hooked.run(base, TOKENS)[0], hooked.run(other, TOKENS)[1]
    for by in PATCHED:
        effects = circuits.patch(model, ASKED, by, denoising)
        assert (effects.outset.contrast_metric if denoising else effects.outset.metric) == pytest.approx(
            before, abs=1e-4
        )
        expected = [hooked.patched(base, TOKENS, source, place_of(x.part, by)) - before for x in effects.ranked]
        np.testing.assert_allclose([x.value for x in effects.ranked], expected, atol=1e-4, err_msg=by)
        assert not effects.pending
        assert abs(expected[0]) > 1e-3


def test_the_estimate_is_the_slope_at_the_start_of_a_patch(both):
    model, hooked = both
    (before, base), source = hooked.run(ids(PROMPT), TOKENS), hooked.run(ids(CONTRAST), TOKENS)[1]
    nudged = {site: torch.lerp(base[site], source[site], 0.01) for site in base}
    for by in ("heads", "residual", "neurons"):
        effects = circuits.patch(model, ASKED, by)
        moved = [[hooked.patched(ids(PROMPT), TOKENS, nudged, place_of(x)) for x in row] for row in effects.parts]
        np.testing.assert_allclose(effects.estimate, (np.array(moved) - before) / 0.01, atol=0.02, rtol=0.05)


def test_a_path_is_the_three_passes_of_wang_et_al(both):
    model, hooked = both
    (before, base), source = hooked.run(ids(PROMPT), TOKENS), hooked.run(ids(CONTRAST), TOKENS)[1]
    paths = circuits.paths(model, ASKED, circuits.unit("L1.H2"))
    for effect in paths.ranked:
        sender = (0, "residual", ...) if effect.part.kind == "embedding" else place_of(effect.part)

        def only_the_sender(layer, name, x, sender=sender):
            if name in ("heads", "neurons"):
                x[...] = base[layer, name]
            if (layer, name) == sender[:2]:
                x[sender[2]] = source[layer, name][sender[2]]

        arrived = hooked.run(ids(PROMPT), TOKENS, only_the_sender)[1]
        expected = hooked.patched(ids(PROMPT), TOKENS, arrived, (1, effect.by, 2)) - before
        assert effect.value == pytest.approx(expected, abs=1e-4), effect
    assert len(paths.ranked) == 3 * 6


@pytest.mark.parametrize(
    "design",
    [{"prefix": 3, "kv_heads": 1}, {"post_norm": True, "positions": "alibi"}, {"experts": 4}, {"window": 3}],
    ids=str,
)
def test_other_designs_agree_with_one_hook_at_a_time(tiny, design):
    model = designed(tiny, **design)

    def lead(hooks):
        logits = model.logits([ids(PROMPT)], model.call(hooks=hooks))[0, -1]
        return float(logits[TOKENS[0]] - logits[TOKENS[1]])

    def taken(site, head):
        value = inspection.activation(model, CONTRAST, site)
        return lead({site: lambda x: x.index_copy(1, torch.tensor([head]), value[:, head, None])})

    pattern = [("pattern", "pattern")] * ("prefix" not in design)  # that site leaves out the share of a prefix
    for by, site in (("heads", "z"), ("query", "q_input"), *pattern):
        for effect in circuits.patch(model, ASKED, by).ranked[:3]:
            expected = taken(f"blocks.{effect.part.layer}.attn.{site}", effect.part.index) - lead({})
            assert effect.value == pytest.approx(expected, abs=2e-4), by
    assert not circuits.paths(model, ASKED, circuits.unit("L1.H0")).value.pending


def test_edits_and_interventions_are_part_of_the_model_that_is_patched(tiny, tmp_path):
    edited = workbench.edit(tiny, PROMPT, subject="cat", target="x", steps=3, force=True).model
    merged = workbench.load(workbench.export(edited, tmp_path / "merged"), device="cpu")
    plain, ours, expected = (circuits.patch(each, ASKED).exact for each in (tiny, edited, merged))
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    assert np.abs(ours - plain).max() > 0.01
    assert circuits.patch(inspection.intervene(tiny, "L1.H2*0"), ASKED).exact[1, 2] == pytest.approx(0, abs=1e-5)


def test_exact_values_replace_the_largest_estimates_first(tiny):
    events = []
    final = drain(core.patch_effects(tiny, ASKED, "residual"), events.append)
    first, second, *_ = (each for each in events if isinstance(each, Effects))
    assert np.isnan(first.exact).all()
    assert "estimate" in first.grid.axes[2]
    measured = ~np.isnan(second.exact)
    assert np.abs(first.estimate[measured]).min() >= np.abs(first.estimate[~measured]).max()
    assert "estimate" not in final.grid.axes[2]


def test_pairs_give_students_interval_and_a_bad_one_is_named(tiny):
    asked = circuits.behavior(PROMPT, CONTRAST, '"x"', '"y"', slots="cat, dog = cat, dog, hen, pig", count=5)
    each = np.array([circuits.patch(tiny, replace(asked, pairs=(pair,))).exact for pair in asked.pairs])
    events, too_long = [], circuits.Pair("a" * 60, "b" * 60)
    together = drain(core.patch_effects(tiny, replace(asked, pairs=(*asked.pairs, too_long))), events.append)
    low, high = stats.t.interval(0.95, 4, each.mean(0), stats.sem(each))
    np.testing.assert_allclose(
        [together.exact - together.margins, together.exact + together.margins], [low, high], atol=1e-4
    )
    assert ["Pair 6: The prompt has 60 tokens" in x.text for x in events if isinstance(x, Notice)] == [True]


@pytest.mark.parametrize("seed", range(6))
def test_prompts_of_any_two_lengths_are_measured_as_they_are(tiny, seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices("abc", k=rng.randint(1, 9))) + end for end in "de"]
    for denoising in (False, True):
        asked = circuits.behavior(*texts, '"x"', '"y"')
        effects = circuits.patch(tiny, asked, "residual", denoising)
        logits = [tiny.logits([ids(text)])[0, -1, TOKENS] for text in texts]
        assert (effects.outset.metric, effects.outset.contrast_metric) == pytest.approx(
            [float(x - y) for x, y in logits], abs=1e-4
        )
        assert bool(effects.outset.tokens.note) == (len(texts[0]) != len(texts[1]))
        assert np.isfinite(effects.exact).all()


def test_noise_changes_only_its_tokens_and_what_follows(tiny):
    effects = circuits.patch(tiny, circuits.behavior(PROMPT, noise=[3, 4]), "residual")
    assert np.flatnonzero(np.abs(effects.exact[0]) > 1e-5).tolist() == [3, 4]
    assert np.flatnonzero(np.abs(effects.exact[1]) > 1e-5).min() == 3
    assert (effects.outset.count, effects.outset.against) == (4, "the noised prompt")


def test_without_a_contrast_a_head_gives_way_to_its_mean(tiny):
    rows = tiny.tensor(drain(reference_text(tiny))[:32])
    seen = []
    tiny.logits(rows, tiny.call(hooks={"blocks.1.attn.z": seen.append}))
    mean = inspection.Intervention("blocks.1.attn.z", "take", value=seen[0].mean(0, keepdim=True)[:, :, :12], index=3)
    before, after = (x.logits([ids(PROMPT)])[0, -1, :257] for x in (tiny, tiny.with_interventions([mean])))
    expected = (after - after.mean() - before + before.mean())[before.argmax()]
    assert circuits.patch(tiny, circuits.behavior(PROMPT)).exact[1, 3] == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.parametrize(
    ("asked", "options", "cause"),
    [
        (circuits.behavior(PROMPT, PROMPT), {}, "same as the prompt"),
        (circuits.behavior(PROMPT, "a" * 49), {}, "contrast has 49 tokens"),
        (circuits.behavior(PROMPT, noise=[12]), {}, "no token 12"),
        (circuits.behavior(PROMPT), {"denoising": True}, "not a run"),
        (ASKED, {"by": "layers"}, "one of heads"),
    ],
)
def test_what_cannot_be_patched_says_why(tiny, asked, options, cause):
    with pytest.raises(WorkbenchError, match=cause):
        circuits.patch(tiny, asked, **options)


def test_gpt2_has_the_indirect_object_circuit():
    model, example = workbench.load("gpt2", device="cpu"), "indirect objects"
    pair = circuits.examples(model)[example].pair
    asked, hooked = circuits.Behavior((pair,)), Hooked(load_reference("openai-community/gpt2"))
    effects, tokens = circuits.patch(model, asked), model.encode(" Mary John")
    source = hooked.run(model.encode(pair.contrast), tokens)[1]
    for effect in effects.ranked[:5]:
        expected = hooked.patched(model.encode(pair.prompt), tokens, source, place_of(effect.part))
        assert effects.outset.metric + effect.value == pytest.approx(expected, abs=1e-3)
    feeding = circuits.paths(model, asked, circuits.unit("L9.H9")).query.ranked[:4]
    assert {str(each.part) for each in feeding} == {"L7.H3", "L7.H9", "L8.H6", "L8.H10"}  # S-inhibition
    assert circuits.graph(model, asked).explained > 0.7
    assert "·Mary" in circuits.head_weights(model, pair.prompt, circuits.unit("L9.H9")).promotes["·Mary"]
