import numpy as np
import pytest
import torch

import workbench
from tests.support import load_reference
from workbench import WorkbenchError, core, features, inspection, training
from workbench.core.features.options import FeatureOptions
from workbench.core.features.step import Weights, gradients
from workbench.core.text.fact_files import read_facts
from workbench.core.training.recipe import Metrics


@pytest.mark.parametrize(("size", "k"), [(512, 8), (30, 4), (16, 16)])
def test_the_sparse_gradient_is_autograds(size, k):
    torch.manual_seed(size)
    weights = Weights(torch.randn(size, 12), torch.randn(size), torch.randn(size, 7), torch.randn(7))
    x, y = torch.randn(50, 12), torch.randn(50, 7)
    errors, ours, fired = gradients(weights, x, y, k)
    encoder, bias, decoder, decoder_bias = own = [each.clone().requires_grad_() for each in weights]
    pre = x @ encoder.T + bias
    coefficients = pre.relu() * (pre >= pre.topk(k).values[:, -1:])
    expected = coefficients @ decoder + decoder_bias - y
    torch.testing.assert_close(errors, expected.detach(), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(tuple(ours), torch.autograd.grad(expected.square().sum() / 2, own), atol=0.02, rtol=1e-3)
    assert fired.tolist() == (coefficients > 0).any(0).tolist()


@pytest.mark.parametrize("kind", ["autoencoder", "transcoder"])
def test_the_figures_are_those_of_the_saved_weights_in_transformers(tiny, tiny_folder, corpus, tmp_path, kind):
    model = features.train(tiny, corpus, tmp_path / "d", "blocks.0.mlp.out", steps=150, kind=kind, k=8)
    own, reference, seen = features.read(tmp_path / "d"), load_reference(tiny_folder), {}
    ids = np.load(tmp_path / "d" / "validation.npy").astype("int64")
    starts = np.linspace(0, len(ids) - 49, len(ids) // 49, dtype=int)
    rows, block = torch.tensor(np.stack([ids[n : n + 49] for n in starts])), reference.transformer.h[0]
    block.ln_2.register_forward_pre_hook(lambda _, inputs: seen.update(x=inputs[0][:, 1:]))

    def loss(change):
        def hook(_module, _inputs, output):
            seen["y"] = output[:, 1:].clone()
            output[:, 1:] = change(seen["y"])

        with block.mlp.register_forward_hook(hook):
            return torch.nn.functional.cross_entropy(
                reference(rows[:, :-1]).logits.flatten(0, 1), rows[:, 1:].flatten()
            )

    def rebuilt(y):
        return own.reconstruct(seen["x"] if kind == "transcoder" else y)

    clean, spliced, mean = loss(lambda y: y), loss(rebuilt), loss(lambda y: y.mean((0, 1)))
    explained = 1 - (rebuilt(y := seen["y"]) - y).square().sum() / (y - y.mean((0, 1))).square().sum()
    quality = model.dictionary(0).quality
    assert quality.variance_explained == pytest.approx(float(explained), abs=1e-3)
    assert quality.loss_recovered == pytest.approx(float((mean - spliced) / (mean - clean)), abs=0.02)
    assert (quality.variance_explained > 0.7, quality.l0 <= 8) == (True, True)


def test_a_stopped_run_resumes_to_the_same_weights_through_a_small_buffer(tiny, tmp_path):
    (corpus := tmp_path / "long.txt").write_text(" ".join(map(str, range(12_000))))
    options = FeatureOptions(steps=60, buffer_mb=1)
    whole = features.train(tiny, corpus, tmp_path / "whole", "blocks.1.resid_post", **vars(options))
    job = core.train_features(tiny, corpus, tmp_path / "halves", "blocks.1.resid_post", options)
    next(each for each in job if isinstance(each, Metrics) and each.step == 47)
    job.close()
    assert features.load(tiny, tmp_path / "halves").dictionary(1).quality.variance_explained > 0
    halves = features.train(tiny, None, tmp_path / "halves", resume=True)
    torch.testing.assert_close(halves.dictionary(1).tensors, whole.dictionary(1).tensors)
    history = training.read_history(tmp_path / "halves")
    assert history.steps_done == 60
    assert history.recipe.features["refresh"] > 0  # the corpus is larger than the buffer
    with pytest.raises(WorkbenchError, match="train-features"):
        workbench.train(None, tmp_path / "halves", resume=True)


@pytest.mark.parametrize(
    ("site", "options", "cause"),
    [
        ("blocks.0.attn.pattern", {}, "no site for a dictionary"),
        ("blocks.5.resid_pre", {}, "no site named"),
        ("blocks.0.resid_pre", {"kind": "transcoder"}, "feed-forward layer"),
        ("blocks.0.resid_pre", {"size": 4, "k": 5}, "cannot be active"),
    ],
)
def test_what_cannot_be_trained_says_why_and_leaves_nothing(tiny, corpus, tmp_path, site, options, cause):
    with pytest.raises(WorkbenchError, match=cause):
        features.train(tiny, corpus, tmp_path / "d", site, **options)
    assert not (tmp_path / "d").exists()


def test_the_fact_model_has_a_feature_for_a_city_that_steers_birthplaces(fact_run, tmp_path):
    model = features.train(fact_run.model, None, tmp_path / "d", "blocks.2.resid_pre", steps=1000)
    births = [x for x in read_facts(fact_run.folder / "facts.json") if "born" in x.prompt]
    moved = []
    for city in sorted({each.answer for each in births})[:6]:
        ours, others = ([x.prompt for x in births if (x.answer == city) == side] for side in (True, False))
        steered = inspection.intervene(model, f"{inspection.search(model, ours, others, 'feature')[0].unit}+3")
        moved.append(
            [workbench.sample(steered, x, max_tokens=1, temperature=0).text == f" {city}" for x in others[:10]]
        )
    assert np.median(np.mean(moved, 1)) > 0.5
