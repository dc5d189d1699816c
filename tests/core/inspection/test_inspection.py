import random

import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference, save_tiny
from workbench import WorkbenchError, core, inspection
from workbench.core.events import drain
from workbench.core.inspection import reading
from workbench.core.inspection.views import ranked_heads
from workbench.core.model.edits import Edit, Update

PROMPT = "Look <b>here</b>"


@pytest.mark.parametrize(
    ("name", "down"), [("gpt2", "mlp.c_proj"), ("pythia", "dense_4h_to_h"), ("qwen3", "down_proj")]
)
def test_patterns_and_activations_match_transformers(name, down, tmp_path):
    reference, activations = save_tiny(name, tmp_path), []
    for module_name, module in reference.named_modules():
        if module_name.endswith(down):
            module.register_forward_pre_hook(lambda _, inputs: activations.append(inputs[0][0]))
    model = workbench.load(tmp_path, device="cpu")
    seen = workbench.inspect(model, PROMPT)
    expected = reference(seen["ids"][None], output_attentions=True)
    torch.testing.assert_close(seen["logits"], expected.logits[0], atol=1e-4, rtol=1e-4)
    for layer in range(2):
        torch.testing.assert_close(seen[f"blocks.{layer}.attn.pattern"], expected.attentions[layer][0])
        torch.testing.assert_close(seen[f"blocks.{layer}.mlp.post"], activations[layer], atol=1e-4, rtol=1e-4)
    view = inspection.attention(model, PROMPT, inspection.unit("L1.H3"))
    np.testing.assert_allclose(view.pattern, expected.attentions[1][0, 3], atol=1e-5)
    scores = torch.tensor([view.product(5, key).sum() for key in range(6)])
    torch.testing.assert_close(scores.softmax(0), expected.attentions[1][0, 3, 5, :6])
    np.testing.assert_array_equal(view.masked, expected.attentions[1][0, 3] == 0)
    patterns = torch.cat(expected.attentions)
    np.testing.assert_allclose(
        drain(core.attention_thumbnails(model, PROMPT)), patterns.where(patterns > 0, torch.nan), atol=1e-5
    )


def test_memories_are_ranked_by_what_they_add_and_name_what_they_promote(tiny, tiny_folder):
    reference, seen = load_reference(tiny_folder), workbench.inspect(tiny, PROMPT)
    added = {
        (layer, index): seen[f"blocks.{layer}.mlp.post"][3, index] * value
        for layer, block in enumerate(reference.transformer.h)
        for index, value in enumerate(block.mlp.c_proj.weight)
    }
    fired = drain(core.memories(tiny, PROMPT, token=3)).fired
    assert [(n.unit.layer, n.unit.index) for n in fired] == sorted(added, key=lambda at: -added[at].norm())[
        : len(fired)
    ]

    norm, value = (
        reference.transformer.ln_f,
        reference.transformer.h[fired[0].unit.layer].mlp.c_proj.weight[fired[0].unit.index],
    )
    order = reference.lm_head(norm(value) - norm.bias)[:257].argsort(descending=True).tolist()
    assert [text for text, _ in fired[0].promotes] == list(map(tiny.tokenizer.label, order[:8]))
    assert fired[0].suppresses[0][0] == tiny.tokenizer.label(order[-1])
    assert {neuron.unit.layer for neuron in drain(core.memories(tiny, PROMPT, layer=1)).fired} == {1}


def test_a_long_prompt_is_cut_openly_in_the_window_and_refused_in_a_file(tiny):
    assert drain(core.predict(tiny, "x" * 60)).dropped == 12
    with pytest.raises(WorkbenchError, match="60 tokens"):
        workbench.inspect(tiny, "x" * 60)


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance)


def changed(model):
    """With an edit and both kinds of intervention."""
    config, generator = model.network.config, torch.Generator().manual_seed(0)
    factors = (torch.randn(1, size, generator=generator) / 4 for size in (config.mlp_width, config.width))
    model = inspection.intervene(model.with_edits([Edit((Update(0, *factors),))]), "L1.N3=2")
    return inspection.intervene(model, "L0.H1*-1.5")


