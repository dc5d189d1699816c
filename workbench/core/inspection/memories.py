"""Feed-forward layers as key-value memories (Geva et al. 2021)."""

import torch
from torch import Tensor

from workbench.core.events import Job
from workbench.core.inspection.activations import at_every_layer, record, visible_ids
from workbench.core.inspection.views import Memories, Neuron
from workbench.core.model.model import Model

_FIRED, _TOKENS_SHOWN = 40, 8


def memories(model: Model, prompt: str, token: int = -1, layer: int | None = None) -> Job[Memories]:
    """The memories that add most to the residual at one token, in one layer or in all."""
    ids, _ = visible_ids(model, prompt)
    token = min(token, len(ids) - 1) % len(ids)
    _, seen = yield from record(model, ids, at_every_layer(model, "mlp.post"))
    coefficients = torch.stack(list(seen.values()))  # [layers, T, F]
    norms = _value_norms(model)  # [layers, F]
    sizes = coefficients.abs() * norms[:, None]

    first = layer or 0
    candidates = sizes[first : None if layer is None else layer + 1, token]
    top = candidates.flatten().topk(min(_FIRED, candidates.numel()))
    places = [divmod(int(at), norms.shape[1]) for size, at in zip(*top, strict=True) if size > 0]
    places = [(first + row, index) for row, index in places]
    fired = []
    if places:
        matrices = {row: model.value_matrix(row) for row, _ in places}
        effects = value_logits(model, torch.stack([matrices[row][:, index] for row, index in places]))
        for (row, index), effect in zip(places, effects, strict=True):
            over_prompt = coefficients[row, :, index].cpu().numpy().copy()
            extremes = (_extreme_tokens(model, effect, largest) for largest in (True, False))
            fired.append(Neuron(row, index, over_prompt, float(norms[row, index]), *extremes))
    return Memories([model.tokenizer.label(each) for each in ids], token, sizes.amax(-1).cpu().numpy(), fired)


def value_logits(model: Model, values: Tensor) -> Tensor:
    """How values [n, D] move each logit on the direct path, centred over the vocabulary: [n, V].

    The final norm's centring and gain apply. Its division by the residual's size would scale all alike.
    """
    norm, head = model.network.final_norm, model.network.unembedding[: model.tokenizer.vocab_size]
    if norm.bias is not None:
        values = values - values.mean(-1, keepdim=True)
    logits = ((values * norm.weight).to(head.dtype) @ head.T).float()
    return logits - logits.mean(-1, keepdim=True)


def _extreme_tokens(model: Model, effect: Tensor, largest: bool) -> list[tuple[str, float]]:
    values, ids = effect.topk(min(_TOKENS_SHOWN, len(effect)), largest=largest)
    return list(zip(map(model.tokenizer.label, ids.tolist()), values.tolist(), strict=True))


def _value_norms(model: Model) -> Tensor:
    if "value_norms" not in model.derived:
        base, layers = model.with_edits(()), range(model.network.config.layers)
        model.derived["value_norms"] = torch.stack([base.value_matrix(n).norm(dim=0) for n in layers])
    norms: Tensor = model.derived["value_norms"].clone()
    for layer in {edit.layer for edit in model.edits}:
        norms[layer] = model.value_matrix(layer).norm(dim=0)
    return norms
