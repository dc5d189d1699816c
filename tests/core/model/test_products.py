import random

import pytest
import torch

import workbench
from workbench import evaluation
from workbench.core.model import products

pytestmark = pytest.mark.skipif(not products.onednn_works(), reason="this processor has no oneDNN products")


@pytest.fixture
def onednn_calls(monkeypatch):
    """Every product goes to oneDNN, whatever its size and the processor's maker."""
    calls, real = [], products.onednn_linear
    monkeypatch.setattr(products, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr(products, "_LEAST_PRODUCTS", 1)
    monkeypatch.setattr(products, "onednn_linear", lambda *operands: calls.append(1) or real(*operands))
    token = products._PREFER_ONEDNN.set(True)
    yield calls
    products._PREFER_ONEDNN.reset(token)


@pytest.mark.parametrize("seed", range(24))
def test_products_and_their_first_two_derivatives_equal_those_in_float64(seed, onednn_calls):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    inputs, outputs, *rows = (rng.choice([1, 2, 7, 33, 70]) for _ in range(rng.randint(2, 4)))
    x, weight, bias = (
        torch.randn(size, generator=generator) for size in ([*rows, inputs], [outputs, inputs], [outputs])
    )
    weight = weight.T.contiguous().T if seed % 2 else weight
    learns = [True, seed % 3 > 0, seed % 4 > 0]

    def results(product, dtype):
        operands = [
            each.to(dtype).detach().requires_grad_(on) for each, on in zip((x, weight, bias), learns, strict=True)
        ]
        y = product(*operands)
        first = torch.autograd.grad(
            y.square().mean(), [each for each in operands if each.requires_grad], create_graph=True
        )
        second = torch.autograd.grad(sum(each.square().sum() for each in first), operands[0])
        return [(each / each.abs().max()).double() for each in (*first, *second)] + [y.double()]

    expected = results(lambda x, weight, bias: x @ weight.T + bias, torch.float64)
    torch.testing.assert_close(results(products.linear, torch.float32), expected, atol=1e-4, rtol=1e-4)
    assert onednn_calls


def test_a_run_learns_the_same_on_either_kernel(corpus, tmp_path, onednn_calls):
    shape = {"steps": 10, "layers": 1, "width": 32, "context": 16, "batch": 4, "optimizer": "adamw", "device": "cpu"}
    with products.usual_kernels():
        usual = workbench.train(corpus, tmp_path / "usual", **shape).val_loss
    assert not onednn_calls
    assert workbench.train(corpus, tmp_path / "onednn", **shape).val_loss == pytest.approx(usual, rel=1e-4)
    assert onednn_calls


def test_compression_keeps_to_the_usual_kernels(tiny, onednn_calls):
    with products.usual_kernels():
        stored = evaluation.compress(tiny, "the cat sat on the mat").data
    assert evaluation.decompress(tiny, stored) == "the cat sat on the mat"
    assert not onednn_calls
