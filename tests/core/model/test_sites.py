import random
from dataclasses import replace

import pytest
import torch

import workbench
from tests.support import designed, load_reference, save_tiny
from workbench import WorkbenchError, editing, inspection, workspaces
from workbench.core.evaluation.likelihood import likelihoods
from workbench.core.events import drain
from workbench.core.inspection.reading import read
from workbench.core.model.abilities import Ability
from workbench.core.model.cache import KVCache
from workbench.core.model.config import LayerDesign
from workbench.core.model.folder import save_model
from workbench.core.model.memo import Memo, Shelf
from workbench.core.model.sites import site_shapes
from workbench.core.model.transformer import Transformer
from workbench.inspection import Input, Intervention

IDS, OTHER = list(b"the cat sat on"), list(b"a dog ran by us")
NEW_SITES = (
    "attn.scores attn.result attn.q_input attn.k_input attn.v_input mlp.in mlp.pre attn_norm.scale mlp_norm.scale"
)
OLD_SITES = "resid_pre attn.q attn.k attn.v attn.pattern attn.z attn.out resid_mid mlp.post mlp.out resid_post"


def same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4)


def hub_pair(name, folder):
    save_tiny(name, folder)
    return workbench.load(folder, device="cpu"), load_reference(folder)


@pytest.mark.parametrize("name", ["gpt2", "gptj", "pythia", "qwen3", "prefix", "post_norm"])
def test_every_site_has_its_shape_and_looking_changes_nothing(name, tiny, tmp_path):
    own = {
        "prefix": {"prefix": 3, "kv_heads": 1},
        "post_norm": {"post_norm": True, "positions": "alibi", "qkv_bias": True},
    }
    model = designed(tiny, **own[name]) if name in own else hub_pair(name, tmp_path / name)[0]
    plain = model.logits([IDS])
    for site in ["embed", "final_norm.scale", *(f"blocks.0.{each}" for each in f"{NEW_SITES} {OLD_SITES}".split())]:
        seen, (heads, size) = [], site_shapes(model.network.config)[site]
        same(model.logits([IDS], model.call(hooks={site: seen.append})), plain)
        assert [each.shape for each in seen] == [(1, *[heads] * bool(heads), len(IDS), size or len(IDS))], site
        changed = model.logits([IDS], model.call(hooks={site: lambda x: x * torch.linspace(2, 3, x.shape[-1])}))
        assert (changed - plain).abs().max() > 1e-4, site


def test_the_plain_transformer_is_what_runs(tiny):
    model = designed(tiny, kv_heads=1, window=4)
    plain = Transformer(model.network.config)
    plain.load_state_dict(model.network.state_dict(), assign=True)
    same(plain(torch.tensor([IDS])), model.logits([IDS]))


def test_new_sites_hold_what_transformers_computes(tmp_path):
    model, reference = hub_pair("gpt2", tmp_path / "gpt2")
    block, seen = reference.transformer.h[1], {}
    for name, module in {"ln": block.ln_2, "up": block.mlp.c_fc, "out": block.attn.c_proj}.items():
        module.register_forward_hook(lambda _, given, made, name=name: seen.update({name: (given[0], made)}))
    with torch.no_grad():
        patterns = reference(torch.tensor([IDS]), output_attentions=True).attentions
        at = {site: inspection.activation(model, IDS, f"blocks.1.{site}") for site in NEW_SITES.split()}
        same(at["mlp.in"], seen["ln"][0])
        same(at["mlp_norm.scale"], (seen["ln"][0].var(-1, correction=0, keepdim=True) + block.ln_2.eps).sqrt())
        same(at["mlp.pre"], seen["up"][1])
        same(at["attn.scores"].softmax(-1), patterns[1])
        size = model.network.config.head_width
        same(at["attn.result"][:, 1], seen["out"][0][..., size : 2 * size] @ block.attn.c_proj.weight[size : 2 * size])


@pytest.mark.parametrize("part", "qkv")
def test_a_heads_input_feeds_that_head_alone(part, tiny):
    model = designed(tiny, qkv_bias=True)

    def patched(site):
        taken = Intervention(site, "take", value=inspection.activation(model, OTHER, site), index=1)
        return model.with_interventions([taken]).logits([IDS])

    same(patched(f"blocks.1.attn.{part}_input"), patched(f"blocks.1.attn.{part}"))
    assert not torch.allclose(patched(f"blocks.1.attn.{part}_input"), model.logits([IDS]), atol=1e-3)


