"""Dictionaries in a pass, in the graph and in files. The `features-peers` benchmark checks them with SAELens itself."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

import workbench
from tests.support import load_reference, random_dictionary, save_tiny
from workbench import WorkbenchError, circuits, features, inspection, workspaces
from workbench.core.events import Notice, drain
from workbench.core.features.opening import open_dictionary
from workbench.core.features.options import HOOK_NAMES
from workbench.core.model.sites import site_width

IDS = list(b"the cat sat on")


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4)


def top_k(pre, k):
    return pre.relu() * (pre >= pre.topk(k).values[..., -1:])


@pytest.mark.parametrize("site", HOOK_NAMES)
def test_at_any_site_a_dictionary_changes_nothing_until_a_feature_does(tiny, site):
    site = f"blocks.1.{site}"
    model = tiny.with_dictionary(random_dictionary(site, site_width(site, tiny.network.config)))
    page = inspection.memories(model, "the cat", kind="feature").fired[0]
    assert "unexplained" in inspection.neuron_page(model, "the cat", page.unit).error
    close(workbench.inspect(model, IDS)["logits"], tiny.logits([IDS])[0])
    assert (inspection.intervene(model, f"{page.unit}=50").logits([IDS]) - tiny.logits([IDS])).abs().max() > 0.01
    assert any(x.part.kind == "feature" for x in circuits.graph(model, circuits.behavior("a cat", "a dog")).ranked)


@pytest.mark.parametrize("is_transcoder", [False, True])
def test_silencing_a_feature_takes_away_its_value_and_keeps_the_error(tiny, tiny_folder, is_transcoder):
    own, reference = random_dictionary("blocks.0.mlp.out"), load_reference(tiny_folder)
    own = replace(own, reads="blocks.0.mlp.in", scaling="layer-normed") if is_transcoder else own
    block, seen = reference.transformer.h[0], {}
    block.ln_2.register_forward_pre_hook(lambda _, inputs: seen.update(x=inputs[0]))

    def silence(_module, _inputs, output):
        x = torch.nn.functional.layer_norm(seen["x"], [32]) if is_transcoder else output
        seen["f"] = top_k(x @ own.encoder.T + own.encoder_bias, 8)[:, 1:]
        seen["index"] = int(seen["f"].sum((0, 1)).argmax())
        output[:, 1:] -= seen["f"][..., seen["index"], None] * own.decoder[seen["index"]]

    block.mlp.register_forward_hook(silence)
    expected, model = reference(torch.tensor([IDS])).logits, tiny.with_dictionary(own)
    close(inspection.activation(model, IDS, "blocks.0.features")[:, 1:], seen["f"])
    silenced = inspection.intervene(model, f"L0.F{seen['index']}*0")
    close(silenced.logits([IDS]), expected)
    greedy = workbench.sample(silenced, IDS, max_tokens=6, temperature=0).ids  # token by token, with a cache
    assert greedy == silenced.logits([IDS + greedy[:-1]])[0, -len(greedy) :, :257].argmax(-1).tolist()
    assert not silenced.without_dictionary(0).interventions


def test_a_feature_in_the_graph_has_a_measured_effect_and_leaves_the_rest_as_it_was(tiny):
    model, asked = (
        tiny.with_dictionary(random_dictionary("blocks.1.resid_pre")),
        circuits.behavior("a cat", "a dog", '"x"', '"y"'),
    )
    graph, plain = circuits.graph(model, asked), circuits.graph(tiny, asked)
    assert [x.id for x in graph.ranked if x.part.kind != "feature"] == [x.id for x in plain.ranked]
    other = inspection.activation(model, "a dog", "blocks.1.features")
    for node in [each for each in graph.ranked if each.part.kind == "feature"][:3]:
        taken = inspection.Intervention("blocks.1.features", "take", 1, other, node.part.index, (node.part.position,))
        logits = model.with_interventions([taken]).logits([list(b"a cat")])[0, -1]
        assert graph.outset.metric + node.effect == pytest.approx(float(logits[120] - logits[121]), abs=1e-4)
        assert circuits.knock_out(model, asked, graph, [node.id]).metric == pytest.approx(
            graph.outset.metric + node.effect, abs=1e-4
        )
        assert sum(x.weight for x in graph.links if x.source == node.id) != 0


def test_a_workspace_carries_dictionaries_and_their_interventions(tiny, tmp_path):
    model = inspection.intervene(tiny.with_dictionary(random_dictionary("blocks.1.resid_mid")), "L1.F3=4")
    inspection.save_note(model, inspection.unit("L1.F3"), "mine")
    _, again = workspaces.load(workspaces.save(tmp_path / "w", workspaces.View(), model, workspaces.Extras()))
    close(again.logits([IDS]), model.logits([IDS]))
    assert inspection.notes(again) == {inspection.unit("L1.F3"): "mine"}


def write(folder, config, tensors, name="sae_weights.safetensors"):
    folder.mkdir(parents=True)
    (folder / "cfg.json").write_text(json.dumps(config))
    save_file({key: x.contiguous() for key, x in tensors.items()}, folder / name)
    return folder


def weights():
    own = random_dictionary("")
    return {"W_enc": own.encoder.T, "b_enc": own.encoder_bias, "W_dec": own.decoder, "b_dec": own.decoder_bias}


def perfect(gain=1.0):
    """A feature for each sign of each channel."""
    both = torch.cat([torch.eye(32), -torch.eye(32)])
    return {"W_enc": both.T, "b_enc": torch.zeros(64), "W_dec": both * gain, "b_dec": torch.zeros(32)}


HOOK = {"hook_name": "blocks.1.hook_resid_pre"}


@pytest.mark.parametrize(
    ("config", "encode"),
    [
        (
            {"hook_point": "blocks.1.hook_resid_pre", "lr": 0.1},
            lambda x, w: ((x - w["b_dec"]) @ w["W_enc"] + w["b_enc"]).relu(),
        ),
        (
            {
                "architecture": "topk",
                "k": 4,
                "apply_b_dec_to_input": False,
                "rescale_acts_by_decoder_norm": True,
                "metadata": HOOK,
            },
            lambda x, w: top_k((x @ w["W_enc"] + w["b_enc"]) * w["W_dec"].norm(dim=1), 4),
        ),
        (
            {
                "activation_fn_str": "topk",
                "activation_fn_kwargs": {"k": 3},
                "normalize_activations": "layer_norm",
                **HOOK,
            },
            lambda x, w: top_k(
                ((x - x.mean(1, True)) / (x.std(1, keepdim=True) + 1e-5) - w["b_dec"]) @ w["W_enc"] + w["b_enc"], 3
            ),
        ),
    ],
)
def test_sae_lens_files_encode_by_their_formula_and_are_written_back(tmp_path, config, encode):
    x, read = torch.randn(9, 32), features.read(write(tmp_path / "a", config, weights()))
    close(read.encode(x), encode(x, weights()))
    close(features.read(features.save(read, tmp_path / "b")).reconstruct(x), read.reconstruct(x))
    assert load_file(tmp_path / "b" / "sae_weights.safetensors")["W_enc"].shape == (32, 64)


def test_a_sparsify_folder_opens_from_the_hub_at_the_site_that_its_name_gives(tiny, hub, tmp_path):
    own = perfect()
    tensors = {
        "encoder.weight": own["W_enc"].T,
        "encoder.bias": own["b_enc"],
        "W_dec": own["W_dec"],
        "b_dec": torch.ones(32),
    }
    write(tmp_path / "saes" / "h.0.mlp", {"k": 32, "d_in": 32, "normalize_decoder": True}, tensors, "sae.safetensors")
    hub.release.set()
    events = []
    found = drain(open_dictionary(tiny, "test/saes/h.0.mlp"), events.append).dictionary(0)
    assert (found.writes, found.source) == ("blocks.0.mlp.out", "test/saes/h.0.mlp")
    assert (found.quality.variance_explained, found.quality.loss_recovered) == pytest.approx((1, 1), abs=1e-3)
    assert any("normalize_decoder" in each.text for each in events if isinstance(each, Notice))


def test_a_file_that_is_silent_on_centring_is_read_the_way_that_fits(tiny, tmp_path):
    tiny.network.token_table.add_(torch.randn(272, 1))  # which no layer norm sees
    centred = perfect()
    centred["W_enc"] = centred["W_enc"] + 0.3 * torch.randn(64)  # so the mean, which it never met, upsets it
    found = [
        features.load(tiny, write(tmp_path / str(n), HOOK, x)).dictionary(1) for n, x in enumerate((centred, perfect()))
    ]
    assert [each.scaling for each in found] == ["centred", "none"]
    assert min(each.quality.variance_explained for each in found) > 0.999


def test_a_sparsify_transcoder_reads_the_layers_input_after_its_norm(tiny, tiny_folder, tmp_path):
    mlp = load_reference(tiny_folder).transformer.h[1].mlp  # with ReLU for GELU, it is nearly its own transcoder
    tensors = {
        "encoder.weight": mlp.c_fc.weight.T,
        "encoder.bias": mlp.c_fc.bias,
        "W_dec": mlp.c_proj.weight,
        "b_dec": mlp.c_proj.bias,
    }
    model = features.load(tiny, write(tmp_path / "h.1.mlp", {"k": 128, "transcode": True}, tensors, "sae.safetensors"))
    close(
        inspection.activation(model, IDS, "blocks.1.features")[:, 1:],
        inspection.activation(tiny, IDS, "blocks.1.mlp.pre")[:, 1:].relu(),
    )


@pytest.mark.parametrize(
    ("config", "tensors", "site", "cause"),
    [
        (HOOK, weights(), "", "other weights or another site"),
        (HOOK, perfect(), "blocks.0.resid_pre", "made for blocks.1.resid_pre"),
        ({"hook_name": "blocks.1.mlp.hook_post"}, perfect(), "", "reads 32 numbers"),
        ({"hook_name": "blocks.7.hook_resid_pre"}, perfect(), "", "no site named"),
        ({}, perfect(), "", "Give the site"),
        ({"architecture": "gated", **HOOK}, perfect(), "", "gated"),
        ({"normalize_activations": "expected_average_only_in", **HOOK}, perfect(), "", "Fold it in"),
        (HOOK, perfect() | {"r_mag": torch.ones(1)}, "", "r_mag"),
        (HOOK, perfect(torch.nan), "", "damaged"),
        ({"architecture": "topk", "k": "many", **HOOK}, perfect(), "", "damaged"),
        ({"metadata": 3}, perfect(), "", "damaged"),
    ],
)
def test_a_dictionary_that_does_not_fit_is_refused_with_the_cause(tiny, tmp_path, config, tensors, site, cause):
    with pytest.raises(WorkbenchError, match=cause):
        features.load(tiny, write(tmp_path / "d", config, tensors), site)


def test_our_own_dictionary_is_refused_by_other_weights(tiny, corpus, tmp_path):
    features.train(tiny, corpus, tmp_path / "d", "blocks.1.resid_pre", steps=3)
    save_tiny("gptj", tmp_path / "other")
    with pytest.raises(WorkbenchError, match="other weights"):
        features.load(workbench.load(tmp_path / "other"), tmp_path / "d")
