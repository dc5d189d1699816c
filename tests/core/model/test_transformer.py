import random

import pytest
import torch

import workbench
from tests.support import save_tiny
from workbench import WorkbenchError
from workbench.core.model.activation_functions import ACTIVATIONS
from workbench.core.model.cache import KVCache
from workbench.core.model.passes import Pass

IDS = torch.randint(256, (3, 20), generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=["gpt2", "gptj", "qwen3"])
def network(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    save_tiny(request.param, folder)
    return workbench.load(folder, device="cpu").network


def same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_any_chunking_through_the_cache_gives_the_whole_pass(network, seed):
    cuts = sorted(random.Random(seed).sample(range(1, 20), 6))
    hooks = {"blocks.0.attn.pattern": lambda _: None} if seed % 2 else {}
    call = Pass(cache=KVCache(20), hooks=hooks)
    same(torch.cat([network(part, call) for part in IDS.tensor_split(cuts, dim=1)], dim=1), network(IDS))


def test_a_cache_forks_reorders_and_cuts_back(network):
    cache = KVCache(20)
    network(IDS[:, :15], Pass(cache=cache))
    fork = cache.fork([2, 0, 0])
    fork.cut(10)
    spliced = torch.cat([IDS[[2, 0, 0], :10], IDS[:, 10:]], dim=1)
    same(network(IDS[:, 10:], Pass(cache=fork)), network(spliced)[:, 10:])
    same(network(IDS[:, 15:], Pass(cache=cache)), network(IDS)[:, 15:])


def test_a_pass_restarts_at_any_layer_and_position(network):
    saved, cache = [], KVCache(20)
    whole = network(IDS, Pass(cache=cache, hooks={"blocks.1.resid_pre": saved.append}))
    cache.cut(7)
    same(network.unembed(network.run(saved[0][:, 7:], Pass(cache=cache), start=1)), whole[:, 7:])


def test_padding_and_packed_documents_do_not_leak(network):
    document = torch.tensor([[-1] * 3 + [0] * 9 + [1] * 8])
    positions = torch.tensor([[0] * 3 + [*range(9), *range(8)]])
    mask = (document[:, :, None] == document[:, None]) & (document >= 0)[:, None]
    packed = network(IDS, Pass(positions=positions, mask=mask))
    same(packed[:, 3:12], network(IDS[:, 3:12]))
    same(packed[:, 12:], network(IDS[:, 12:]))


def test_logits_at_chosen_positions(network):
    same(network(IDS, logits_at=slice(-1, None)), network(IDS)[:, -1:])


def test_every_site_can_change_the_result_and_leaves_nothing_behind(network):
    before = network(IDS)
    for site in ("embed", *(f"blocks.{n}.{x}" for n in (0, 1) for x in ("resid_pre", "attn.pattern", "mlp.post"))):
        assert not torch.allclose(network(IDS, Pass(hooks={site: torch.zeros_like})), before), site
    with pytest.raises(ZeroDivisionError):
        network(IDS, Pass(hooks={"blocks.0.mlp.post": torch.zeros_like, "blocks.1.mlp.out": lambda _: 1 / 0}))
    assert torch.equal(network(IDS), before)


def test_a_misspelt_site_is_refused(network):
    with pytest.raises(WorkbenchError, match=r"blocks\.9\.mlp\.post"):
        network(IDS, Pass(hooks={"blocks.9.mlp.post": print}))


def test_squared_relu_has_the_right_gradient():
    x = torch.linspace(-2, 2, 10, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(ACTIVATIONS["relu_squared"], x)
