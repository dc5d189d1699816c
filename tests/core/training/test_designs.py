import math

import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference
from workbench import WorkbenchError, inspection
from workbench.core.model.cache import KVCache
from workbench.core.model.experts import route
from workbench.core.model.masks import attention_mask
from workbench.core.model.passes import Pass
from workbench.core.model.positions import sinusoids
from workbench.training import Design

PROMPT = "the cat sat on a mat and"
DESIGNS = {  # name: (design, what it exports as)
    "gpt-1": (Design(preset="gpt-1"), None),
    "gpt-2": (Design(preset="gpt-2"), "gpt2"),
    "gpt-3": (Design(preset="gpt-3"), None),
    "llama": (Design(preset="llama", kv_heads=1), "llama"),
    "sinusoidal": (Design(positions="sinusoidal", activation="relu", norm="layer"), None),
    "relative": (Design(positions="relative", norm_place="after"), None),
    "alibi": (Design(positions="alibi", window=3, kv_heads=1), None),
    "experts": (Design(experts=4), None),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_a_design_learns_caches_shows_its_patterns_and_exports_or_says_why_not(name, corpus, tmp_path):
    design, family = DESIGNS[name]
    optimizer = "adamw" if name == "gpt-2" else "muon"
    run = workbench.train(
        corpus, tmp_path / "run", steps=40, context=32, design=design, optimizer=optimizer, device="cpu"
    )
    assert run.val_loss < 1.6  # counting single characters gives 2.2
    model, patterns = run.model, []
    ids, call = model.encode(PROMPT), model.call(cache=KVCache(32))
    whole = model.logits([ids], model.call(hooks={"blocks.1.attn.pattern": patterns.append}))
    pieces = torch.cat([model.logits([ids[a:b]], call) for a, b in ((0, 9), (9, 10), (10, 99))], dim=1)
    torch.testing.assert_close(pieces, whole, atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(
        inspection.attention(model, PROMPT, inspection.unit("L1.H1")).pattern, patterns[0][0, 1], atol=1e-5
    )
    window = model.network.config.window
    assert bool(patterns[0].tril(-(window or 8)).any()) == (window is None)
    if family:
        exported = load_reference(workbench.export(model, tmp_path / "out"))
        assert exported.config.model_type == family
        torch.testing.assert_close(exported(torch.tensor([ids])).logits, whole, atol=1e-4, rtol=1e-4)
    else:
        with pytest.raises(WorkbenchError, match="No transformers architecture"):
            workbench.export(model, tmp_path / "out")
    if model.network.config.post_norm:
        with pytest.raises(WorkbenchError, match="plain sum"):
            inspection.contributions(model, PROMPT)


def test_position_formulas():
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    assert sinusoids(torch.tensor([[7]]), 8)[0, 0, 2:4].tolist() == pytest.approx([math.sin(0.7), math.cos(0.7)])
    config = Design(positions="alibi").config(9, 9, 1, 128)
    theirs = build_alibi_tensor(torch.ones(1, 5), 4, torch.float32)
    torch.testing.assert_close(
        attention_mask(config, "causal", None, Pass(), torch.zeros(1, 1), 4)[0], theirs - theirs[..., -1:]
    )


def test_routing_picks_two_and_its_loss_matches_mixtrals():
    from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

    logits, losses = torch.randn(30, 4, generator=torch.Generator().manual_seed(0)), []
    assert route(logits, losses.append).count_nonzero(-1).tolist() == [2] * 30
    torch.testing.assert_close(losses[0], load_balancing_loss_func((logits,), 4, 2) / 2)
