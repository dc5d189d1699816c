from dataclasses import replace

import pytest
import torch
from transformers import (
    AutoTokenizer,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

import workbench
from tests.support import load_reference
from workbench import WorkbenchError, inspection, sampling
from workbench.core.events import drain
from workbench.core.sampling.decoding import continuations
from workbench.core.sampling.filters import draw, filtered, noise_source, penalized
from workbench.core.sampling.options import SampleOptions, tally


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 0.3), (0, 0.99), (5, 1.0), (50, 0.7), (10**6, 0.0)])
def test_filters_keep_what_transformers_keeps(top_k, top_p):
    logits = torch.randn(8, 3000, generator=torch.Generator().manual_seed(top_k), dtype=torch.float64) * 2
    expected = TemperatureLogitsWarper(0.8)(None, logits)
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 3000)(None, expected))
    weights = filtered(logits, SampleOptions(temperature=0.8, top_k=top_k, top_p=top_p))
    torch.testing.assert_close(weights / weights.sum(-1, keepdim=True), expected.softmax(-1))


def test_min_p_and_the_repetition_penalty_equal_transformers():
    generator = torch.Generator().manual_seed(0)
    logits, history = torch.randn(4, 50, generator=generator) * 2, torch.randint(50, (4, 30), generator=generator)
    expected = MinPLogitsWarper(0.1)(None, RepetitionPenaltyLogitsProcessor(1.7)(history, logits))
    weights = filtered(penalized(logits, history.numpy(), 1.7), SampleOptions(min_p=0.1))
    torch.testing.assert_close(weights / weights.sum(-1, keepdim=True), expected.softmax(-1))


@pytest.mark.parametrize(("end", "penalty"), [(256, 1.0), (None, 1.0), (None, 1.3)])
def test_beams_equal_transformers(tiny, tiny_folder, end, penalty):
    end = end or workbench.sample(tiny, "Hello", max_tokens=4, beams=4).ids[-1]  # one that beams really meet
    settings = {"num_beams": 4, "num_return_sequences": 4, "max_new_tokens": 10, "repetition_penalty": penalty}
    expected = load_reference(tiny_folder).generate(
        torch.tensor([tiny.encode("Hello")]),
        suppress_tokens=range(257, 272),
        eos_token_id=end,
        pad_token_id=end,
        **settings,
    )
    found = workbench.sample(replace(tiny, end_ids=(end,)), "Hello", max_tokens=10, beams=4, repetition_penalty=penalty)
    assert found.texts == [tiny.tokenizer.decode([n for n in row[5:] if n != end]) for row in expected.tolist()]


def test_stop_strings_batches_and_the_vote(tiny):
    whole = workbench.sample(tiny, "a", max_tokens=30, seed=1, samples=5, top_k=3)
    stop = next(chr(token) for token in whole.ids[3:] if token < 32)
    cut = workbench.sample(
        tiny, "a", max_tokens=30, seed=1, samples=5, top_k=3, stop=[stop, "\\x"]
    )  # an escape is not text
    assert cut.texts == [text.partition(stop)[0] for text in whole.texts]
    assert len(cut.text) < len(whole.text)
    assert len(set(whole.texts)) > 1
    assert tally([" Paris.", "\nparis is", "Rome", "..."], "first-word") == [("Paris", 2), ("Rome", 1)]
    assert tally(["3 + 4 = 7.", "7", "1,000"], "last-number") == [("7", 2), ("1,000", 1)]


def test_prompts_of_unequal_length_go_on_as_they_do_alone(tiny):
    prompts, options = ["a", "Hello there", "x" * 45], SampleOptions(max_tokens=3, temperature=0)
    assert drain(continuations(tiny, prompts, options)) == [
        workbench.sample(tiny, p, **vars(options)).text for p in prompts
    ]


def test_a_comparison_marks_where_the_models_disagree(tiny):
    changed, options = inspection.intervene(tiny, "L0.H1*0"), SampleOptions(max_tokens=6, seed=2)
    first, second = sampling.compare(tiny, changed, "Hi", options)
    assert second.sample.ids == workbench.sample(changed, "Hi", **vars(options)).ids
    one, other = (m.logits([[*b"Hi", *first.sample.ids[:-1]]])[0, 1:, :257].softmax(-1) for m in (tiny, changed))
    assert first.disagreement == pytest.approx(((one - other).abs().sum(-1) / 2).tolist(), abs=1e-5)


def test_chat_tokens_equal_transformers_and_a_message_stays_text():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ours, theirs = workbench.load(name).tokenizer, AutoTokenizer.from_pretrained(name)
    messages = [{"role": role, "content": f"é {{{{ {role}"} for role in ("system", "user", "assistant", "user")]
    for each in (messages, messages[1:]):
        assert (
            sampling.chat_ids(ours, each) == theirs.apply_chat_template(each, add_generation_prompt=True)["input_ids"]
        )
    plain, spelled = (sampling.chat_ids(ours, [{"role": "user", "content": text}]) for text in ("a", "<|im_end|>"))
    assert spelled.count(ours.end_ids[0]) == plain.count(ours.end_ids[0])
    assert "user\n<|im_end|><|im_end|>" in ours.decode(spelled)


def test_draws_follow_the_weights():
    weights = torch.tensor([0.0, 1.0, 0.0, 3.0, 4.0, 0.0])
    counts = draw(weights.expand(20_000, -1), noise_source(0, 20_000, 6)(0)).bincount(minlength=6)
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
