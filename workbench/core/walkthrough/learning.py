"""One step of gradient descent on a copy of the model, for one next token."""

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.inspection.reading import token_limit
from workbench.core.inspection.readout import target
from workbench.core.model.abilities import Ability
from workbench.core.model.devices import free_bytes
from workbench.core.model.model import Model
from workbench.core.model.networks import network_with
from workbench.core.text.prompts import Prompt
from workbench.core.walkthrough import operations as ops
from workbench.core.walkthrough.forward import CANDIDATES, floats
from workbench.core.walkthrough.steps import LEARNING, Step

_Parts = dict[str, str | tuple[str, ...]]  # each with how its weights' names start
_ATTENTION: _Parts = {"Q, K, V": "attn.qkv", "attention out": "attn.out"}
_FEED_FORWARD: _Parts = {"keys": ("mlp.up", "mlp.gate"), "values": "mlp.down"}
_AIM = 0.5  # the share of the loss that the step would take away, if the slope held


def _sizes(gradients: dict[str, Tensor], layers: int, parts: _Parts) -> Tensor:
    """[layers, parts], with a last column for the rest of each block."""
    sizes = torch.zeros(layers, len(parts) + 1)
    for name, gradient in gradients.items():
        if name.startswith("blocks."):
            _, layer, part = name.split(".", 2)
            column = next((n for n, start in enumerate(parts.values()) if part.startswith(start)), len(parts))
            sizes[int(layer), column] += float(gradient.norm()) ** 2
    return sizes.sqrt()


def learning_steps(model: Model, prompt: Prompt, answer: str = "", token: int = -1) -> Job[list[Step]]:
    """The right token is `answer`, or the one that the prompt has next, or else the model's second guess."""
    network, whole = model.network, model.input(prompt, token_limit(model)).ids
    if not -len(whole) <= token < len(whole):
        raise WorkbenchError(f"There is no token {token}: the prompt has {len(whole)}, counted from 0.")
    ids, rest = whole[: token % len(whole) + 1], whole[token % len(whole) + 1 :]
    config = network.config  # in fp32: the weights, their gradients and the moved copy, and what going back needs
    activations = len(ids) * config.layers * (12 * config.width + 4 * config.mlp_width)
    if (needed := 4 * (3 * config.parameters + activations)) > (free := free_bytes(network.device)):
        raise WorkbenchError(f"A step of learning needs {needed / 1e9:.1f} GB here, and {free / 1e9:.1f} GB are free.")
    yield Progress("Taking a step of learning")
    weights = {name: x.detach().float().requires_grad_() for name, x in network.state_dict().items()}
    copy, size = network_with(network.config, weights), model.tokenizer.vocab_size
    named = {name: x.requires_grad_() for name, x in copy.named_parameters()}
    with torch.enable_grad():
        before = copy(model.tensor([ids]), model.call(), slice(-1, None))[0, 0, :size].log_softmax(-1)
        likeliest = before.topk(min(CANDIDATES - 1, size)).indices.tolist()
        right = target(model, answer, after=ids).first if answer.strip() else rest[0] if rest else likeliest[:2][-1]
        found = torch.autograd.grad(-before[right], list(named.values()), materialize_grads=True)
    gradients, before = dict(zip(named, found, strict=True)), before.detach()
    parts = _ATTENTION | (_FEED_FORWARD if network.can(Ability.NEURONS) else {})
    sizes, squared = _sizes(gradients, network.config.layers, parts), sum(float(x.norm()) ** 2 for x in found)
    yield None
    rate = _AIM * -float(before[right]) / (squared or 1)
    moved = network_with(
        network.config, {name: gradients[name].mul(-rate).add_(x.detach()) for name, x in named.items()}
    )
    after = moved(model.tensor([ids]), model.call(), slice(-1, None))[0, 0, :size].softmax(-1)

    shown, word = list(dict.fromkeys([right, *likeliest])), model.tokenizer.label(right)
    names, row = list(map(model.tokenizer.label, shown)), [model.tokenizer.label(ids[-1])]
    chance = Step(
        "right",
        LEARNING,
        floats(before.exp()[None, [right]]),
        row,
        ops.Given("the model's probability"),
        (),
        [word],
        {"token": word},
    )
    loss = Step("loss", LEARNING, floats(-before[None, [right]]), row, ops.Surprise(), (chance,), [word])
    blocks, origin = [f"block {n}" for n in range(len(sizes))], ops.FromAll("the length of that part's gradient")
    slopes = Step(
        "gradients",
        LEARNING,
        floats(sizes),
        blocks,
        origin,
        (loss,),
        [*parts, "the rest"],
        {"count": f"{network.config.parameters:,}"},
    )
    both, origin = (
        floats(torch.stack([before.exp(), after])[:, shown]),
        ops.FromAll("from running that model on the prompt"),
    )
    facts: dict[str, object] = {
        "rate": f"{rate:.2g}",
        "token": word,
        "before": f"{both[0, 0]:.1%}",
        "after": f"{both[1, 0]:.1%}",
    }
    return [chance, loss, slopes, Step("update", LEARNING, both, ["before", "after"], origin, (slopes,), names, facts)]
