"""Where two models of one design differ on a prompt: an edit, a tuning run, or two checkpoints."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.circuits.cases import within_limit
from workbench.core.circuits.views import Differences, Grid, Part
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.inspection.reading import Reading, read
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.text.prompts import Prompt

_NEURONS = 30
_SHAPE = ("vocab_size", "layers", "width", "heads", "kv_heads", "head_width", "mlp_width", "gated")
_ROUNDING = 1e-5  # a smaller relative difference is the arithmetic's, not the models'


def _relative(ours: Tensor, theirs: Tensor, dim: int | None = -1) -> Tensor:
    ours, theirs = ours.float(), theirs.to(ours.device).float()
    distance = (ours - theirs).norm(dim=dim) / theirs.norm(dim=dim).clamp(min=1e-12)
    return distance * (distance > _ROUNDING)


def _matrices(model: Model, layer: int) -> dict[str, Tensor]:
    weights = dict(model.network.get_submodule(f"blocks.{layer}").named_parameters())
    q, k, v = weights["attn.qkv.weight"].split(model.network.config.qkv_widths)
    gate = {"gate": weights["mlp.gate.weight"]} if model.network.config.gated else {}
    attention = {"Q": q, "K": k, "V": v, "O": weights["attn.out.weight"]}
    if not model.network.can(Ability.NEURONS):
        return attention
    return attention | gate | {"up": weights["mlp.up.weight"], "down": model.value_matrix(layer)}


def _origin(model: Model, other: Model, reading: Reading, layer: int) -> Tensor:
    """[T]: how differently the two blocks treat the same input, so that nothing is inherited from below."""
    x = reading.at(layer - 1, "resid_post") if layer else reading.sites["embed"]
    ours, theirs = (
        each.network.run(x[None].to(each.network.token_table), each.call(), layer, layer + 1)[0]
        for each in (model, other)
    )
    return _relative(ours, theirs)


def _lens_divergence(pairs: Iterable[tuple[Model, Reading]], layer: int) -> Tensor:
    ours, theirs = (model.network.unembed(x.at(layer, "resid_post")).log_softmax(-1) for model, x in pairs)
    return functional.kl_div(theirs.to(ours.device), ours, reduction="none", log_target=True).sum(-1).clamp(min=0)


def _check_alike(model: Model, other: Model, prompt: Prompt) -> None:
    for name in _SHAPE:
        if (ours := getattr(model.network.config, name)) != (theirs := getattr(other.network.config, name)):
            raise WorkbenchError(
                f"{model.name} and {other.name} cannot be compared part by part: "
                f"they differ in {name}, {ours} against {theirs}. "
                "Sample > Compare sets any two models side by side."
            )
    if model.encode(prompt) != other.encode(prompt):
        raise WorkbenchError(f"{model.name} and {other.name} cut this prompt into different tokens.")


def differences(model: Model, other: Model, prompt: Prompt) -> Job[Differences]:
    """Distances are relative to the size of what `other` has."""
    _check_alike(model, other, prompt)
    labels = within_limit(model, within_limit(other, model.encode(prompt)).ids).labels
    ours, theirs = (yield from read(model, prompt)), (yield from read(other, prompt))

    def weights(layer: int) -> Tensor:
        pairs = zip(_matrices(model, layer).values(), _matrices(other, layer).values(), strict=True)
        return torch.stack(
            [
                x.new_zeros((), dtype=torch.float32) if x.data_ptr() == y.data_ptr() else _relative(x, y, None)
                for x, y in pairs
            ]
        )

    def attention(layer: int) -> Tensor:
        patterns = ours.patterns(layer)
        return (patterns - theirs.patterns(layer).to(patterns.device)).abs().sum(-1).amax(-1) / 2

    def at(site: str) -> Callable[[int], Tensor]:
        return lambda layer: _relative(ours.at(layer, site), theirs.at(layer, site))

    heads, matrices = list(map(str, range(model.network.config.heads))), list(_matrices(model, 0))
    measures: dict[str, tuple[str, list[str], str, Callable[[int], Tensor]]] = {
        "origin": ("token", labels, "relative distance, on the same input", lambda n: _origin(model, other, theirs, n)),
        "weights": ("matrix", matrices, "relative distance", weights),
        "residual": ("token", labels, "relative distance", at("resid_post")),
        "lens": ("token", labels, "KL, in nats", lambda n: _lens_divergence([(model, ours), (other, theirs)], n)),
        "attention": ("head", heads, "most attention moved by a query", attention),
    }
    if model.network.can(Ability.NEURONS):
        measures["neurons"] = "token", labels, "relative distance", at("mlp.post")
    grids: dict[str, Grid] = {}
    for name, (across, columns, what, of_layer) in measures.items():
        rows = []
        for layer in ours.layers:
            yield Progress(
                "Comparing the models", len(grids) * len(ours.layers) + layer, len(measures) * len(ours.layers)
            )
            rows.append(of_layer(layer).cpu())
        grids[name] = Grid(
            name, ("layer", across, what), list(map(str, ours.layers)), columns, torch.stack(rows).numpy()
        )
    words = [
        x.tokenizer.label(int(y.last_logits[: x.tokenizer.vocab_size].argmax()))
        for x, y in ((model, ours), (other, theirs))
    ]
    return Differences((model.title, other.title), labels, grids, _neurons(model, ours, theirs), (words[0], words[1]))


def _neurons(model: Model, ours: Reading, theirs: Reading) -> list[tuple[Part, float, float]]:
    """Those whose change of coefficient writes most, beside the size of the residual there."""
    found = []
    for layer in ours.layers:
        now, before = ours.at(layer, "mlp.post").float().cpu(), theirs.at(layer, "mlp.post").float().cpu()
        sizes = model.value_matrix(layer).norm(dim=0) / ours.at(layer, "resid_post").float().norm(dim=-1, keepdim=True)
        scores, places = ((now - before).abs() * sizes.cpu()).flatten().topk(min(_NEURONS, now.numel()))
        for score, place in zip(scores.tolist(), places.tolist(), strict=True):
            position, index = divmod(place, now.shape[1])
            found.append(
                (
                    score,
                    Part("neuron", layer, index, position),
                    float(now[position, index]),
                    float(before[position, index]),
                )
            )
    return [each[1:] for each in sorted(found, key=lambda each: -each[0])[:_NEURONS] if each[0] > _ROUNDING]
