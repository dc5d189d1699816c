import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import workbench
from tests.support import load_reference
from workbench import WorkbenchError
from workbench.core.sampling.filters import draw, filtered
from workbench.core.sampling.options import SampleOptions


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 0.3), (0, 0.99), (5, 1.0), (50, 0.7), (10**6, 0.0)])
def test_filters_keep_what_transformers_keeps(top_k, top_p):
    logits = torch.randn(8, 3000, generator=torch.Generator().manual_seed(top_k), dtype=torch.float64) * 2
    expected = TemperatureLogitsWarper(0.8)(None, logits)
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 3000)(None, expected))
    weights = filtered(logits, SampleOptions(temperature=0.8, top_k=top_k, top_p=top_p))
    torch.testing.assert_close(weights / weights.sum(-1, keepdim=True), expected.softmax(-1))


def test_draws_follow_the_weights():
    weights = torch.tensor([0.0, 1.0, 0.0, 3.0, 4.0, 0.0])
    counts = draw(weights.expand(20_000, -1), torch.Generator().manual_seed(0)).bincount(minlength=6)
    expected = 20_000 * weights / weights.sum()
    assert counts[weights == 0].sum() == 0
    assert ((counts - expected) ** 2 / expected)[weights > 0].sum() < 13.8  # chi-squared, 2 degrees, p = 0.001


@pytest.mark.parametrize("options", [{"temperature": 0}, {"temperature": 1e-8}, {"top_k": 1}, {"top_p": 0}])
def test_greedy_equals_transformers(tiny, tiny_folder, options):
    prompt = torch.tensor([tiny.encode("Hello")])
    padding = list(range(257, 272))
    expected = load_reference(tiny_folder).generate(prompt, max_new_tokens=20, suppress_tokens=padding)
    assert workbench.sample(tiny, "Hello", max_tokens=20, **options).ids == expected[0, 5:].tolist()


def test_a_seed_repeats_and_padding_ids_never_appear(tiny):
    samples = [workbench.sample(tiny, "", max_tokens=40, temperature=50, seed=seed).ids for seed in (*range(6), 0)]
    assert samples[0] == samples[-1] != samples[1]
    assert max(map(max, samples)) < tiny.tokenizer.vocab_size < tiny.network.config.vocab_size


def test_the_window_slides_and_says_so(tiny):
    prompt = "word " * 30
    result = workbench.sample(tiny, prompt, max_tokens=2, temperature=0)
    ids = tiny.encode(prompt) + result.ids
    assert result.window_slid
    assert result.ids[0] == tiny.logits([ids[-50:-2]])[0, -1, :257].argmax()
    assert result.ids[1] == tiny.logits([ids[-37:-1]])[0, -1, :257].argmax()
    assert not workbench.sample(tiny, "a" * 40, max_tokens=9).window_slid


def test_an_unseen_character_is_named(corpus, tmp_path):
    model = workbench.train(corpus, tmp_path / "run", steps=1).model
    assert len(workbench.sample(model, "", max_tokens=5).text) == 5
    with pytest.raises(WorkbenchError, match="'é'"):
        workbench.sample(model, "a caté")


@pytest.mark.parametrize("options", [{"temperature": -1}, {"top_p": 2}, {"temperature": float("nan")}])
def test_settings_out_of_range_are_refused(tiny, options):
    with pytest.raises(WorkbenchError, match="must be between"):
        workbench.sample(tiny, "a", **options)