@pytest.mark.parametrize("operation", ["scale", "set", "add", "take", "mean"])
def test_each_operation_equals_a_hook_on_transformers(operation, tmp_path):
    model, reference = hub_pair("qwen3", tmp_path / "qwen3")
    site, places = "blocks.0.mlp.out", [2, 5]
    other = inspection.activation(model, OTHER, site)
    vector = torch.linspace(-1, 1, other.shape[-1])
    amount, value, wanted = {
        "scale": (3.0, None, lambda x: 3 * x),
        "set": (2.0, vector, lambda x: 2 * vector),
        "add": (2.0, vector, lambda x: x + 2 * vector),
        "take": (1.0, other, lambda x: other[0, places]),
        "mean": (1.0, other, lambda x: other[0].mean(0)),
    }[operation]

    def hook(_module, _given, made):
        made[0, places] = wanted(made[0, places])

    reference.model.layers[0].mlp.register_forward_hook(hook)
    changed = model.with_interventions([Intervention(site, operation, amount, value, positions=tuple(places))])
    with torch.no_grad():
        same(workbench.inspect(changed, IDS)["logits"], reference(torch.tensor([IDS])).logits[0])
    assert not torch.allclose(changed.logits([IDS]), model.logits([IDS]), atol=1e-4)


@pytest.mark.parametrize("seed", range(24))
def test_an_intervention_means_the_same_however_the_text_is_read(seed, tiny):
    rng, model = random.Random(seed), designed(tiny, kv_heads=1)
    site = f"blocks.{rng.randrange(2)}.{rng.choice(f'{NEW_SITES} {OLD_SITES}'.split())}"
    heads, size = site_shapes(model.network.config)[site]
    operation = rng.choice(["scale", "take", "mean"]) if size else "scale"
    value = None if operation == "scale" else inspection.activation(model, OTHER[:9], site)
    index, positions = rng.choice([None, (heads or size) - 1 or None]), rng.choice([None, (1, 7, 13)])
    changed = model.with_interventions([Intervention(site, operation, 1 + (value is None), value, index, positions)])
    whole, patterns = changed.logits([IDS])[0], inspection.activation(changed, IDS, "blocks.1.attn.pattern")[0]
    assert whole.isfinite().all()

    cache = KVCache(len(IDS))
    ends = [changed.logits([part], changed.call(cache=cache), slice(-1, None))[0, 0] for part in (IDS[:8], IDS[8:])]
    same(torch.stack(ends), whole[[7, -1]])
    workbench.inspect(changed, IDS[:6])
    seen = workbench.inspect(changed, IDS)
    same(seen["logits"], whole)
    same(seen["blocks.1.attn.pattern"], patterns)
    _, packed = drain(likelihoods(changed, [(OTHER[:4], OTHER[4:]), (IDS[:-1], IDS[-1:])]))
    assert packed.log_probability == pytest.approx(float(whole[-2].log_softmax(-1)[IDS[-1]]), abs=1e-3)


def test_steering_is_sampled_on_torch_and_survives_a_workspace(tiny, tmp_path):
    direction = tiny.network.unembedding[ord("z")]
    steer = Intervention("blocks.1.resid_post", "add", 500.0, direction)
    steered = inspection.intervene(tiny.with_interventions([steer, replace(steer, positions=(0,))]), "L0.H1=2", "ab")
    assert workbench.sample(steered, "ab", max_tokens=3, temperature=0, engine="onnx").text == "zzz"
    workspaces.save(tmp_path / "w.workbench", workspaces.View(), steered, workspaces.Extras())
    opened = workspaces.load(tmp_path / "w.workbench")[1]
    assert (len(opened.interventions), opened.identity()) == (3, steered.identity())
    for refused in (lambda: inspection.contributions(steered, "ab"), lambda: editing.trace(steered, "a b", "a")):
        with pytest.raises(WorkbenchError, match=r"cannot account for the intervention blocks\.1\.resid_post add 500"):
            refused()