@pytest.fixture(params=["gpt2", "gptj", "pythia", "llama", "qwen3"])
def family(request, tmp_path):
    save_tiny(request.param, tmp_path)
    return workbench.load(tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("name", "down"),
    [
        ("openai-community/gpt2", "mlp.c_proj"),
        ("EleutherAI/pythia-70m", "4h_to_h"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "down_proj"),
    ],
)
def test_hub_models_show_what_transformers_computes(name, down):
    reference, model, activations = load_reference(name), workbench.load(name, device="cpu", dtype="fp32"), []
    for module_name, module in reference.named_modules():
        if module_name.endswith(down):
            module.register_forward_pre_hook(lambda _, inputs: activations.append(inputs[0][0]))
    seen = workbench.inspect(model, PROMPT)
    expected = reference(seen["ids"][None], output_attentions=True)
    tolerance = 3e-2 if "pythia" in name else 1e-3  # Pythia's scores reach 1e5, where fp32 rounds coarsely
    for layer, activation in enumerate(activations):
        close(seen[f"blocks.{layer}.attn.pattern"], expected.attentions[layer][0], tolerance)
        close(seen[f"blocks.{layer}.mlp.post"], activation, tolerance)
    parts = inspection.contributions(model, PROMPT)
    close(
        parts.embedding + parts.biases + parts.heads.sum() + parts.feed_forward.sum(),
        expected.logits[0, -1].max() - expected.logits[0, -1, : model.tokenizer.vocab_size].mean(),
        2e-3,
    )


def test_gpt2s_known_heads_come_out_on_top():
    scores = inspection.head_scores(workbench.load("gpt2"))
    best = {kind: [str(unit) for unit, _ in ranked_heads(each)] for kind, each in scores.items()}
    assert set(best["induction"][:5]) == {"L5.H5", "L6.H9", "L5.H1", "L7.H10", "L7.H2"}
    assert best["previous-token"][0] == "L4.H11"
    assert best["duplicate-token"][0] in {"L0.H1", "L0.H5", "L3.H0"}


def test_typing_reuses_the_reading_and_gives_what_a_fresh_one_does(family, monkeypatch):
    monkeypatch.setattr(reading, "_QUERY_BLOCK", 3)
    model, rng, prompt = changed(family), random.Random(0), "start"
    for _ in range(12):
        prompt = (prompt[: rng.randint(len(prompt) - 3, len(prompt))] + "".join(rng.choices("abc ", k=4)))[:40]
        next(core.predict(model, prompt + "abandoned halfway"[:6]))
        seen, patterns = workbench.inspect(model, prompt), []
        close(
            seen["logits"],
            model.logits([model.encode(prompt)], model.call(hooks={"blocks.1.attn.pattern": patterns.append}))[0],
        )
        close(seen["blocks.1.attn.pattern"], patterns[0][0])
    widths, run = [], model.network.run
    monkeypatch.setattr(model.network, "run", lambda x, *rest: widths.append(x.shape[1]) or run(x, *rest))
    workbench.inspect(model, prompt + "xy")
    assert set(widths) == {2}


def test_weighting_by_value_norm(tiny, tiny_folder):
    attention, values = load_reference(tiny_folder).transformer.h[1].attn, []
    view = inspection.attention(tiny, PROMPT, inspection.unit("L1.H2"))
    tiny.logits([tiny.encode(PROMPT)], tiny.call(hooks={"blocks.1.attn.v": values.append}))
    sizes = view.pattern * (values[0][0, 2] @ attention.c_proj.weight[16:24]).norm(dim=-1).numpy()
    close(inspection.attention(tiny, PROMPT, view.head, weighted=True).pattern, sizes / sizes.sum(-1, keepdims=True))


def test_contributions_sum_to_the_logit_and_to_a_difference(family):
    model = changed(family)
    logits = model.logits([model.encode(PROMPT)])[0, 7]
    for rival, expected in (("", logits[ord("x")] - logits[:257].mean()), ('"y"', logits[ord("x")] - logits[ord("y")])):
        parts = inspection.contributions(model, PROMPT, 7, '"x"', rival)
        close(parts.embedding + parts.biases + parts.heads.sum() + parts.feed_forward.sum(), expected)
        close(parts.logit, expected)


