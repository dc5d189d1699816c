import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference, save_tiny
from workbench import core
from workbench.core.events import drain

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
    view = drain(core.attention(model, PROMPT, 1))
    np.testing.assert_allclose(view.patterns, expected.attentions[1][0], atol=1e-5)
    np.testing.assert_allclose(view.thumbnails, torch.cat(expected.attentions), atol=1e-5)


def test_memories_are_ranked_by_what_they_add_and_name_what_they_promote(tiny, tiny_folder):
    reference, seen = load_reference(tiny_folder), workbench.inspect(tiny, PROMPT)
    added = {
        (layer, index): seen[f"blocks.{layer}.mlp.post"][3, index] * value
        for layer, block in enumerate(reference.transformer.h)
        for index, value in enumerate(block.mlp.c_proj.weight)
    }
    fired = drain(core.memories(tiny, PROMPT, token=3)).fired
    assert [(n.layer, n.index) for n in fired] == sorted(added, key=lambda at: -added[at].norm())[: len(fired)]

    norm, value = (
        reference.transformer.ln_f,
        reference.transformer.h[fired[0].layer].mlp.c_proj.weight[fired[0].index],
    )
    order = reference.lm_head(norm(value) - norm.bias)[:257].argsort(descending=True).tolist()
    assert [text for text, _ in fired[0].promotes] == list(map(tiny.tokenizer.label, order[:8]))
    assert fired[0].suppresses[0][0] == tiny.tokenizer.label(order[-1])
    assert {neuron.layer for neuron in drain(core.memories(tiny, PROMPT, layer=1)).fired} == {1}


def test_a_long_prompt_is_cut_openly_in_the_window_and_refused_in_a_file(tiny):
    assert drain(core.predict(tiny, "x" * 60)).dropped == 12
    with pytest.raises(workbench.WorkbenchError, match="60 tokens"):
        workbench.inspect(tiny, "x" * 60)