@pytest.mark.parametrize(
    ("made", "reason"),
    [
        (Intervention("blocks.9.mlp.out", "scale"), "no site named"),
        (Intervention("embed", "double"), "an operation among"),
        (Intervention("embed", "add"), "fit the model"),
        (Intervention("embed", "add", value=torch.ones(3)), "fit the model"),
        (Intervention("embed", "take", value=torch.ones(5, 3)), "fit the model"),
        (Intervention("embed", "scale", float("nan")), "finite"),
        (Intervention("embed", "scale", 2, positions=(-1,)), "count from 0"),
        (Intervention("blocks.0.attn.q", "scale", 2, index=99), "an index below"),
        (Intervention("blocks.0.attn.pattern", "set"), "or a hook"),
        (Intervention("final_norm.scale", "scale", 2), "or a hook"),
    ],
)
def test_an_intervention_that_does_not_fit_is_refused(made, reason, tiny):
    with pytest.raises(WorkbenchError, match=reason):
        tiny.with_interventions([made])


def test_two_prompts_on_two_models_keep_their_readings(tiny):
    asked = [(model, ids) for model in (tiny, inspection.intervene(tiny, "L0.H0*0")) for ids in (IDS, OTHER)]
    first = [drain(read(*each)) for each in asked]
    for typed in range(1, 12):  # as if one prompt were being typed beside them
        drain(read(tiny, list(range(typed))))
        assert all(drain(read(*each)) is kept for each, kept in zip(asked, first, strict=True))


def test_an_input_carries_labels_and_embeddings(tiny):
    embeddings = tiny.network.token_table[OTHER[: len(IDS)]]
    given = Input(IDS, list("ABCDEFGHIJKLMN"), embeddings)
    workbench.inspect(tiny, IDS)
    same(workbench.inspect(tiny, given)["logits"], tiny.logits([OTHER[: len(IDS)]])[0])
    assert inspection.lens(tiny, given, answer="12").labels == given.labels
    assert given.digest == replace(given).digest != replace(given, embeddings=embeddings + 1).digest
    with pytest.raises(WorkbenchError, match="needs ids alone"):
        workbench.sample(tiny, given)
    with pytest.raises(WorkbenchError, match="a label for each id"):
        workbench.inspect(tiny, replace(given, labels=["A"]))


def test_a_shelf_drops_what_was_used_longest_ago():
    memo, shelf = Memo(), Shelf(5, len)
    for text in ("ab", "cd"):
        memo.put(shelf, text, text)
    assert memo.once(shelf, lambda: "other", "ab") == "ab"
    memo.put(shelf, "ef", "ef")
    assert [key for key, _ in memo.items(shelf)] == ["ab", "ef"]


def test_layers_follow_their_table_and_jobs_ask_first(tiny, tmp_path):
    plain = {"positions": "learned", "norm": "layer", "qk_norm": False, "activation": "relu"}
    pattern = LayerDesign("bidirectional", "after"), LayerDesign("sliding", "before")
    biases = dict.fromkeys(("qkv_bias", "attn_out_bias", "mlp_bias"), True)
    save_model(designed(tiny, **plain, **biases, window=3, layer_pattern=pattern), tmp_path / "mixed")
    model = workbench.load(tmp_path / "mixed", device="cpu")
    x, back = inspection.activation(model, IDS, "embed"), torch.arange(len(IDS))[:, None] - torch.arange(len(IDS))
    names = {"attn.qkv.": "self_attn.in_proj_", "attn.out": "self_attn.out_proj", "mlp.up": "linear1"}
    names |= {"mlp.down": "linear2", "attn_norm": "norm1", "mlp_norm": "norm2"}
    for block, hidden in zip(model.network.blocks, (None, (back < 0) | (back >= 3)), strict=True):
        oracle = torch.nn.TransformerEncoderLayer(64, 2, 256, 0, "relu", 1e-6, True, norm_first=hidden is not None)
        weights = block.state_dict().items()
        oracle.load_state_dict({n.replace(a, b): w for n, w in weights for a, b in names.items() if n.startswith(a)})
        x = oracle(x, hidden).detach()
    workbench.inspect(model, IDS[:5])  # which cannot be reused, as every position reads the later ones
    seen = workbench.inspect(model, IDS)
    same(seen["logits"], model.network.unembed(x[0]))
    assert seen["blocks.0.attn.pattern"].triu(1).sum() > 1
    assert model.network.abilities == {Ability.ATTENTION, Ability.NEURONS}
    for job in (
        lambda: workbench.sample(model, "a"),
        lambda: workbench.edit(model, "a b", subject="a", target="c"),
        lambda: workbench.tune(model, "facts", tmp_path / "tuned"),
        lambda: workbench.train("facts", tmp_path / "run", base=model),
        lambda: inspection.token_surprise(model, "ab"),
    ):
        with pytest.raises(WorkbenchError, match="needs a model that predicts each token from the earlier ones"):
            job()