def test_the_lens_norms_each_layers_own_residual_and_losses_match(tiny, tiny_folder):
    reference, ids = load_reference(tiny_folder), torch.tensor([tiny.encode(PROMPT)])
    output = reference(ids, labels=ids, output_hidden_states=True)
    early = reference.lm_head(reference.transformer.ln_f(output.hidden_states[1]))
    expected = torch.cat([early, output.logits]).softmax(-1)
    view = inspection.lens(tiny, PROMPT, token=7, answer='"x"', columns=5)
    assert (view.first, view.labels) == (6, list("b>her"))
    close(view.top_probability, expected[:, 6:11, :257].amax(-1))
    close(view.answer_probability, expected[:, 7, ord("x")])
    assert view.answer_rank == [row.argsort(descending=True).tolist().index(ord("x")) + 1 for row in expected[:, 7]]
    close(inspection.token_surprise(tiny, PROMPT).losses[1:].mean(), output.loss)


def test_interventions_equal_the_same_change_in_transformers_and_spare_the_weights(tiny, tiny_folder):
    reference, ids, before = load_reference(tiny_folder), [tiny.encode(PROMPT)], tiny.fingerprint()
    blocks = reference.transformer.h
    blocks[0].attn.c_proj.weight[8:16] *= 0.5
    blocks[1].mlp.c_proj.bias += 3 * blocks[1].mlp.c_proj.weight[7]
    blocks[1].mlp.c_proj.weight[7] = 0
    model = tiny
    for change in ("L0.H1*9", "l0.h1*0.5", "L1.N7=3", "L1.N8*0", "L1.N8*1"):
        model = inspection.intervene(model, change)
    assert list(map(str, model.interventions)) == ["L0.H1*0.5", "L1.N7=3"]
    close(workbench.inspect(model, PROMPT)["logits"], reference(torch.tensor(ids)).logits[0])
    greedy = reference.generate(torch.tensor(ids), max_new_tokens=8, suppress_tokens=list(range(257, 272)))
    assert workbench.sample(model, PROMPT, max_tokens=8, temperature=0).ids == greedy[0, len(ids[0]) :].tolist()
    tiny.memo.clear()
    assert model.fingerprint() == before

    pinned, outputs = inspection.intervene(tiny, "L1.H0=1", PROMPT), []
    pinned.logits(ids, pinned.call(hooks={"blocks.1.attn.z": outputs.append}))
    close(outputs[0][0, 0, 0], outputs[0][0, 0, -1])
    close(pinned.logits(ids)[0, -1], tiny.logits(ids)[0, -1])


@pytest.mark.parametrize("change", ["L9.H0*0", "L0.N999=1", "L0.N1", "L0.N1*nan", "head*2"])
def test_a_bad_intervention_is_refused(tiny, change):
    with pytest.raises(WorkbenchError):
        inspection.intervene(tiny, change)


def test_a_neuron_that_promotes_a_word_is_found_and_steers_towards_it(tiny):
    planted = tiny.network.unembedding[ord("Q")] / tiny.network.final_norm.weight - tiny.value_matrix(1)[:, 9]
    model = tiny.with_edits([Edit((Update(1, torch.eye(128)[9:10], planted[None]),))])  # neuron 9's value now spells Q
    token, neurons = inspection.promoters(model, "", "Q")
    assert (token, str(neurons[0].unit), neurons[0].promotes[0][0]) == ("Q", "L1.N9", "Q")
    steered = inspection.intervene(model, "L1.N9=1000")
    shifts = {text: (before, after) for text, before, after in inspection.shifts(steered, PROMPT)}
    close(shifts["Q"], [each.logits([tiny.encode(PROMPT)])[0, -1].softmax(-1)[ord("Q")] for each in (model, steered)])
    assert workbench.sample(steered, PROMPT, temperature=0, max_tokens=2).text == "QQ"
    assert str(inspection.memories(steered, PROMPT, answer="Q").fired[0].unit) == "L1.N9"


def test_notes_stay_with_the_model_and_its_export(tiny, tiny_folder, tmp_path):
    neuron, files = inspection.unit("L1.N2"), set(tiny_folder.iterdir())
    inspection.save_note(tiny, neuron, "fires on <b>é")
    assert set(tiny_folder.iterdir()) == files
    for folder in (tiny_folder, workbench.export(tiny, tmp_path / "out")):
        assert inspection.neuron_page(workbench.load(folder), "", neuron).note == "fires on <b>é"
