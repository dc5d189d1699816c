"""A logit as the sum of what each part of the model writes to the residual."""

import torch

from workbench.core.events import Job
from workbench.core.inspection.attention import output_matrices
from workbench.core.inspection.memories import best_neurons, value_effects
from workbench.core.inspection.reading import read
from workbench.core.inspection.readout import answer_token, direction
from workbench.core.inspection.views import Contributions
from workbench.core.model.model import Model


def contributions(model: Model, prompt: str, token: int = -1, answer: str = "", rival: str = "") -> Job[Contributions]:
    """To the logit of `answer` (by default the likeliest token), less that of `rival` if there is one.

    Only the direct path counts, with the final norm's scale held at its actual value.
    """
    model.network.config.require_additive_residual("Splitting a logit")
    reading, network = (yield from read(model, prompt)), model.network
    token = reading.place(token)
    final = reading.at(reading.layers[-1], "resid_post")[token]
    logits = network.unembed(final)
    ids = [answer_token(model, answer) if answer.strip() else int(logits[: model.tokenizer.vocab_size].argmax())]
    ids += [answer_token(model, rival)] if rival.strip() else []
    signs = model.tensor([1.0, -1.0][: len(ids)])
    row = signs @ network.unembedding[ids].float()
    towards = direction(model, row, final)

    heads = [
        (reading.at(n, "attn.z")[:, token] * (output_matrices(model, n) @ towards)).sum(-1) for n in reading.layers
    ]
    neurons = torch.stack([reading.at(n, "mlp.post")[token] for n in reading.layers]) * value_effects(model, towards)
    written = [bias for name, bias in network.named_parameters() if name.endswith((".out.bias", ".down.bias"))]
    biases = sum(float(bias.float() @ towards) for bias in written)
    if network.final_norm.bias is not None:
        biases += float(network.final_norm.bias.float() @ row)
    if network.head_bias is not None:
        biases += float(signs @ network.head_bias[ids].float())
    return Contributions(
        answer=model.tokenizer.label(ids[0]),
        rival=model.tokenizer.label(ids[1]) if ids[1:] else None,
        logit=float(signs @ logits[ids]),
        embedding=float(reading.sites["embed"][token].float() @ towards),
        biases=biases,
        heads=torch.stack(heads).cpu().numpy(),
        feed_forward=neurons.sum(-1).cpu().numpy(),
        neurons=[(unit, float(neurons[unit.layer, unit.index])) for unit in best_neurons(neurons.abs())],
    )
