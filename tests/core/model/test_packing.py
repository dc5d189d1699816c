import random
from dataclasses import replace

import pytest
import torch

import workbench
from tests.support import worst_kl
from workbench.core.evaluation import likelihood
from workbench.core.events import drain
from workbench.core.model import packing
from workbench.core.model.memo import Memo
from workbench.core.model.networks import blank_network, network_with
from workbench.core.training.design import Design


def test_packed_products_and_gradients_equal_plain_ones(tiny, monkeypatch):
    monkeypatch.setattr(packing, "_WORTH_PACKING", 1)
    if tiny.packed.network is tiny.network:
        pytest.skip("this processor has no packed kernels")
    x = torch.randn(2, 5, 32, generator=torch.Generator().manual_seed(0), requires_grad=True)
    results = []
    for network in (tiny.network, tiny.packed.network):
        logits = network.unembed(network.run(x, tiny.call()))
        results.append((logits, torch.autograd.grad(logits.square().sum(), x)[0]))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("positions", ["learned", "rotary", "alibi", "relative", "sinusoidal"])
@pytest.mark.parametrize("shared", [0, 30])
def test_packed_texts_score_as_they_do_alone(positions, shared, tiny, monkeypatch):
    monkeypatch.setattr(likelihood, "_PACK_TOKENS", {"cpu": 20})
    monkeypatch.setattr(likelihood, "_HEAD_ROWS", 3)
    config = replace(Design().config(272, 48, 2, 32), positions=positions, window=4)
    generator, rng = torch.Generator().manual_seed(0), random.Random(0)
    weights = {n: torch.randn(x.shape, generator=generator) / 3 for n, x in blank_network(config).state_dict().items()}
    model = replace(tiny, network=network_with(config, weights), memo=Memo())
    some = lambda most: rng.choices(range(3), k=rng.randint(1, most))  # noqa: E731
    pairs = [([7] * shared + some(6), some(4)) for _ in range(20)]
    for (prompt, answer), scored in zip(pairs, drain(likelihood.likelihoods(model, pairs)), strict=True):
        alone = model.logits([prompt + answer[:-1]])[0, len(prompt) - 1 :].log_softmax(-1)
        assert scored.log_probability == pytest.approx(alone[range(len(answer)), answer].sum().item(), abs=1e-3)
        assert scored.likeliest == alone.argmax(-1).tolist()


@pytest.mark.parametrize("name", ["openai-community/gpt2", "EleutherAI/pythia-70m"])
def test_text_is_read_in_bf16_only_where_that_is_close(name):
    model = workbench.load(name, device="cpu", dtype="fp32")
    ids = [model.encode("The committee met on Tuesday, and agreed that the old bridge should be closed until spring.")]
    assert worst_kl(model.logits(ids), model.rough.logits(ids)) < 0.01
